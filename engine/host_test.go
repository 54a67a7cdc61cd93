package engine

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/s1q/s1q/engine/internal/cache"
	"github.com/s1q/s1q/messages"
)

// waits fails unless the request is still unanswered when its context ends.
func waits(t *testing.T, e *Engine, request Request) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
	defer cancel()
	if _, err := e.Decide(ctx, request); !errors.Is(err, messages.CodeDeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestBulkLeavesCoresToLiveJobs(t *testing.T) {
	e := open(t, &tap{hollow: true}, tinyOptions())
	taken := 0
	for e.host.bulkCores.TryAcquire(1) {
		taken++
	}
	if cores := runtime.GOMAXPROCS(0); taken >= max(cores, 2) {
		t.Errorf("bulk may take %d of %d cores", taken, cores)
	}
	waits(t, e, Request{Job: textJob("a"), Priority: messages.Bulk})
	decide(t, e, textJob("a"))
	decide(t, e, imageJob(256, 256))
}

func TestASmallLivePictureWaitsForNoBulkOrLargeOne(t *testing.T) {
	e := open(t, &tap{hollow: true}, tinyOptions())
	for priority, budgets := range e.host.pixels {
		for size, budget := range budgets {
			if priority == int(cache.Bulk) || size > 0 {
				must(t, budget.Acquire(t.Context(), pixelBudgets[size]))
			}
		}
	}
	var sizes []int
	waits(t, e, Request{Job: imageJob(2560, 1440), Sized: func(tokens int) { sizes = append(sizes, tokens) }})
	waits(t, e, Request{Job: imageJob(256, 256), Priority: messages.Bulk})
	result, err := e.Decide(t.Context(), Request{Job: imageJob(256, 256), Sized: func(tokens int) { sizes = append(sizes, tokens) }})
	must(t, err)
	if want := []int{80 * 45, 64, result.Usage.InputTokens}; !slices.Equal(sizes, want) {
		t.Errorf("the jobs were sized as %v, not %v", sizes, want)
	}
}

func TestHeldPixelsAreBoundedAndGoWithTheirJobs(t *testing.T) {
	const width, height, jobs = 3840, 2176, 12
	dev := &tap{hollow: true}
	e := open(t, dev, tinyOptions())
	entered, release := gate(dev)
	first := start(t.Context(), e, textJob("first"))
	<-entered
	ctx, cancel := context.WithCancel(t.Context())
	var done []<-chan error
	large := imageJob(width, height)
	for range jobs {
		done = append(done, start(ctx, e, large))
	}
	budget := e.host.pixels[cache.Live][1]
	for stats := e.Stats(); stats.Jobs < 5; stats = e.Stats() {
		time.Sleep(time.Millisecond)
	}
	if held := e.Stats().PixelBytes; held < 4*3*width*height || held > pixelBudgets[1] {
		t.Errorf("%d bytes of pixels are held", held)
	}
	cancel()
	for _, job := range done {
		if err := <-job; !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	}
	must(t, budget.Acquire(t.Context(), pixelBudgets[1]))
	if held := e.Stats().PixelBytes; held != 0 {
		t.Errorf("%d bytes of pixels outlive their jobs", held)
	}
	release <- nil
	must(t, <-first)
}

func TestStatsAndTimesFollowAJob(t *testing.T) {
	e := open(t, &tap{hollow: true}, tinyOptions())
	var times Times
	result, err := e.Decide(t.Context(), Request{Job: imageJob(256, 256), Priority: messages.Bulk, Times: &times})
	must(t, err)
	stats := e.Stats()
	if stats.ByPriority[messages.Bulk] != (Load{ComputedTokens: int64(result.Usage.InputTokens)}) || stats.ByPriority[messages.Live] != (Load{}) {
		t.Errorf("%+v", stats.ByPriority)
	}
	if stages := []time.Time{times.Arrived, times.Prepared, times.FirstPass, times.Decided}; stages[0].IsZero() || !slices.IsSortedFunc(stages, time.Time.Compare) {
		t.Errorf("%+v", times)
	}
}
