package batch

import "github.com/s1q/s1q/engine/internal/cache"

// Who waits for memory. A prompt that finds none is passed over, so a long one could wait for ever
// while shorter ones keep taking what comes free.
//
//  1. A job is starved if it came first in a pass and could not start a prompt. Each priority notes
//     its oldest, until that one starts a prompt or ends.
//  2. Meanwhile other jobs start no prompt that would hold memory past its first pass. Live jobs
//     yield to a starved bulk one only while bulk is owed a pass.
//  3. A bulk job that lacks what only live ones hold saves up bulk's turn until they let go of it.
//
// An example. Prompts of 20,000 tokens keep coming, and each holds 313 of 769 pages. One of 32,768
// needs 512, and is starved (1). No more of the others start (2), and once those under way have
// ended, it does. Prompts that fit in one pass are answered all along.

// starved has each priority's starved job, or nil.
type starved [cache.Priorities]*Ticket

func (s *starved) note(t *Ticket) {
	if oldest := &s[t.spec.Priority]; *oldest == nil || t.number < (*oldest).number {
		*oldest = t
	}
}

func (s *starved) relieve(t *Ticket) {
	if s[t.spec.Priority] == t {
		s[t.spec.Priority] = nil
	}
}

func (s *starved) dropEnded() {
	for _, t := range s {
		if t != nil && len(t.tasks) == 0 {
			s.relieve(t)
		}
	}
}

// forget reports whether any job was starved.
func (s *starved) forget() bool {
	before := *s
	*s = starved{}
	return before != *s
}

// yields applies rule 2.
func (s *starved) yields(t *Ticket, bulkIsOwed bool) bool {
	live, bulk := s[cache.Live], s[cache.Bulk]
	if t == live || t == bulk {
		return false
	}
	return live != nil || bulk != nil && (t.spec.Priority == cache.Bulk || bulkIsOwed)
}

// savesTurn applies rule 3.
func (s *starved) savesTurn(t *Ticket, c *cache.Cache) bool {
	return t == s[cache.Bulk] && c.PartWay(cache.Bulk) == 0 && c.PartWay(cache.Live) > 0
}
