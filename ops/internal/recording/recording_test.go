package recording

import (
	"bytes"
	"encoding/json"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/ops/internal/bench"
	"github.com/s1q/s1q/ops/internal/gateway"
	"github.com/s1q/s1q/ops/internal/jobfile"
	"github.com/s1q/s1q/tests/harness"
)

func exchangeOf(state string) gateway.Exchange {
	job := &messages.Job{State: messages.String(state), Questions: []messages.Question{messages.Noul("q", "")}}
	body, _ := job.Encode(messages.JSON)
	return gateway.Exchange{Body: body, Limits: messages.DefaultLimits(), Episode: "e", Received: time.Now(), Status: 504}
}

func open(t *testing.T, path string, bounds Bounds) *Recorder {
	t.Helper()
	r, err := Open(path, bounds, zerolog.Nop())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Close)
	return r
}

var roomy = Bounds{Bytes: 1 << 20}

func record(t *testing.T, path string, bounds Bounds, requests int) []byte {
	t.Helper()
	r := open(t, path, bounds)
	for range requests {
		r.Observe(t.Context(), exchangeOf("a\nscreen"))
	}
	r.Close()
	return harness.Must(os.ReadFile(path))
}

func jobsIn(t *testing.T, content []byte) int {
	t.Helper()
	trace, err := bench.ReadTrace(t.Context(), jobfile.Stream("trace", bytes.NewReader(content)), messages.DefaultLimits())
	if err != nil {
		t.Fatal(err)
	}
	return trace.Jobs
}

func TestARecordingSurvivesACrash(t *testing.T) {
	path := filepath.Join(t.TempDir(), "trace")
	first := record(t, path, roomy, 3)
	if info, _ := os.Stat(path); info.Mode().Perm() != 0o600 {
		t.Errorf("the file's mode is %v", info.Mode())
	}
	if err := os.WriteFile(path, append(first, `{"type":"request","id":"`+strings.Repeat("x", 100<<10)...), 0o600); err != nil {
		t.Fatal(err)
	}
	if jobs := jobsIn(t, record(t, path, roomy, 2)); jobs != 5 {
		t.Errorf("got %d jobs, want those of both runs", jobs)
	}
}

func TestRotationDeletesOnlyWhenAsked(t *testing.T) {
	path := filepath.Join(t.TempDir(), "traffic.jsonl")
	small := Bounds{Bytes: 2000}
	record(t, path, small, 50)
	jobs := jobsIn(t, record(t, path, small, 50))
	parts := harness.Must(EarlierParts(path))
	for _, part := range parts {
		content := harness.Must(os.ReadFile(part))
		if jobs += jobsIn(t, content); len(content) > 2200 || harness.Must(os.Stat(part)).Mode().Perm() != 0o600 {
			t.Errorf("%s has %d bytes, or others can read it", part, len(content))
		}
	}
	if jobs != 100 || filepath.Base(parts[0]) != "traffic.000001.jsonl" {
		t.Errorf("got %d jobs in %v", jobs, parts)
	}
	small.Files = 3
	record(t, path, small, 50)
	if left := harness.Must(EarlierParts(path)); len(left) != 2 || left[0] <= parts[len(parts)-1] {
		t.Errorf("asked to keep three files, it kept %v and the current one", left)
	}
}

func TestANearlyFullDiskPausesTheRecording(t *testing.T) {
	path := filepath.Join(t.TempDir(), "traffic")
	files := harness.Must(openFiles(path, Bounds{Bytes: 1000}))
	free := int64(1999)
	files.free = func(string) int64 { return free }
	r := start(files, zerolog.Nop())
	for range 10 {
		r.Observe(t.Context(), exchangeOf("s"))
	}
	harness.Check(r.inTurn(t.Context(), func() error { free = math.MaxInt64; return nil }))
	r.Observe(t.Context(), exchangeOf("later"))
	r.Close()
	text := string(harness.Must(os.ReadFile(path+".000001"))) + string(harness.Must(os.ReadFile(path)))
	if kept := strings.Count(text, `"state":"s"`); kept > 5 || !strings.Contains(text, `"type":"gap"`) || !strings.Contains(text, "later") {
		t.Errorf("got %s", text)
	}
}

func TestOtherFilesAreLeftAlone(t *testing.T) {
	notes, busy := filepath.Join(t.TempDir(), "notes"), filepath.Join(t.TempDir(), "busy")
	if err := os.WriteFile(notes, []byte("my notes"), 0o600); err != nil {
		t.Fatal(err)
	}
	other, err := Open(busy, roomy, zerolog.Nop())
	if err != nil {
		t.Fatal(err)
	}
	defer other.Close()
	for path, want := range map[string]string{notes: "something other than", busy: "another gateway"} {
		if _, err := Open(path, roomy, zerolog.Nop()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAStuckDiskHoldsUpNoRequestAndTheGapIsNoted(t *testing.T) {
	const requests = backlogRequests + 50
	reader, stuck := io.Pipe()
	r := start(&files{current: stuck}, zerolog.Nop())
	r.Observe(t.Context(), exchangeOf(strings.Repeat("x", backlogBytes+1)))
	for range requests - 1 {
		r.Observe(t.Context(), exchangeOf("s"))
	}
	go r.Close()
	counts := map[string]int{}
	for lines := json.NewDecoder(reader); lines.More(); {
		var line struct {
			Type     string
			Requests int
		}
		if err := lines.Decode(&line); err != nil {
			t.Fatal(err)
		}
		counts[line.Type] += max(1, line.Requests)
	}
	if counts["request"] != backlogRequests || counts["gap"] != 50 {
		t.Errorf("got %v", counts)
	}
}
