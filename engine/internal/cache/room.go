package cache

// headroom is what a prompt must leave of a pool, when it takes some entries for longer than a pass.
// It leaves as many again, so that much smaller prompts do not wait for its end, and a bulk prompt
// leaves more for live ones. That is never above spare, so the largest prompt can still start.
func headroom(priority Priority, taken, spare int) int {
	if priority == Bulk {
		return min(taken, spare/2) + spare/2
	}
	return min(taken, spare/2)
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

// findPages frees enough pages for the rest of the prompt.
func (l *Lease) findPages(split, first bool) bool {
	c := l.cache
	needed, left := blocks(len(l.input.Tokens))-l.base.depth(), 0
	if split {
		left = headroom(l.input.Priority, needed, c.spare.Pages)
	}
	if len(c.pages.free) >= needed+left {
		return true
	}
	return l.stayingPages()+needed+left <= c.pages.size() &&
		l.makeRoom(first, func() bool { return len(c.pages.free) >= needed })
}

// stayingPages counts the pages that the lease could not free by any eviction.
func (l *Lease) stayingPages() int {
	live, bulk := &l.cache.shelves[Live], &l.cache.shelves[Bulk]
	staying := live.pinned.held + bulk.pinned.held
	if l.input.Priority == Bulk {
		staying += live.keptPages.held
	}
	for i := range l.base.depth() {
		if l.shelf.pinned.holders[l.base.pages[i]] == 0 {
			staying++
		}
	}
	return staying
}

// findStates frees a state for the end of a chunk, and for each snapshot that others wait for.
func (l *Lease) findStates(from, to int, first bool) bool {
	c := l.cache
	carried := 0
	if to < len(l.input.Tokens) {
		carried = 1
	}
	needed := carried
	for depth := from/blockTokens + 1; depth <= min((to-1)/blockTokens, len(l.path)); depth++ {
		if l.awaited(depth) {
			needed++
		}
	}
	return l.makeRoom(false, func() bool { return len(c.states.free) >= needed }) ||
		first && l.makeRoom(true, func() bool { return len(c.states.free) >= carried })
}

// makeRoom evicts until enough reports true, or nothing more may be evicted.
func (l *Lease) makeRoom(first bool, enough func() bool) bool {
	for !enough() {
		victim := l.cache.victim(l.input.Priority, first, func(s *snapshot) bool { return s != l.base })
		if victim == nil {
			return false
		}
		l.cache.evict(victim)
	}
	return true
}
