package jobfile

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/s1q/s1q/messages"
)

func fileOf(name string, input io.Reader) File {
	return File{Name: name, Open: func() (io.ReadCloser, error) { return io.NopCloser(input), nil }}
}

var errBroken = errors.New("broken")

// echo answers with the job's state as the worker's name.
func echo(_ context.Context, job Decoded) (*messages.Result, error) {
	switch job.State.Text() {
	case "reject":
		return nil, messages.Errorf(messages.CodeInvalid, "rejected")
	case "break":
		return nil, errBroken
	}
	return &messages.Result{Model: "m:text", Meta: messages.Meta{Worker: job.State.Text()}, Answers: []messages.Answer{{Key: "q", Type: messages.TypeNoul}}}, nil
}

// runInto returns what the output file holds afterwards, and how many jobs were sent.
func runInto(t *testing.T, before, jobs string) (after string, sent int64, err error) {
	t.Helper()
	return runWith(t.Context(), t, before, jobs, func(*Run) {})
}

func runWith(ctx context.Context, t *testing.T, before, jobs string, change func(*Run)) (after string, sent int64, err error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "results")
	if err := os.WriteFile(path, []byte(before), 0o600); err != nil {
		t.Fatal(err)
	}
	output, err := OpenOutput(path, true)
	if err != nil {
		left, _ := os.ReadFile(path)
		return string(left), 0, err
	}
	var calls atomic.Int64
	run := Run{
		Files: []File{fileOf("jobs", strings.NewReader(jobs))}, Limits: smallLimits(), Concurrency: 3, Output: output, Observe: func(Done) {},
		Answer: func(ctx context.Context, job Decoded) (*messages.Result, error) {
			calls.Add(1)
			return echo(ctx, job)
		},
	}
	change(&run)
	err = errors.Join(run.Do(ctx), output.Close())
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
	for i, want := range []string{`"worker":"a"`, "line 3 of jobs: rejected", "line 4 of jobs: state: missing", "line 5 of jobs: body: over", `"worker":"b"`} {
		if !strings.Contains(lines[i], want) {
			t.Errorf("line %d lacks %s: %s", i+1, want, lines[i])
		}
	}
}

func TestResumingFromAnyByteGivesTheSameFile(t *testing.T) {
	whole, _, _ := runInto(t, "", mixedJobs)
	sentAfter := []int64{3, 2, 2, 2, 2, 1} // by the number of whole lines; the rejected job is always tried again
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

// interrupt runs the jobs until all have been reached but those whose states are slow.
func interrupt(t *testing.T, before, jobs string, calls int, slow ...string) string {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var reached atomic.Int64
	after, _, err := runWith(ctx, t, before, jobs, func(run *Run) {
		run.Answer = func(ctx context.Context, job Decoded) (*messages.Result, error) {
			if reached.Add(1) == int64(calls) {
				cancel()
			}
			if slices.Contains(slow, job.State.Text()) {
				<-ctx.Done()
				return nil, ctx.Err()
			}
			return echo(ctx, job)
		}
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("error %v", err)
	}
	return after
}

func TestAnInterruptionKeepsTheResultsThatHaveArrived(t *testing.T) {
	jobs := strings.Join([]string{job("a"), job("b"), job("c"), job("d"), job("e"), job("f")}, "\n")
	whole, _, _ := runInto(t, "", jobs)
	first := interrupt(t, "", jobs, 6, "b", "d", "f")
	if strings.Count(first, "\n") != 5 || strings.Count(first, `"answers"`) != 3 || !strings.Contains(first, "line 4 of jobs: interrupted") {
		t.Fatalf("the first run left\n%s", first)
	}
	second := interrupt(t, first, jobs, 2, "d", "f")
	if strings.Count(second, "\n") != 5 || strings.Count(second, `"answers"`) != 4 {
		t.Fatalf("the second run left\n%s", second)
	}
	for before, wantSent := range map[string]int64{first: 3, second: 2, first[:len(first)-9]: 4} {
		if got, sent, err := runInto(t, before, jobs); err != nil || got != whole || sent != wantSent {
			t.Errorf("sent %d jobs, %v\n%s", sent, err, got)
		}
	}
	if got, _, err := runInto(t, first, strings.Replace(jobs, job("e"), job("other"), 1)); err == nil || !strings.Contains(got, `"worker":"e"`) {
		t.Errorf("with other jobs: %v\n%s", err, got)
	}
}

func TestResumingDoesNotMixModels(t *testing.T) {
	jobs := job("a") + "\n" + job("b")
	whole, _, _ := runInto(t, "", jobs)
	for _, before := range []string{whole[:strings.Index(whole, "\n")+1], interrupt(t, "", jobs, 2, "a")} {
		older := strings.Replace(before, "m:text", "older:text", 1)
		if got, _, err := runInto(t, older, jobs); !errors.Is(err, ErrOtherModel) || got != older {
			t.Errorf("error %v, left\n%s", err, got)
		}
		if got, _, err := runWith(t.Context(), t, older, jobs, func(run *Run) { run.MixModels = true }); err != nil || strings.Count(got, `"answers"`) != 2 {
			t.Errorf("told to mix: %v\n%s", err, got)
		}
		if _, _, err := runInto(t, strings.Replace(before, "m:text", "m:multimodal", 1), jobs); err != nil {
			t.Errorf("the same model's other adapter: %v", err)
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

func TestResumingSendsAgainAJobWhoseModelHadNoWorker(t *testing.T) {
	jobs := job("a") + job("absent") + job("b")
	first, _, err := runWith(t.Context(), t, "", jobs, func(run *Run) {
		run.Answer = func(ctx context.Context, job Decoded) (*messages.Result, error) {
			if job.State.Text() == "absent" {
				return nil, messages.Errorf(messages.CodeOverloaded, "no worker")
			}
			return echo(ctx, job)
		}
	})
	if err != nil || !strings.Contains(first, "no worker") {
		t.Fatal(first, err)
	}
	want, _, _ := runInto(t, "", jobs)
	if got, sent, err := runInto(t, first, jobs); got != want || sent != 1 || err != nil {
		t.Errorf("sent %d jobs, and got %s and %v", sent, got, err)
	}
}

func TestResumingAnswersAJobThatWasCorrected(t *testing.T) {
	first, _, _ := runInto(t, "", job("a")+"\n{\n"+job("b"))
	want, _, _ := runInto(t, "", job("a")+job("mended")+job("b"))
	if got, sent, err := runInto(t, first, job("a")+job("mended")+job("b")); got != want || sent != 1 || err != nil {
		t.Errorf("sent %d jobs, and got %s and %v", sent, got, err)
	}
}

func TestAResumedRunThatIsKilledLosesNoResult(t *testing.T) {
	jobs := job("a") + job("b") + job("c") + job("d") + job("e")
	whole, _, _ := runInto(t, "", jobs)
	before, lines := interrupt(t, "", jobs, 5, "b", "d"), strings.SplitAfter(whole, "\n")
	for copied, gaps := range map[string]int{"": 2, lines[0] + lines[1][:9]: 2, lines[0] + lines[1]: 1, lines[0] + lines[1] + lines[2][:9]: 1, whole: 0} {
		path := filepath.Join(t.TempDir(), "results")
		if err := errors.Join(os.WriteFile(path, []byte(before), 0o600), os.WriteFile(path+AsideEnding, []byte(copied), 0o600)); err != nil {
			t.Fatal(err)
		}
		output, err := OpenOutput(path, true)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := OpenOutput(path, true); err == nil || !strings.Contains(err.Error(), "another run is writing") {
			t.Errorf("a second run got %v", err)
		}
		_ = output.Close()
		joined, _ := os.ReadFile(path)
		if got, sent, err := runInto(t, string(joined), jobs); got != whole || sent != int64(gaps) || err != nil {
			t.Errorf("with the copy %q: sent %d jobs, and got %s and %v", copied, sent, got, err)
		}
	}
}

func TestATableGetsOneLineOfAdvice(t *testing.T) {
	for content, isTable := range map[string]bool{
		"text,topic\na,b\n": true, "Title\n\ntext;topic\na;b\n": true, "text\ttopic\na\tb": true, "PAR1": true,
		`{"question":"a","type":"x"}` + "\n" + `{"question":"b","type":"y"}`: true, `[{"text":"a"}, {"text":"b"}]`: true,
		"a, b\nc, d\n" + job("a"): false, "{}\n{}\n" + job("a"): false, `{"state":"a"}`: false, "oops": false,
	} {
		if output, _, err := runInto(t, "", content); errors.Is(err, ErrTable) != isTable || isTable && output != "" {
			t.Errorf("%q gave %v and %s", content, err, output)
		}
	}
}
