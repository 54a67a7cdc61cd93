package recording

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/ops/internal/gateway"
	"github.com/s1q/s1q/ops/internal/jobfile"
	"github.com/s1q/s1q/tests/harness"
)

// answer records a request whose state is "TEAM EPISODE ID".
func answer(t *testing.T, r *Recorder, team, episode, id string) {
	e := exchangeOf(team + " " + episode + " " + id)
	e.Team, e.RequestID, e.Status = team, "request-"+episode+id, 200
	e.Result = &messages.Result{Meta: messages.Meta{Episode: episode, ID: id}, Answers: []messages.Answer{{Key: "q", Type: messages.TypeNoul}}}
	r.Observe(t.Context(), e)
}

// labelled reads a recording as eval does, and lists the labelled requests' states with their labels.
func labelled(t *testing.T, path string) string {
	run := jobfile.Run{Limits: messages.DefaultLimits()}
	for _, name := range append(harness.Must(EarlierParts(path)), path) {
		run.Files = append(run.Files, jobfile.File{Name: name, Size: 1, Open: func() (io.ReadCloser, error) { return os.Open(name) }})
	}
	harness.Check(run.ReadFeedback(t.Context()))
	var rows []string
	for entry, err := range run.Entries(t.Context()) {
		harness.Check(err)
		if entry.Row.Labels == nil {
			continue
		}
		job := harness.Must(entry.Decode(nil, run.Limits))
		if label := harness.Must(entry.Labels(job.Job))[0]; label != jobfile.Unlabelled {
			rows = append(rows, job.State.Text()+" "+job.Questions[0].Options[label].Key)
		}
	}
	return strings.Join(rows, ", ")
}

func TestFeedbackLabelsItsOwnRequestAcrossFilesAndRestarts(t *testing.T) {
	path, bounds := filepath.Join(t.TempDir(), "traffic.jsonl"), Bounds{Bytes: 1500}
	r := open(t, path, bounds)
	give := func(team, episode, id, expected string, want error) {
		t.Helper()
		if err := r.Label(t.Context(), gateway.Feedback{Team: team, Episode: episode, ID: id, Expected: json.RawMessage(expected)}); !errors.Is(err, want) {
			t.Errorf("%s %s %s %s: got %v, want %v", team, episode, id, expected, err, want)
		}
	}
	answer(t, r, "sales", "a", "1")
	answer(t, r, "sales", "b", "1")
	answer(t, r, "legal", "a", "1")
	for id := 2; id < 6; id++ {
		answer(t, r, "", "a", fmt.Sprint(id))
	}
	give("", "", "5", `{"q":true}`, nil)
	give("legal", "", "1", `{"q":true}`, nil)
	give("legal", "b", "1", `{"q":true}`, gateway.ErrUnknownRequest)
	give("legal", "", "request-b1", `{"q":true}`, gateway.ErrUnknownRequest)
	give("sales", "", "2", `{"q":true}`, gateway.ErrUnknownRequest)
	give("sales", "", "1", `{"q":true}`, gateway.ErrAmbiguousID)
	give("sales", "b", "1", `{"q":"perhaps"}`, messages.CodeInvalid)
	give("sales", "b", "1", `{"other":true}`, messages.CodeInvalid)
	give("sales", "b", "1", `{"q":true}`, nil)
	r.Close()

	r = open(t, path, bounds)
	give("sales", "", "request-b1", "{\n\"q\": false}", nil)
	give("default", "", "2", `{"q":"no"}`, nil)
	give("default", "a", "5", `{"q":null}`, nil)
	r.Close()
	if got, want := labelled(t, path), "sales b 1 false, legal a 1 true,  a 2 false"; got != want || len(harness.Must(EarlierParts(path))) < 2 {
		t.Errorf("got %q, want %q from several files", got, want)
	}

	piped := jobfile.Run{Limits: messages.DefaultLimits(), Files: []jobfile.File{jobfile.Stream("pipe", strings.NewReader(`{"type":"feedback","of":"k"}`))}}
	harness.Check(piped.ReadFeedback(t.Context()))
	for _, err := range piped.Entries(t.Context()) {
		if err == nil || !strings.Contains(err.Error(), "name the recording's file") {
			t.Errorf("feedback in a pipe gave %v", err)
		}
	}
}

// The gateway at d5b69c2 wrote these two files, with the toy. Never rewrite them.
func TestAStoredRecordingKeepsItsFeedback(t *testing.T) {
	if got := labelled(t, "testdata/d5b69c2-traffic.jsonl"); got != "Saved true, Not saved false" {
		t.Errorf("got %q", got)
	}
}

func TestTheFirstReleasesRecordingRotatesWhole(t *testing.T) {
	path, stored := filepath.Join(t.TempDir(), "traffic.jsonl"), harness.Must(os.ReadFile("testdata/4f11982-traffic.jsonl"))
	harness.Check(os.WriteFile(path, stored, 0o600))
	r := open(t, path, Bounds{Bytes: int64(len(stored))})
	answer(t, r, "", "e", "1") // as one of the stored requests is called
	harness.Check(r.Label(t.Context(), gateway.Feedback{ID: "1", Expected: json.RawMessage(`{"q":true}`)}))
	r.Close()
	parts := harness.Must(EarlierParts(path))
	if got := labelled(t, path); got != " e 1 true" || !bytes.HasPrefix(harness.Must(os.ReadFile(parts[0])), stored) {
		t.Errorf("got %q from %v", got, parts)
	}
}
