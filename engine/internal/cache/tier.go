package cache

// What goes to host memory, and what comes back.
//
//  1. A snapshot is stored when the device's budget has no room for it, or will soon have none.
//     Spent ones are not, nor those that are quicker to compute than to fetch.
//  2. A waiting prompt takes the deepest snapshot in either place, unless one on the device is so
//     nearly as deep that computing the difference is quicker than a fetch.
//  3. Its snapshot is fetched while the pass before its own runs. Until then it is passed over.
//  4. A stored snapshot may stay on the device outside the budget, until its memory is needed.
//  5. Host memory is taken a little ahead of need, and only while no spent snapshot could give way.
//     Then snapshots go from it in the order in which they go from the budget.
//
// Each priority has its own copies under way, one in each direction, so live never queues behind bulk.
//
// An example: 64 agents fill in forms, and the device has no budget at all. During one pass, the
// forks that the last pass saved go to host memory. As each arrives, its state on the device takes
// the snapshot of a prompt in the next pass. So the device holds three passes' states, not 64 agents'.

const (
	// storeAhead counts the snapshots, next to go from the budget, that are stored beforehand.
	storeAhead = 16
	// maxFetches bounds a lease's fetches, which are in vain when others evict what they bring.
	// After those it computes, so leases cannot take turns at that for ever.
	maxFetches = 3
)

// worthFetching reports whether to fetch a snapshot that saves computing these blocks.
func (c *Cache) worthFetching(blocks int) bool {
	cost := float64(c.host.StatePages+blocks) * c.speeds.tokensPerHostPage(c.host.PageBytes)
	return blocks > 0 && (c.host.FreeCopies || float64(blocks*blockTokens) > cost)
}

// couldStore reports whether host memory has a use for a snapshot this deep.
func (c *Cache) couldStore(depth int) bool {
	return c.host.StatePages+depth <= c.host.Pages && c.worthFetching(depth)
}

func (c *Cache) worthStoring(s *snapshot) bool {
	return s.stored == nil && !c.spent(s) && c.couldStore(s.depth())
}

// nextToStore is a snapshot that holds working memory until it is stored, or else one of the next
// to go from a budget that is nearly full.
func (c *Cache) nextToStore(shelf *shelf) *snapshot {
	if s := shelf.first(unkept, func(s *snapshot) bool { return s.leaving }); s != nil {
		return s
	}
	size := c.host.StatePages
	if kept := c.kept(); c.stateless {
		size = kept.Pages / max(kept.States, 1)
	}
	if c.budgetLeft() > storeAhead*size {
		return nil
	}
	seen := 0
	needsStoring := func(s *snapshot) bool { return s.kept && !s.tried && c.worthStoring(s) }
	s := shelf.first(idleKept, func(s *snapshot) bool {
		seen++
		return seen > storeAhead || needsStoring(s)
	})
	if s == nil || seen > storeAhead {
		return nil
	}
	return s
}

// best is the snapshot that the lease should resume from, or nil.
func (l *Lease) best() *snapshot {
	near := l.deepest((*snapshot).onDevice)
	if far := l.deepest(anySnapshot); l.fetches < maxFetches && l.cache.worthFetching(far.depth()-near.depth()) {
		return far
	}
	return near
}

// mayFetchAhead keeps the states that are fetched ahead to a third of those outside the budget: the
// running pass needs as many to resume from, and as many again to save.
func (c *Cache) mayFetchAhead(shelf *shelf) bool {
	fetched := 0
	for e := shelf.queues[unkept].Front(); e != nil; e = e.Next() {
		if e.Value.(*snapshot).due > 0 {
			fetched++
		}
	}
	return 3*fetched < c.states.size()-c.kept().States
}

func (c *Cache) shouldGrow() bool {
	spent := func(priority Priority) bool { return c.spent(c.shelves[priority].front(idleStored)) }
	return c.hostPages.size() < c.host.Pages && c.budgetLeft()+len(c.hostPages.free) < c.host.Lead && !spent(Live) && !spent(Bulk)
}
