// Package batch decides what the device computes next. Whenever the device is free it fills a
// token budget from the prompts that are ready; there is no timer.
package batch

import (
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
	Run(batch *device.Batch) ([]device.Logits, error)
	RunTower(batch *device.ImageBatch) error
}

// Config sizes a scheduler.
type Config struct {
	Capacity   device.Capacity
	Pools      device.Pools
	Budget     cache.Budget
	TowerSteps int
	// Isolate keeps jobs from sharing a prefix with each other.
	Isolate bool
	// Observe, if set, is called after each pass, while the device waits.
	Observe func(Pass)
}

// Pass describes one call to the device.
type Pass struct {
	Tokens, Sequences int // of a language pass
	Images            int // of a pass of the vision tower
	Duration          time.Duration
}

// Stats is a scheduler's load and running totals.
type Stats struct {
	Jobs                int
	Passes, TowerPasses int64
	Tokens, Images      int64 // computed
	Busy                time.Duration
	Cache               cache.Stats
}

// Scheduler runs the prompts of many jobs on one device. It is safe for concurrent use.
type Scheduler struct {
	config  Config
	runner  Runner
	stopped chan struct{}
	// passBegan is nil while the device is idle.
	passBegan atomic.Pointer[time.Time]

	mu       sync.Mutex
	work     sync.Cond // a prompt has come, memory is free, or err is set
	err      error
	cache    *cache.Cache
	jobs     []*Job // oldest first
	jobCount uint64
	stats    Stats
	packer   packer
	tower    tower
}

// Start returns a running scheduler.
func Start(runner Runner, config Config) *Scheduler {
	s := newScheduler(runner, config)
	go s.loop()
	return s
}

func newScheduler(runner Runner, config Config) *Scheduler {
	s := &Scheduler{config: config, runner: runner, stopped: make(chan struct{}), cache: cache.New(config.Pools, config.Budget)}
	s.work.L = &s.mu
	s.packer.capacity = config.Capacity
	s.tower = tower{capacity: config.Capacity, steps: config.TowerSteps}
	return s
}

// Stop waits for the running pass, and leaves the remaining jobs unanswered.
func (s *Scheduler) Stop() {
	s.mu.Lock()
	s.stop(ErrClosed)
	s.mu.Unlock()
	<-s.stopped
}

// Stopped is closed when the scheduler has stopped for good, for the reason that Err gives.
func (s *Scheduler) Stopped() <-chan struct{} {
	return s.stopped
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
	stats.Jobs, stats.Cache = len(s.jobs), s.cache.Stats()
	return stats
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
			s.work.Wait()
		}
	}
}

// step gives the tower and the language model a turn each, and reports whether either had work.
func (s *Scheduler) step() bool {
	s.dropExpired()
	s.cache.BeginPass()
	packed := s.packer.pack(s.jobs)
	if packed {
		s.runLanguage()
	}
	if s.err == nil && s.tower.next(s.packer.needTower) {
		s.runTower()
		return true
	}
	return packed
}

func (s *Scheduler) dropExpired() {
	s.jobs = slices.DeleteFunc(s.jobs, func(job *Job) bool {
		if job.ctx.Err() != nil {
			job.release()
		}
		return job.closed
	})
}

func (s *Scheduler) runLanguage() {
	batch, members := &s.packer.batch, s.packer.members
	var logits []device.Logits
	pass := Pass{Tokens: s.packer.tokens, Sequences: len(members)}
	ok := s.call(pass, func() (err error) {
		logits, err = s.runner.Run(batch)
		return err
	})
	if !ok {
		return
	}
	s.stats.Passes++
	s.stats.Tokens += int64(pass.Tokens)
	for i, member := range members {
		member.running = false
		member.lease.Commit()
		if batch.Sequences[i].Final {
			member.finish(logits[0])
			logits = logits[1:]
		}
		if member.job.closed {
			member.release()
		}
	}
	s.packer.clear()
}

func (s *Scheduler) runTower() {
	batch := &s.tower.batch
	if !s.call(Pass{Images: len(batch.Images)}, func() error { return s.runner.RunTower(batch) }) {
		return
	}
	s.stats.TowerPasses++
	s.stats.Images += int64(s.tower.settle())
}

// call runs the device without the lock, and reports whether it succeeded.
func (s *Scheduler) call(pass Pass, run func() error) bool {
	s.mu.Unlock()
	began := time.Now()
	s.passBegan.Store(&began)
	err := run()
	s.passBegan.Store(nil)
	pass.Duration = time.Since(began)
	if err == nil && s.config.Observe != nil {
		s.config.Observe(pass)
	}
	s.mu.Lock()
	s.stats.Busy += pass.Duration
	if err != nil {
		s.stop(fmt.Errorf("%w: %w", ErrDeviceFailed, err))
	}
	return err == nil
}
