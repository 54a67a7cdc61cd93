package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/s1q/s1q/engine/cpu"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/messages"
)

func rejects(t *testing.T, e *Engine, job *messages.Job, code messages.Code, detail string) {
	t.Helper()
	_, err := e.Decide(t.Context(), Request{Job: job})
	if rejection, ok := errors.AsType[*messages.Error](err); !ok || rejection.Code != code || !strings.Contains(rejection.Detail, detail) {
		t.Errorf("got %v, want %s with %q", err, code, detail)
	}
}

func imageJob(width, height int) *messages.Job {
	return &messages.Job{Image: noise(1, width, height), Questions: []messages.Question{choice("next", "", 2)}}
}

func TestModelNames(t *testing.T) {
	e := open(t, &tap{hollow: true}, tinyOptions())
	job := textJob("a")
	for _, job.Model = range []string{"", "lab/tiny", "lab/tiny@1", "lab/tiny@1:text", "jev-latest"} {
		if name := decide(t, e, job).Model; name != "lab/tiny@1:text" {
			t.Errorf("%q was answered by %q", job.Model, name)
		}
	}
	job.Model = "lab/tiny@2"
	rejects(t, e, job, messages.CodeInvalid, "jev-latest")
	if name := decide(t, e, imageJob(256, 256)).Model; name != "lab/tiny@1:multimodal" {
		t.Errorf("a screenshot was answered by %q", name)
	}
}

// without hides a folder.
type without struct {
	fs.FS
	folder string
}

func (w without) Open(name string) (fs.File, error) {
	if strings.HasPrefix(name, w.folder) {
		return nil, fs.ErrNotExist
	}
	return w.FS.Open(name)
}

func TestKinds(t *testing.T) {
	options := tinyOptions()
	options.Kinds = []messages.Kind{messages.Image}
	e := open(t, &tap{}, options)
	rejects(t, e, textJob("a"), messages.CodeInvalid, "only image jobs")
	must(t, references(t, "drawn-256x256")[0].compare(t.Context(), e))

	options.Adapters = without{options.Adapters, "multimodal"}
	if _, err := Open(cpu.New(1), options); err == nil || !strings.Contains(err.Error(), "multimodal/") {
		t.Errorf("a missing adapter gave %v", err)
	}
	options.Kinds = nil
	rejects(t, open(t, &tap{}, options), imageJob(256, 256), messages.CodeInvalid, "only text jobs")
	options.Adapters = nil
	if kinds := open(t, &tap{}, options).Kinds(); len(kinds) != 2 {
		t.Errorf("the base model answers %v", kinds)
	}
}

func TestOpenNamesWhatIsWrong(t *testing.T) {
	for want, change := range map[string]func(*Options){
		"multiple of 64": func(o *Options) { o.BatchTokens = 100 },
		"tokenizer.json": func(o *Options) { o.Checkpoint = without{o.Checkpoint, "tokenizer"} },
		"no kind of job": func(o *Options) { o.Adapters = o.Checkpoint },
		"cache":          func(o *Options) { o.CacheBytes = -2 },
	} {
		options := tinyOptions()
		change(&options)
		if _, err := Open(cpu.New(1), options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestLimitsAndDeadlinesCostNoDeviceTime(t *testing.T) {
	options := tinyOptions()
	options.Limits.PromptTokens, options.Limits.JobTokens, options.Limits.Pixels = 1000, 1500, 1<<21
	e := open(t, &tap{hollow: true}, options)
	rejects(t, e, textJob(strings.Repeat("1", 1000)), messages.CodeTooLarge, "1000")
	rejects(t, e, textJob(strings.Repeat("1", 700), choice("a", "", 2), choice("b", "", 2)), messages.CodeTooLarge, "1500")
	rejects(t, e, textJob(strings.Repeat("1", 400), choice("a", "", 27)), messages.CodeTooLarge, "1500")
	rejects(t, e, imageJob(1280, 1024), messages.CodeTooLarge, "1280")
	rejects(t, e, imageJob(2048, 1025), messages.CodeTooLarge, "pixels")
	rejects(t, e, textJob("a", choice("a", "", 0)), messages.CodeInvalid, "0 options")
	late, cancel := context.WithDeadline(t.Context(), time.Now())
	defer cancel()
	if _, err := e.Decide(late, Request{Job: textJob("a")}); !errors.Is(err, messages.CodeDeadlineExceeded) {
		t.Errorf("a late job gave %v", err)
	}
	if stats := e.Stats(); stats.Passes+stats.TowerPasses != 0 {
		t.Errorf("the device ran: %+v", stats)
	}
	least := decide(t, e, textJob("1")).Usage.InputTokens - 1
	decide(t, e, textJob(strings.Repeat("1", 1000-least)))
}

func TestTiesGoToTheEarliestOption(t *testing.T) {
	answer := decide(t, open(t, &tap{hollow: true}, tinyOptions()), textJob("a", choice("next", "", 255))).Answers[0]
	if answer.Choice != "255" || answer.Rounds != 2 || len(answer.Probabilities) != 255 || math.Abs(answer.Probabilities[254].Value*255-1) > 1e-9 {
		t.Errorf("%+v", answer)
	}
}

func TestConfidenceFollowsTheSetting(t *testing.T) {
	for formula, want := range map[messages.Confidence]float64{messages.ConfidenceEntropy: 0.188722, messages.ConfidenceMargin: 0.5} {
		options := tinyOptions()
		options.Confidence = formula
		threeToOne := func(_ *device.Batch, logits [][]float32) { logits[0][1] = float32(math.Log(3)) }
		answer := decide(t, open(t, &tap{hollow: true, afterRun: threeToOne}, options), textJob("a", choice("next", "", 2))).Answers[0]
		if math.Abs(answer.Confidence-want) > 1e-6 || answer.Choice != "1" {
			t.Errorf("%s: %+v", formula, answer)
		}
	}
}

// gate holds the first pass until it is released.
func gate(dev *tap) (entered <-chan struct{}, release chan<- error) {
	in, out := make(chan struct{}), make(chan error)
	dev.beforeRun = func(*device.Batch) error {
		dev.beforeRun = nil
		close(in)
		return <-out
	}
	return in, out
}

func start(ctx context.Context, e *Engine, job *messages.Job) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := e.Decide(ctx, Request{Job: job})
		done <- err
	}()
	return done
}

func TestANonFiniteOutputFailsOnlyItsJob(t *testing.T) {
	dev := &tap{hollow: true}
	e := open(t, dev, tinyOptions())
	entered, release := gate(dev)
	first := start(t.Context(), e, textJob("first"))
	<-entered
	good, bad := start(t.Context(), e, textJob("good")), start(t.Context(), e, textJob("bad, and so the later in its batch"))
	for e.Stats().Jobs < 3 {
		runtime.Gosched()
	}
	dev.afterRun = func(_ *device.Batch, logits [][]float32) {
		if len(logits) == 2 {
			logits[1][0] = float32(math.NaN())
		}
	}
	release <- nil
	must(t, errors.Join(<-first, <-good))
	if err := <-bad; !errors.Is(err, messages.CodeFailed) {
		t.Errorf("got %v", err)
	}
	if skipped := decide(t, e, textJob("next")).Meta.CachedTokens; skipped != 0 {
		t.Errorf("%d tokens came from the snapshot that the failed job used", skipped)
	}
}

func TestACancelledJobReturnsWhileTheDeviceRuns(t *testing.T) {
	dev := &tap{hollow: true}
	e := open(t, dev, tinyOptions())
	entered, release := gate(dev)
	ctx, cancel := context.WithCancel(t.Context())
	done := start(ctx, e, textJob(strings.Repeat("1", 2000)))
	<-entered
	cancel()
	if err := <-done; !errors.Is(err, context.Canceled) || e.Stalled() == 0 {
		t.Errorf("got %v, with the device stalled for %v", err, e.Stalled())
	}
	release <- nil
	decide(t, e, textJob("next"))
	if passes := e.Stats().Passes; passes != 2 || e.Stalled() != 0 {
		t.Errorf("%d passes, and stalled for %v", passes, e.Stalled())
	}
}

func TestADeviceFailureIsNoJobsResult(t *testing.T) {
	dev := &tap{hollow: true}
	e := open(t, dev, tinyOptions())
	entered, release := gate(dev)
	running := start(t.Context(), e, textJob("running"))
	<-entered
	waiting := start(t.Context(), e, textJob("waiting"))
	release <- errors.New("illegal address")
	for _, err := range []error{<-running, <-waiting, <-start(t.Context(), e, textJob("later")), e.Err(), e.Retune(0, 64)} {
		if !errors.Is(err, ErrDeviceFailed) || !strings.Contains(err.Error(), "illegal address") {
			t.Errorf("got %v", err)
		}
	}
}

func TestAClosedEngineAnswersNothing(t *testing.T) {
	e := open(t, &tap{hollow: true}, tinyOptions())
	must(t, e.Close())
	if err := <-start(t.Context(), e, textJob("a")); !errors.Is(err, ErrClosed) || !errors.Is(e.Err(), ErrClosed) {
		t.Errorf("got %v and %v", err, e.Err())
	}
}

func TestMemoryIsFlatOverTwentyThousandJobs(t *testing.T) {
	e := open(t, &tap{hollow: true}, tinyOptions())
	next := 0
	after := func(jobs int) (heap, onDevice int64) {
		var group errgroup.Group
		group.SetLimit(16)
		for end := next + jobs; next < end; next++ {
			request := Request{Job: textJob("a", choice("next", fmt.Sprintf("%064d", next/2), 2)), Episode: strconv.Itoa(next)}
			group.Go(func() error {
				_, err := e.Decide(t.Context(), request)
				return err
			})
		}
		must(t, group.Wait())
		var memory runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&memory)
		return int64(memory.HeapAlloc), e.Stats().Memory.UsedBytes
	}
	// The episodes' history is full after 8,192 jobs, and turns over every 4,096.
	heap, onDevice := after(2 * 4096)
	laterHeap, laterOnDevice := after(5 * 4096)
	t.Logf("the heap went from %d to %d bytes", heap, laterHeap)
	if laterHeap-heap > 16*5*4096 || laterOnDevice != onDevice {
		t.Errorf("the heap grew by %d bytes and the device by %d", laterHeap-heap, laterOnDevice-onDevice)
	}
}
