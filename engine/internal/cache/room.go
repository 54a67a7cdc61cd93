package cache

import "github.com/s1q/s1q/engine/device"

// headroom is what a prompt must leave of a pool, when it takes some entries for longer than a pass.
// It leaves as many again, so that much smaller prompts do not wait for its end, and a bulk prompt
// leaves more for live ones. That is never above spare, so the largest prompt can still start.
func headroom(priority Priority, taken, spare int) int {
	if priority == Bulk {
		return min(taken, spare/2) + spare/2
	}
	return min(taken, spare/2)
}

// findRoom frees the memory that the lease needs to compute the tokens [from, to).
func (l *Lease) findRoom(from, to int, seat Seat) bool {
	split, rank := to < len(l.input.Tokens), following
	if seat.First {
		rank = leading
	}
	switch {
	case split && !l.partWay && !l.mayBeSplit():
		return false
	case l.baseIsAway():
		l.lacksRoom = seat.First && !l.hurryFetch(split)
		return false
	case !l.Started() && !l.findPages(l.base.devicePages(), l.grid.Blocks(len(l.input.Tokens)), split || l.pauses, rank):
		return false
	}
	return l.findStates(from, to, seat)
}

// mayBeSplit reports whether one more lease may hold a state between passes. Bulk cannot count on
// the budget's states, which live snapshots may hold, and has at most half of the others.
func (l *Lease) mayBeSplit() bool {
	c := l.cache
	if l.input.Priority == Bulk && l.shelf.partWay >= (c.states.size()-c.budget.States)/2 {
		return false
	}
	return c.PartWay(Live)+c.PartWay(Bulk)+2 <= c.states.size()
}

// findPages frees enough pages to make those that the lease shares up to a count.
func (l *Lease) findPages(shared []device.Page, count int, split bool, rank rank) bool {
	c := l.cache
	needed, left := count-len(shared), 0
	if split {
		left = headroom(l.input.Priority, needed, c.spare.Pages)
	}
	if len(c.pages.free) >= needed+left {
		return true
	}
	return l.stayingPages(shared)+needed+left <= c.pages.size() &&
		l.makeRoom(rank, func() bool { return len(c.pages.free) >= needed })
}

// stayingPages counts the pages that the lease could not free by any eviction.
func (l *Lease) stayingPages(shared []device.Page) int {
	live, bulk := &l.cache.shelves[Live], &l.cache.shelves[Bulk]
	staying := live.busy.held + bulk.busy.held
	if l.input.Priority == Bulk {
		staying += live.keptPages.held
	}
	for _, page := range shared {
		if l.shelf.busy.holders[page] == 0 {
			staying++
		}
	}
	return staying
}

// findStates frees a state for the end of a chunk, and for each snapshot that others wait for or
// that host memory would take.
func (l *Lease) findStates(from, to int, seat Seat) bool {
	c := l.cache
	carried := 0
	if to < len(l.input.Tokens) {
		carried = 1
	}
	needed, repeated := carried, 0
	for depth := l.grid.Block(from) + 1; depth <= min(l.grid.Block(to-1), len(l.path)); depth++ {
		if l.awaited(depth) || c.couldStore(depth) && l.worthSaving(depth) {
			needed++
		}
		if l.awaited(depth) {
			repeated += l.parting(depth) * (l.grid.Start(depth) - from)
		}
	}
	free := func(count int) func() bool { return func() bool { return len(c.states.free) >= count } }
	switch {
	case l.makeRoom(l.stateRank(seat), free(needed)):
		return true
	case seat.First:
		return l.makeRoom(leading, free(carried))
	}
	return c.spare.FewStates && repeated <= seat.Short && free(carried)()
}

// makeRoom evicts from the device until enough reports true, or nothing more may be evicted.
func (l *Lease) makeRoom(rank rank, enough func() bool) bool {
	for !enough() {
		victim := l.workingVictim(rank)
		if victim == nil {
			return false
		}
		l.cache.evict(victim, l.cache.unload)
	}
	return true
}

// makeHostRoom evicts from host memory until so many pages are free, or nothing more may be evicted.
func (c *Cache) makeHostRoom(priority Priority, pages int) bool {
	if pages > c.hostPages.size() {
		return false
	}
	for len(c.hostPages.free) < pages {
		victim := c.storedVictim(priority)
		if victim == nil {
			return false
		}
		c.evict(victim, c.unstore)
	}
	return true
}
