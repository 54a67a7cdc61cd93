// Package batch decides what the device computes next. Whenever the device is free it fills a
// token budget from the prompts that are ready; there is no timer. The rules are in policy.go, and
// those for adapters in slots.go.
package batch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/cache"
)

// The reasons why a scheduler stops.
var (
	ErrClosed       = errors.New("the engine is closed")
	ErrDeviceFailed = errors.New("the device failed")
)

// Runner is a device with a model on it. An error is fatal.
type Runner interface {
	device.HostTier
	Place(adapter device.Adapter, slots []device.Slot) error
	Run(batch *device.Batch) ([][]float32, error)
	RunTower(batch *device.ImageBatch) error
}

// Config sizes a scheduler.
type Config struct {
	Capacity   device.Capacity
	Pools      device.Pools
	Budget     cache.Budget
	Spare      cache.Spare
	Host       cache.Host
	Layers     int // of the language model
	TowerSteps int
	// Isolate keeps jobs from sharing a prefix with each other.
	Isolate bool
	// Observe, if set, is called after each pass, while the device waits.
	Observe func(Pass)
}

// Pass describes one call to the device.
type Pass struct {
	Tokens, Sequences int // of a language pass; one of some layers counts their share of its tokens
	Images            int // of a pass of the vision tower
	Duration          time.Duration
}

// Stats is a scheduler's load and running totals.
type Stats struct {
	Jobs                [cache.Priorities]int
	Tokens              [cache.Priorities]int64 // computed
	Passes, TowerPasses int64
	Images              int64 // encoded
	Placements          int64 // of adapters in slots
	Busy                time.Duration
	Cache               cache.Stats
}

// Scheduler runs the prompts of many jobs on one device. It is safe for concurrent use.
type Scheduler struct {
	config  Config
	runner  Runner
	now     func() time.Time
	spawn   func(errand func())
	stopped chan struct{}
	// passBegan is nil while the device is idle.
	passBegan atomic.Pointer[time.Time]

	mu        sync.Mutex
	work      sync.Cond // a prompt has come, memory is free, or err is set
	err       error
	cache     *cache.Cache
	classes   [cache.Priorities]class
	submitted uint64
	stats     Stats
	packer    packer
	policy    policy
	slots     *slots

	errands     int // of the cache, under way
	errandEnded sync.Cond
}

// class is the work of one priority. Its language passes and those of its tower take turns.
type class struct {
	tickets    []*Ticket // oldest first
	tower      tower
	towersTurn bool
}

// Start returns a running scheduler.
func Start(runner Runner, config Config) *Scheduler {
	s := newScheduler(runner, config)
	go s.loop()
	return s
}

func newScheduler(runner Runner, config Config) *Scheduler {
	s := &Scheduler{config: config, runner: runner, now: time.Now, stopped: make(chan struct{}), slots: newSlots(config.Capacity.Slots)}
	s.work.L, s.errandEnded.L = &s.mu, &s.mu
	s.spawn = func(errand func()) { go errand() }
	s.cache = cache.New(config.Pools, config.Budget, config.Spare, config.Host)
	s.packer = newPacker(s.cache, config)
	s.policy = policy{batchTokens: config.Capacity.Tokens, uncut: config.Capacity.BothWays}
	for priority := range cache.Priorities {
		s.classes[priority].tower = newTower(priority, config.Capacity, config.TowerSteps)
	}
	return s
}

// Stop waits for the running pass, and leaves the remaining jobs unanswered.
func (s *Scheduler) Stop() {
	s.mu.Lock()
	s.stop(ErrClosed)
	s.mu.Unlock()
	<-s.stopped
}

// Err is nil until the scheduler stops.
func (s *Scheduler) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// PassAge is how long the device has been on its current pass, and 0 when it is idle.
func (s *Scheduler) PassAge() time.Duration {
	if began := s.passBegan.Load(); began != nil {
		return time.Since(*began)
	}
	return 0
}

// Stats returns the current figures.
func (s *Scheduler) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := s.stats
	stats.Cache = s.cache.Stats()
	for priority := range s.classes {
		stats.Jobs[priority] = len(s.classes[priority].tickets)
	}
	return stats
}

// Retire tells the cache which adapters are still served, by their digests.
func (s *Scheduler) Retire(served func(digest [32]byte) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cache.Retire(served)
	s.work.Signal()
}

// Inspect lets a test look at the cache while nothing else does.
func (s *Scheduler) Inspect(look func(*cache.Cache)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	look(s.cache)
}

func (s *Scheduler) stop(reason error) {
	if s.err == nil {
		s.err = reason
	}
	s.work.Signal()
}

// loop holds the lock except while the device runs, which is when callers add their prompts.
func (s *Scheduler) loop() {
	defer close(s.stopped)
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.err == nil {
		if !s.step() {
			s.lookAhead()
			s.work.Wait()
		}
	}
	s.awaitErrands()
}

// step runs one pass, and reports whether there was any to run.
func (s *Scheduler) step() bool {
	now := s.now()
	s.sweep(now)
	s.startErrands() // which may give up on a snapshot, and so free its memory
	serve := func(priority cache.Priority) bool { return s.serve(priority, now) }
	if slices.ContainsFunc(s.policy.turns(), serve) {
		return true
	}
	// No prompt is part-way, so it is not their memory that a starved job lacks.
	starved := s.packer.starved != [cache.Priorities]*Ticket{}
	clear(s.packer.starved[:])
	return starved && slices.ContainsFunc(s.policy.turns(), serve)
}

// sweep frees what ended jobs hold, and the pixels that have been encoded.
func (s *Scheduler) sweep(now time.Time) {
	for priority := range s.classes {
		class := &s.classes[priority]
		class.tickets = slices.DeleteFunc(class.tickets, func(t *Ticket) bool {
			if t.ctx.Err() != nil {
				t.release()
			}
			t.dropSparePixels()
			return t.closed
		})
		class.tower.dropUnwanted()
	}
	if len(s.classes[cache.Live].tickets) > 0 {
		s.policy.liveSeen = now
	}
}

// serve runs a pass for one priority, if it has any work that can run.
func (s *Scheduler) serve(priority cache.Priority, now time.Time) bool {
	if priority == cache.Bulk && !s.policy.bulkIsOwed() && s.cache.Copying(cache.Live) {
		return false // a copy ends much sooner than a pass would
	}
	class := &s.classes[priority]
	offers, tokens := s.offers(priority, now)
	if class.towersTurn && s.runTower(priority, offers, tokens) {
		class.towersTurn = false
		return true
	}
	s.cache.BeginPass(now)
	if s.packer.pack(offers, s.slots.newSet(priority, now), tokens, s.policy.bulkIsOwed()) {
		s.runLanguage(priority)
		class.towersTurn = true
		return true
	}
	class.towersTurn = false
	return s.runTower(priority, offers, tokens)
}

// offers orders a priority's jobs for its next pass, which has at most these tokens.
func (s *Scheduler) offers(priority cache.Priority, now time.Time) (_ []offer, tokens int) {
	var ready []*Ticket
	for _, t := range s.classes[priority].tickets {
		if t.measure(); len(t.tasks) > 0 {
			ready = append(ready, t)
		}
	}
	tokens = s.policy.passTokens(priority, now)
	return s.policy.offers(priority, ready, tokens), tokens
}

func (s *Scheduler) runLanguage(priority cache.Priority) {
	batch, members := &s.packer.batch, s.packer.members
	var outputs [][]float32
	pass := Pass{Tokens: s.packer.tokens, Sequences: len(members)}
	s.policy.passes[priority]++
	s.charge(priority, pass.Tokens)
	ok := s.call(pass, s.packer.adapters, func() (err error) {
		outputs, err = s.runner.Run(batch)
		return err
	})
	if !ok {
		return
	}
	s.stats.Passes++
	s.stats.Tokens[priority] += int64(pass.Tokens)
	for i, member := range members {
		member.running = false
		member.lease.Commit()
		if sequence := &batch.Sequences[i]; member.track == nil || member.track.atEnd() {
			member.collect(sequence, outputs[:len(sequence.Reads)])
			outputs = outputs[len(sequence.Reads):]
		}
		if member.ticket.closed {
			member.release()
		}
	}
	s.packer.clear()
}

// runTower reports whether the tower had work.
func (s *Scheduler) runTower(priority cache.Priority, offers []offer, tokens int) bool {
	if s.config.TowerSteps == 0 {
		return false
	}
	adapters := s.slots.newSet(priority, s.now())
	track := s.classes[priority].tower.next(offers, adapters, tokens)
	if track == nil {
		return false
	}
	s.charge(priority, track.tokens())
	if s.call(Pass{Images: len(track.batch.Images)}, adapters, func() error { return s.runner.RunTower(&track.batch) }) {
		s.stats.TowerPasses++
		s.stats.Images += int64(track.settle())
	}
	return true
}

func (s *Scheduler) charge(priority cache.Priority, tokens int) {
	other := cache.Live + cache.Bulk - priority
	s.policy.charge(priority, tokens, len(s.classes[other].tickets) > 0)
}

// call places the adapters and runs the device, without the lock, and reports whether it succeeded.
func (s *Scheduler) call(pass Pass, adapters *adapterSet, run func() error) bool {
	arrivals := adapters.settle()
	s.stats.Placements += int64(len(arrivals))
	s.lookAhead()
	s.mu.Unlock()
	began := s.now()
	s.passBegan.Store(&began)
	var err error
	for _, r := range arrivals {
		err = cmp.Or(err, s.runner.Place(r.adapter, r.slots))
	}
	if err == nil {
		err = run()
	}
	s.passBegan.Store(nil)
	pass.Duration = s.now().Sub(began)
	if err == nil && s.config.Observe != nil {
		s.config.Observe(pass)
	}
	s.mu.Lock()
	s.stats.Busy += pass.Duration
	s.cache.TimePass(pass.Tokens, pass.Duration)
	if err != nil {
		s.stop(fmt.Errorf("%w: %w", ErrDeviceFailed, err))
	}
	return err == nil
}
