//go:build linux

package clients

import (
	"bufio"
	"cmp"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/tests/harness"
	"github.com/s1q/s1q/tests/harness/standin"
	"github.com/s1q/s1q/worker"
)

// standInFleet returns the URL of a broker whose worker has this engine.
func standInFleet(t *testing.T, e *standin.Engine) string {
	url := harness.StartServer(t)
	w := worker.New(harness.Connect(t, url), e, worker.Options{Queue: queue.Settings{Partitions: 4}})
	go func() { _ = w.Run(context.Background()) }()
	t.Cleanup(w.Abort)
	roster := harness.Must(harness.Connect(t, url).Watch(t.Context()))
	harness.Eventually(t, "the worker", func() bool { return len(roster.Workers()) > 0 })
	return url
}

// tableFlags are those for a table whose column "text" is the stand-in's orders.
func tableFlags(t *testing.T) []string {
	return []string{"--state", "text", "--questions", writeFile(t, "questions.json", `{"next":{"type":"choice","criteria":{"a":null,"b":null}}}`)}
}

func orderOf(row int) string { return "step vary, " + strconv.Itoa(row) }

// writeRows leaves the text out of the row blank, if there is one of that number.
func writeRows(path string, rows, blank int) {
	file := harness.Must(os.Create(path))
	out := bufio.NewWriter(file)
	fmt.Fprintln(out, "id,text")
	for row := range rows {
		if row == blank {
			fmt.Fprintf(out, "%d,\n", row)
		} else {
			fmt.Fprintf(out, "%d,%q\n", row, orderOf(row))
		}
	}
	harness.Check(errors.Join(out.Flush(), file.Close()))
}

// wantEveryRowOnce checks too that each has its own answer, and not a neighbour's.
func wantEveryRowOnce(t *testing.T, path string, rows int) {
	t.Helper()
	file := harness.Must(os.Open(path))
	defer file.Close()
	reader := csv.NewReader(file)
	harness.Must(reader.Read())
	for row := range rows {
		want := fmt.Sprint([]any{row, orderOf(row), "a", standin.Varied("stand-in", orderOf(row)), ""})
		if got, err := reader.Read(); fmt.Sprint(got) != want {
			t.Fatalf("got the row %v and %v, want %s", got, err, want)
		}
	}
	if extra, err := reader.Read(); !errors.Is(err, io.EOF) {
		t.Errorf("then came %v and %v", extra, err)
	}
}

// S1Q_TEST_ROWS=1000000 gives the whole test, which also holds the peak memory to that of its first tenth.
func TestATableSurvivesKillAndResumeWithEveryRowOnce(t *testing.T) {
	t.Parallel()
	rows := harness.Must(strconv.Atoi(cmp.Or(os.Getenv("S1Q_TEST_ROWS"), "3000")))
	var decided, stopAt atomic.Int64
	reached, proceed := make(chan struct{}), make(chan struct{})
	url := standInFleet(t, &standin.Engine{OnDecide: func(engine.Request) {
		if decided.Add(1) == stopAt.Load() { // the run cannot end without this job
			reached <- struct{}{}
			<-proceed
		}
	}})
	in, out := filepath.Join(t.TempDir(), "in.csv"), filepath.Join(t.TempDir(), "out.csv")
	submit := append(tableFlags(t), "submit", "--nats", url, "--output", out, "--resume", in)
	// runUntil kills a run once this many jobs have been decided in all, and returns its peak memory.
	runUntil := func(jobs int) int {
		stopAt.Store(int64(jobs))
		run := harness.Start(t, submit...)
		for waiting := true; waiting; {
			select {
			case <-reached:
				waiting = false
			case <-time.After(time.Second):
				if run.Exited() {
					t.Fatal("the run ended early")
				}
			}
		}
		peak := run.PeakBytes()
		run.Kill()
		proceed <- struct{}{}
		return peak
	}
	writeRows(in, rows, 7)
	first := runUntil(rows / 10)
	writeRows(in, rows, -1) // so that the results are copied, to replace an early line
	second := runUntil(rows * 6 / 10)
	third := runUntil(rows)
	t.Logf("peak memory: %.1f MiB at %d rows, %.1f MiB at %d and %.1f MiB at %d", float64(first)/(1<<20), rows/10, float64(second)/(1<<20), rows*6/10, float64(third)/(1<<20), rows)
	if rows >= 100_000 && max(second, third) > first*13/10 {
		t.Error("the memory grew by more than 30%")
	}
	last := harness.Start(t, submit...)
	for !last.Exited() { // a million rows take longer than Wait's patience
		time.Sleep(20 * time.Millisecond)
	}
	if last.Wait() != 0 || !strings.Contains(last.Stderr(), fmt.Sprintf(`"jobs":%d,"answered":%[1]d`, rows)) {
		t.Fatalf("the last run gave status %d", last.Wait())
	}
	wantEveryRowOnce(t, out, rows)
	const heldAtAKill = 6 * 64 // in flight, or waiting for their turn
	if again := int(decided.Load()) - rows; again > 3*heldAtAKill {
		t.Errorf("%d rows were answered again", again)
	}
}
