package batch

import (
	"fmt"

	"github.com/s1q/s1q/engine/internal/cache"
)

// The cache's errands are its copies to and from host memory, and taking more of that memory. Each
// runs on a goroutine of its own, beside passes.
//
//  1. As a pass begins, the cache learns which prompts the next is likely to have, and fetches their
//     snapshots. It does so for bulk only when bulk is likely to have that pass.
//  2. Bulk starts no pass while a live prompt waits and one of live's copies is under way, unless
//     bulk is owed one. A copy ends much sooner than the pass would.

// waitsForLiveCopy applies rule 2.
func (s *Scheduler) waitsForLiveCopy(priority cache.Priority) bool {
	return priority == cache.Bulk && !s.policy.bulkIsOwed() && s.cache.Copying(cache.Live)
}

// lookAhead applies rule 1.
func (s *Scheduler) lookAhead() {
	if s.config.Host.Pages == 0 {
		return
	}
	for priority := range cache.Priorities {
		var leases []*cache.Lease
		if priority == cache.Live || len(s.classes[cache.Live].tickets) == 0 || s.policy.bulkIsOwed() {
			offers, _ := s.offers(priority, s.now())
			leases = upcoming(offers)
		}
		s.cache.Expect(priority, leases)
	}
	s.startErrands()
}

// upcoming lists the prompts that would fill a pass after the running one.
func upcoming(offers []offer) (leases []*cache.Lease) {
	tokens, listed := 0, map[*task]bool{}
	for _, o := range offers {
		for _, t := range o.tasks {
			if tokens < o.limit && !listed[t] {
				listed[t] = true
				tokens, leases = min(tokens+t.lease.Unplanned(), o.limit), append(leases, t.lease)
			}
		}
	}
	return leases
}

func (s *Scheduler) startErrands() {
	if s.err != nil {
		return
	}
	for _, errand := range s.cache.Errands(s.now()) {
		s.errands++
		s.spawn(func() {
			began := s.now()
			err := errand.Run(s.runner)
			took := s.now().Sub(began)
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.errands--; err != nil {
				s.stop(fmt.Errorf("%w: %w", ErrDeviceFailed, err))
			} else {
				errand.Finish(took)
				s.startErrands()
			}
			s.work.Signal()
			s.errandEnded.Broadcast()
		})
	}
}

func (s *Scheduler) awaitErrands() {
	for s.errands > 0 {
		s.errandEnded.Wait()
	}
}

// Audit waits for the cache's errands, and then has it check itself. It is for tests.
func (s *Scheduler) Audit() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.startErrands()
	s.awaitErrands()
	return s.cache.Audit()
}
