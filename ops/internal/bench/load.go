package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/s1q/s1q/messages"
)

// load is clients that each play one episode after another, and send a step when the last one
// has been answered.
type load struct {
	name     string
	clients  int
	jobs     int // shared out evenly; 0 is no bound
	episodes int // likewise no bound
	episode  func(number int) iter.Seq[step]

	started atomic.Int64 // episodes

	mu         sync.Mutex
	model      string
	samples    []sample
	failed     int
	firstError error
}

type step struct {
	job   *messages.Job
	think time.Duration // before it is sent
}

// sample is one answered job.
type sample struct {
	episode, step             int32
	decisions                 int32
	inputTokens, cachedTokens int32
	latency                   time.Duration
	device                    time.Duration // known only when nothing else was running
}

func (w workload) episode(number int) iter.Seq[step] {
	return func(yield func(step) bool) {
		for i := range episodeSteps {
			if !yield(step{job: w(number, i)}) {
				return
			}
		}
	}
}

// driver runs loads together.
type driver struct {
	*Bench
	via string
	// timesDevice says that there is one client, whose jobs account for all of the device's time.
	timesDevice bool
	sending     context.Context // ends when no more jobs are to be sent
}

// drive runs until the first load ends, and returns how long that took. The others are there to
// disturb it, and what they finish later does not count.
func (b *Bench) drive(ctx context.Context, run Run, loads []*load) (time.Duration, error) {
	group, ctx := errgroup.WithContext(ctx)
	sending, stop := context.WithCancel(ctx)
	defer stop()
	if run.Duration > 0 {
		defer time.AfterFunc(run.Duration, stop).Stop()
	}
	d := driver{Bench: b, via: run.Via, sending: sending, timesDevice: b.Engine != nil && len(loads) == 1 && loads[0].clients == 1}

	var measured sync.WaitGroup
	var over atomic.Bool
	began := time.Now()
	measured.Add(loads[0].clients)
	for i, l := range loads {
		for client := range l.clients {
			group.Go(func() error {
				if i == 0 {
					defer measured.Done()
				}
				return d.play(ctx, l, client, &over)
			})
		}
	}
	measured.Wait()
	elapsed := time.Since(began)
	over.Store(true)
	stop()
	return elapsed, group.Wait()
}

func (d driver) play(ctx context.Context, l *load, client int, over *atomic.Bool) error {
	left := (l.jobs + l.clients - 1 - client) / l.clients
	more := func() bool { return (l.jobs == 0 || left > 0) && d.sending.Err() == nil }
	for more() {
		episode := int(l.started.Add(1)) - 1
		if l.episodes > 0 && episode >= l.episodes {
			break
		}
		index := 0
		for step := range l.episode(episode) {
			result, sample, err := d.take(ctx, episode, step)
			if _, rejected := errors.AsType[*messages.Error](err); err != nil && !rejected {
				return err
			}
			if sample.step = int32(index); !over.Load() {
				l.record(result, sample, err)
			}
			if index, left = index+1, left-1; !more() {
				break
			}
		}
	}
	return nil
}

func (d driver) take(ctx context.Context, episode int, step step) (*messages.Result, sample, error) {
	if step.think > 0 {
		select {
		case <-time.After(step.think):
		case <-ctx.Done():
		}
	}
	s := sample{episode: int32(episode), device: -d.busy()}
	result, latency, err := d.send(ctx, d.via, fmt.Sprintf("bench-%d-%d", d.Seed, episode), step.job)
	s.latency, s.device = latency, s.device+d.busy()
	if d.Progress != nil {
		d.Progress()
	}
	return result, s, err
}

func (d driver) busy() time.Duration {
	if !d.timesDevice {
		return 0
	}
	return d.Engine.Stats().Busy
}

func (l *load) record(result *messages.Result, s sample, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.failed++
		l.firstError = cmp.Or(l.firstError, err)
		return
	}
	l.model = result.Model
	s.decisions, s.inputTokens, s.cachedTokens = int32(len(result.Answers)), int32(result.Usage.InputTokens), int32(result.Meta.CachedTokens)
	l.samples = append(l.samples, s)
}
