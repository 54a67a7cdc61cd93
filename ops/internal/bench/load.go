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
	seed     uint64 // names its episodes
	clients  int
	priority messages.Priority
	every    time.Duration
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
	wanted      context.Context // ends when the jobs in flight no longer matter
	counting    atomic.Bool
}

// drive runs until the first load ends, and returns how long that took. The others are there to
// disturb it: only what they finish meanwhile counts, and the rest is withdrawn.
func (b *Bench) drive(ctx context.Context, run Run, loads []*load) (time.Duration, error) {
	group, ctx := errgroup.WithContext(ctx)
	wanted, withdraw := context.WithCancel(ctx)
	defer withdraw()
	sending, stop := context.WithCancel(wanted)
	defer stop()
	d := &driver{Bench: b, via: run.Via, sending: sending, wanted: wanted, timesDevice: b.Engine != nil && len(loads) == 1 && loads[0].clients == 1}
	start := func(l *load) *sync.WaitGroup {
		var playing sync.WaitGroup
		playing.Add(l.clients)
		for client := range l.clients {
			group.Go(func() error {
				defer playing.Done()
				return d.play(ctx, l, client)
			})
		}
		return &playing
	}
	for _, l := range loads[1:] {
		start(l)
	}
	sleep(ctx, run.After)

	if run.Duration > 0 {
		defer time.AfterFunc(run.Duration, stop).Stop()
	}
	began := time.Now()
	d.counting.Store(true)
	start(loads[0]).Wait()
	elapsed := time.Since(began)
	d.counting.Store(false)
	withdraw()
	return elapsed, group.Wait()
}

func (d *driver) play(ctx context.Context, l *load, client int) error {
	left := (l.jobs + l.clients - 1 - client) / l.clients
	// Paced clients spread their jobs evenly over the period.
	next := time.Now().Add(l.every * time.Duration(client) / time.Duration(l.clients))
	more := func() bool {
		if l.jobs > 0 && left == 0 {
			return false
		}
		sleep(d.sending, time.Until(next))
		return d.sending.Err() == nil
	}
	for more() {
		episode := int(l.started.Add(1)) - 1
		if l.episodes > 0 && episode >= l.episodes {
			break
		}
		index := 0
		for step := range l.episode(episode) {
			next = time.Now().Add(l.every)
			result, sample, err := d.take(ctx, l, episode, step)
			if d.wanted.Err() != nil {
				return ctx.Err()
			}
			if _, rejected := errors.AsType[*messages.Error](err); err != nil && !rejected {
				return err
			}
			if sample.step = int32(index); d.counting.Load() {
				l.record(result, sample, err)
			}
			if index, left = index+1, left-1; !more() {
				break
			}
		}
	}
	return nil
}

func (d *driver) take(ctx context.Context, l *load, episode int, step step) (*messages.Result, sample, error) {
	sleep(ctx, step.think)
	name, sendCtx := fmt.Sprintf("bench-%d-%d", l.seed, episode), d.wanted
	if d.via != ViaEngine {
		// A withdrawn job's result is awaited, so that the next run finds an empty queue. Where the
		// fleet cannot cancel, the job runs to its end.
		sendCtx = ctx
		defer context.AfterFunc(d.wanted, func() { _ = d.Client.Episode(name).Cancel(ctx) })()
	}
	s := sample{episode: int32(episode), device: -d.busy()}
	result, latency, err := d.send(sendCtx, d.via, name, l.priority, step.job)
	s.latency, s.device = latency, s.device+d.busy()
	if d.Progress != nil {
		d.Progress()
	}
	return result, s, err
}

func sleep(ctx context.Context, d time.Duration) {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
}

func (d *driver) busy() time.Duration {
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
