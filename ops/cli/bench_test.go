package cli

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/s1q/s1q/ops/internal/bench"
	"github.com/s1q/s1q/tests/harness"
)

func benchRows(t *testing.T, args ...string) (rows []bench.Row) {
	t.Helper()
	run := harness.Run(t, append(args, "--json")...)
	if status := run.Wait(); status != 0 {
		t.Fatalf("got status %d", status)
	}
	for line := range strings.Lines(run.Stdout()) {
		var row bench.Row
		harness.Check(json.Unmarshal([]byte(line), &row))
		rows = append(rows, row)
	}
	return rows
}

func TestBenchDoesSeveralRunsOnOneModel(t *testing.T) {
	t.Parallel()
	args := []string{"bench", "--kinds", "text", "fixed:jobs=2", "screen", "fixed:jobs=2,cache=0,via=engine", "fresh:jobs=2,tokens=400,via=http"}
	rows := benchRows(t, append(args, harness.TinyModel()...)...)
	if len(rows) != 3 {
		t.Fatalf("got %+v", rows)
	}
	warm, cold, posted := rows[0], rows[1], rows[2]
	if warm.Via != "nats" || warm.Jobs != 2 || warm.TokensPerJob != 200 || warm.Skipped == 0 || warm.Local.OverheadMS <= 0 {
		t.Errorf("with the cache: %+v", warm)
	}
	if cold.Via != "engine" || cold.Jobs != 2 || cold.Skipped != 0 {
		t.Errorf("without it: %+v", cold)
	}
	if posted.Via != "http" || posted.Jobs != 2 || posted.TokensPerJob < 370 || posted.TokensPerJob > 430 {
		t.Errorf("through the gateway: %+v", posted)
	}
}

func TestReplayMeasuresARunningFleet(t *testing.T) {
	t.Parallel()
	const request = `{"type": "request", "group": "a", "request": {"state": "Saved", "questions": {"done": {"type": "noul"}}}}` + "\n"
	trace := filepath.Join(t.TempDir(), "trace.jsonl")
	harness.Check(os.WriteFile(trace, []byte(`{"type": "header", "format": "s1-trace/1"}`+"\n"+request+request), 0o600))
	url := harness.StartServer(t)
	if run := harness.Run(t, "replay", "--nats", url, trace); run.Wait() != 1 || !strings.Contains(run.Stderr(), "no live worker") {
		t.Errorf("an empty fleet gave status %d", run.Wait())
	}
	if run := harness.Run(t, "bench", "--nats", url, "game:alone"); run.Wait() != 2 {
		t.Errorf("a run that needs the engine gave status %d", run.Wait())
	}
	harness.StartWorker(t, url, "only")
	if rows := benchRows(t, "replay", "--nats", url, trace); len(rows) != 1 || rows[0].Jobs != 2 || rows[0].Skipped == 0 || rows[0].Local != nil {
		t.Errorf("got %+v", rows)
	}
}
