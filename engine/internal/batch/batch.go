// Package batch decides what the device computes next. Whenever the device is free it fills a
// token budget from the prompts that are ready; there is no timer.
//
// A job has a Ticket. Its prompts come in Rounds, and each is a task until it is finished. For each
// pass the policy orders the tickets into offers, and the packer takes a sequence from as many of
// their tasks as fit.
//
// The loop is in scheduler.go. The rules are apart from it: policy.go has the order of jobs, teams.go
// that of teams, starvation.go who waits for memory, slots.go the adapters, whole.go the prompts that cannot be
// cut, and errands.go the cache's copies.
package batch

import (
	"errors"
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
	// Stateless says that the model has no recurrent state, so that a prompt can resume after any page.
	Stateless bool
	// PicturePass is 0 unless a picture's tokens see each other, so that no pass may end inside one. It is then
	// the most tokens that the device takes in a pass: at least Capacity.Tokens, and a block more than a picture has.
	PicturePass int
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
