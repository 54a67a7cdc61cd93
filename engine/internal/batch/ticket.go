package batch

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/cache"
)

// ErrNeedsPixels asks for a job's pixels again, because what was computed from them was evicted.
var ErrNeedsPixels = errors.New("the job's pixels are needed again")

// Spec is what the prompts of a job have in common.
type Spec struct {
	Adapter  Adapter
	Priority cache.Priority
	// Team shares nothing in the cache with another. Share is its weight among them, and 0 means 1.
	Team  string
	Share float64
	// Alone keeps every other job out of this job's passes.
	Alone bool
}

// Pixels is a job's decoded pictures.
type Pixels struct {
	Images []device.Image // without their Features
	// Release is called once, as soon as no prompt needs the tower.
	Release func()
}

// Ticket is a job's place in the scheduler. One goroutine uses it, and closes it.
type Ticket struct {
	scheduler   *Scheduler
	spec        Spec
	ctx         context.Context
	done        chan *Round
	needsPixels chan struct{}
	number      uint64 // in order of arrival
	arrived     int64  // the language passes of its priority before it
	size        int    // its work then

	// The scheduler's lock guards the rest.
	tasks       []*task // in the order to run them
	rounds      []*Round
	pixels      *Pixels
	askedPixels bool
	remaining   int
	began       time.Time
	closed      bool
}

// Submit queues a job, whose pixels are nil unless it has pictures. It gets no more device time
// once ctx has ended.
func (s *Scheduler) Submit(ctx context.Context, spec Spec, pixels *Pixels, rounds []*Round) *Ticket {
	t := &Ticket{scheduler: s, spec: spec, ctx: ctx, pixels: pixels, done: make(chan *Round, len(rounds)), needsPixels: make(chan struct{}, 1)}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.submitted++
	t.number, t.arrived = s.submitted, s.policy.passes[spec.Priority]
	var leases []*cache.Lease
	for _, round := range rounds {
		for _, task := range t.open(round) {
			t.tasks, leases = append(t.tasks, task), append(leases, task.lease)
		}
	}
	t.size = cache.Work(leases)
	class := &s.classes[spec.Priority]
	class.tickets = append(class.tickets, t)
	if slices.ContainsFunc(leases, (*cache.Lease).AwaitsFetch) {
		s.lookAhead()
	}
	s.work.Signal()
	return t
}

// Size counts the tokens that the job's first rounds had left after the cache look-up.
func (t *Ticket) Size() int {
	return t.size
}

// Continue queues the round that follows a finished one, and lets go of that one's hold.
func (t *Ticket) Continue(finished, next *Round) {
	s := t.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.closed {
		return
	}
	t.tasks = append(t.open(next), t.tasks...)
	finished.releaseHold()
	s.work.Signal()
}

// Wait returns the next round to finish. After ErrNeedsPixels, call Supply and wait again.
func (t *Ticket) Wait() (*Round, error) {
	select {
	case round := <-t.done:
		return round, nil
	case <-t.needsPixels:
		return nil, ErrNeedsPixels
	case <-t.ctx.Done():
		return nil, t.ctx.Err()
	case <-t.scheduler.stopped:
		return nil, t.scheduler.Err()
	}
}

// Supply gives the job its pixels again.
func (t *Ticket) Supply(pixels *Pixels) {
	s := t.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	t.pixels, t.askedPixels = pixels, false
	t.dropSparePixels()
	s.work.Signal()
}

// Close ends the job, and returns when the device began on it: the zero time, if it never did.
func (t *Ticket) Close() (began time.Time) {
	s := t.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	t.release()
	class := &s.classes[t.spec.Priority]
	class.tickets = slices.DeleteFunc(class.tickets, func(other *Ticket) bool { return other == t })
	if t.spec.Priority == cache.Live {
		s.policy.liveSeen = s.now()
	}
	s.work.Signal()
	return t.began
}

func (t *Ticket) open(round *Round) []*task {
	s := t.scheduler
	t.rounds = append(t.rounds, round)
	round.left, round.Outputs = len(round.Inputs), make([][][]float32, len(round.Inputs))
	tasks := make([]*task, len(round.Inputs))
	for i := range round.Inputs {
		input := &round.Inputs[i]
		input.Adapter, input.Priority, input.Whole = t.spec.Adapter.Digest, t.spec.Priority, s.config.Capacity.BothWays
		input.WholeImages = s.config.PicturePass > 0
		if input.Masked = s.config.Capacity.BlockMask; !s.config.Capacity.Restarts {
			input.Grid = device.Grid{}
		}
		if input.Team = t.spec.Team; s.config.Isolate {
			input.Owner = t.number
		}
		tasks[i] = &task{ticket: t, round: round, index: i, lease: s.cache.Open(input)}
	}
	if round.Hold > 0 {
		prefix := round.Inputs[0]
		// A prompt's last token is never skipped, so one more stands in for what will follow.
		prefix.Tokens, prefix.Reads, prefix.Series = prefix.Tokens[:max(round.Hold, prefix.Grid.Restart)+1], nil, cache.Series{}
		round.hold = s.cache.Open(&prefix)
	}
	return tasks
}

// measure notes the job's remaining work. A prefix that its prompts are about to share counts for
// each of them.
func (t *Ticket) measure() {
	t.remaining = 0
	for _, task := range t.tasks {
		t.remaining += task.remaining()
	}
}

func (t *Ticket) begin() {
	if t.began.IsZero() {
		t.began = time.Now()
	}
}

// joins reports whether two jobs of one priority may share a pass.
func (t *Ticket) joins(other *Ticket) bool {
	own, others := t.spec.Adapter.Weights, other.spec.Adapter.Weights
	fit := own == others || slotsFor(own)+slotsFor(others) <= t.scheduler.slots.count
	return t == other || fit && !t.spec.Alone && !other.spec.Alone
}

// needsTower returns a task whose features are missing, or nil.
func (t *Ticket) needsTower() *task {
	for _, task := range t.tasks {
		if task.lease.NeedsTower() {
			return task
		}
	}
	return nil
}

// images picks some of the job's pictures. If their pixels are gone, it asks for them and returns none.
func (t *Ticket) images(numbers []int) (images []device.Image) {
	if t.pixels == nil {
		if len(numbers) > 0 && !t.askedPixels {
			t.askedPixels = true
			t.needsPixels <- struct{}{}
		}
		return nil
	}
	for _, i := range numbers {
		images = append(images, t.pixels.Images[i])
	}
	return images
}

func (t *Ticket) dropSparePixels() {
	if t.pixels != nil && t.needsTower() == nil {
		t.pixels.Release()
		t.pixels = nil
	}
}

// release frees all but the prompts in the running batch, which the scheduler frees afterwards.
func (t *Ticket) release() {
	t.closed = true
	for _, task := range t.tasks {
		if !task.running {
			task.release()
		}
	}
	for _, round := range t.rounds {
		round.releaseHold()
	}
	t.tasks, t.rounds = nil, nil
	t.dropSparePixels()
}
