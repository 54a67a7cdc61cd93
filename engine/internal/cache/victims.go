package cache

import (
	"cmp"
	"time"
)

// Which snapshots go first.
//
// From the device's budget, and likewise from host memory:
//
//  1. Live ones that are spent: superseded by a later fork or adapter, or unused for ten minutes.
//  2. Bulk ones that no prompt wants: the superseded, then the least recently used.
//  3. For a live prompt only: bulk ones that prompts want, then live ones that none wants.
//
// So bulk never evicts what a live episode will come back to, and a cache that is too small keeps
// serving some episodes rather than none.
//
// When a prompt needs memory to run, the order is the same, with two additions:
//
//  4. After the spent ones go those that are in host memory too, unless they are about to be used.
//  5. The first prompt of a batch may go further, so that something always runs: to those that
//     other prompts of its priority want, the newest prompt's first, and then to live ones outside
//     the budget.

const spentAfter = 10 * time.Minute

// rank says how far a prompt may go to find memory.
type rank int

const (
	ahead     rank = iota // it is for a later pass
	sparing               // its batch has others, and states are few: see few_states.go
	following             // its batch has others
	leading               // it is the first of its batch
)

func (c *Cache) spent(s *snapshot) bool {
	return s != nil && (s.superseded || s.wanted == 0 && c.now.Sub(s.idleSince) > spentAfter)
}

// victim follows rules 1 to 3 in one place. Of the snapshots that prompts want, it considers only
// the eligible.
func (c *Cache) victim(priority Priority, idle queue, eligible func(*snapshot) bool) *snapshot {
	live, bulk := &c.shelves[Live], &c.shelves[Bulk]
	idleLive, idleBulk := live.front(idle), bulk.front(idle)
	switch {
	case c.spent(idleLive):
		return idleLive
	case idleBulk != nil || priority == Bulk:
		return idleBulk
	}
	return cmp.Or(bulk.lastWanted(eligible), idleLive)
}

// keptVictim is the snapshot that gives way to another in the budget, or nil.
func (c *Cache) keptVictim(priority Priority) *snapshot {
	return c.victim(priority, idleKept, func(s *snapshot) bool { return s.kept })
}

// storedVictim is the snapshot that gives way to another in host memory, or nil.
func (c *Cache) storedVictim(priority Priority) *snapshot {
	return c.victim(priority, idleStored, func(s *snapshot) bool { return s.stored != nil && !s.copying })
}

// workingVictim is the snapshot that gives up its memory on the device to the lease, or nil.
func (l *Lease) workingVictim(rank rank) *snapshot {
	c, priority := l.cache, l.input.Priority
	live, bulk := &c.shelves[Live], &c.shelves[Bulk]
	if s := live.front(idleKept); c.spent(s) {
		return s
	}
	eligible := func(s *snapshot) bool {
		return s != l.base && s.onDevice() && !s.copying && (rank != ahead || s.due == 0)
	}
	spare := func(s *snapshot) bool { return eligible(s) && s.stored != nil && s.due == 0 }
	s := cmp.Or(bulk.first(unkept, spare), live.first(unkept, spare))
	if s == nil && priority == Live {
		s = bulk.first(unkept, func(s *snapshot) bool { return eligible(s) && s.leaving })
	}
	if s == nil {
		s = c.victim(priority, idleKept, eligible)
	}
	if rank == sparing && s != nil && s.priority() == priority && s.stored == nil && !c.spent(s) {
		return nil
	}
	if s != nil || rank != leading {
		return s
	}
	if priority == Live {
		return cmp.Or(live.lastWanted(eligible), live.first(unkept, eligible))
	}
	return cmp.Or(bulk.lastWanted(eligible), bulk.first(unkept, eligible),
		live.lastWanted(func(s *snapshot) bool { return eligible(s) && !s.kept && !s.leaving }))
}
