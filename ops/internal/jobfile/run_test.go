package jobfile

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/s1q/s1q/messages"
)

func fileOf(name string, input io.Reader) File {
	return File{Name: name, Open: func() (io.ReadCloser, error) { return io.NopCloser(input), nil }}
}

var errBroken = errors.New("broken")

// echo answers with the job's state as the model's name.
func echo(_ context.Context, job Job) (*messages.Result, error) {
	switch job.State.Text() {
	case "reject":
		return nil, messages.Errorf(messages.CodeInvalid, "rejected")
	case "break":
		return nil, errBroken
	}
	return &messages.Result{Model: job.State.Text(), Answers: []messages.Answer{{Key: "q", Type: messages.TypeNoul}}}, nil
}

// runInto returns what the output file holds afterwards, and how many jobs were sent.
func runInto(t *testing.T, before, jobs string) (after string, sent int64, err error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "results")
	if err := os.WriteFile(path, []byte(before), 0o600); err != nil {
		t.Fatal(err)
	}
	output, err := OpenOutput(path, true)
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	var calls atomic.Int64
	run := Run{
		Files: []File{fileOf("jobs", strings.NewReader(jobs))}, Limits: smallLimits(), Concurrency: 3, Output: output, Observe: func(Done) {},
		Answer: func(ctx context.Context, job Job) (*messages.Result, error) {
			calls.Add(1)
			return echo(ctx, job)
		},
	}
	err = run.Do(t.Context())
	written, _ := os.ReadFile(path)
	return string(written), calls.Load(), err
}

var mixedJobs = strings.Join([]string{job("a"), "", job("reject"), `{"x_id":"four"}`, job(strings.Repeat("x", 400)), job("b")}, "\n")

func TestEveryJobGetsALineInOrder(t *testing.T) {
	output, _, err := runInto(t, "", mixedJobs)
	lines := strings.Split(output, "\n")
	if err != nil || len(lines) != 6 || !strings.Contains(lines[2], `"id":"four"`) {
		t.Fatalf("%v\n%s", err, output)
	}
	for i, want := range []string{`"model":"a"`, "line 3 of jobs: rejected", "line 4 of jobs: state: missing", "line 5 of jobs: body: over", `"model":"b"`} {
		if !strings.Contains(lines[i], want) {
			t.Errorf("line %d lacks %s: %s", i+1, want, lines[i])
		}
	}
}

func TestResumingFromAnyByteGivesTheSameFile(t *testing.T) {
	whole, _, _ := runInto(t, "", mixedJobs)
	sentAfter := []int64{3, 2, 1, 1, 1, 0} // by the number of whole lines
	for size := range len(whole) + 1 {
		if size > 12 && size%17 != 0 && !strings.Contains(whole[size-1:min(size+1, len(whole))], "\n") {
			continue
		}
		got, sent, err := runInto(t, whole[:size], mixedJobs)
		if err != nil || got != whole || sent != sentAfter[strings.Count(whole[:size], "\n")] {
			t.Fatalf("from byte %d: sent %d jobs, %v\n%s", size, sent, err, got)
		}
	}
}

func TestResumingLeavesAnotherFileAlone(t *testing.T) {
	twoResults, _, _ := runInto(t, "", job("a")+job("b"))
	for _, c := range []struct{ output, jobs, want string }{
		{twoResults, job("a") + "\n" + job("other"), "result of another job than that on line 2"},
		{twoResults, job("a"), "more results than there are jobs"},
		{job("a") + "\n", job("a"), "not a result"},
		{`{"model":"m",` + job("a")[1:], job("a"), "not a result"},
		{"notes", job("a"), "not a result"},
	} {
		got, sent, err := runInto(t, c.output, c.jobs)
		if got != c.output || sent != 0 || err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: sent %d, error %v, left %q", c.output, sent, err, got)
		}
	}
}

func TestAFaultEndsTheRunThoughInputIsStillOpen(t *testing.T) {
	silent, unblock := io.Pipe()
	defer unblock.Close()
	var output strings.Builder
	run := Run{
		Files:  []File{fileOf("pipe", io.MultiReader(strings.NewReader(job("a")+"\n"+job("break")+"\n"+job("b")+"\n"), silent))},
		Limits: smallLimits(), Concurrency: 8, Answer: echo, Output: &output, Observe: func(Done) {},
	}
	if err := run.Do(t.Context()); !errors.Is(err, errBroken) || strings.Count(output.String(), "\n") != 1 {
		t.Errorf("error %v after %q", err, output.String())
	}
}
