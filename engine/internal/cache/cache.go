// Package cache decides what the device's pages, states and feature rows hold, and so which
// tokens of a prompt need no computing. It has no device code, and takes no locks.
//
// Its rules:
//
//   - A prompt resumes only from a snapshot: a state, with the pages of every block before it.
//   - A page or state is written once, by the prompt that took it from the pool. It is then
//     shared by count, so dropping a snapshot never harms a prompt that has started.
//   - A snapshot lives while a waiting prompt wants it, or while it is kept within the budget.
//   - A prompt takes all its pages when it starts, and those that are part-way leave a state
//     spare. So each of them can finish, and once they have, any other prompt can start.
package cache

import (
	"container/list"
	"fmt"

	"github.com/s1q/s1q/engine/device"
)

const blockTokens = device.BlockTokens

// Budget is the part of the pools that may hold snapshots for later jobs.
type Budget struct {
	Pages, States int
}

// Cache hands out the pools' entries.
type Cache struct {
	budget Budget
	pages  pool[device.Page]
	states pool[device.State]
	rows   pool[device.FeatureRow]

	nodes    map[block]*node
	images   map[imageKey]*features
	episodes history

	waiting list.List // of *Lease: those not started, oldest first
	partWay int       // leases that hold a state between two passes
	pinned  tally[device.Page]

	idle       list.List // of *snapshot: kept ones that no lease wants, in order of eviction
	keptPages  tally[device.Page]
	keptStates int
	evictions  int64

	pass uint64
}

// New returns an empty cache. Beyond the budget, the pools must have two states, the pages of
// the longest prompt and the rows of the largest image, and TailRows for each state.
func New(pools device.Pools, budget Budget) *Cache {
	return &Cache{
		budget:    budget,
		pages:     newPool[device.Page](pools.Pages),
		states:    newPool[device.State](pools.States),
		rows:      newPool[device.FeatureRow](pools.FeatureRows),
		nodes:     map[block]*node{},
		images:    map[imageKey]*features{},
		episodes:  newHistory(),
		pinned:    newTally[device.Page](pools.Pages),
		keptPages: newTally[device.Page](pools.Pages),
	}
}

// BeginPass starts the planning of a batch.
func (c *Cache) BeginPass() {
	c.pass++
}

// Stats counts what is kept for later jobs.
type Stats struct {
	Pages, Snapshots int
	Evictions        int64
}

// Stats returns the current counts.
func (c *Cache) Stats() Stats {
	return Stats{Pages: c.keptPages.held, Snapshots: c.keptStates, Evictions: c.evictions}
}

// Free lists the pages and states that hold nothing, until the next change to the cache.
func (c *Cache) Free() ([]device.Page, []device.State) {
	return c.pages.free, c.states.free
}

// Audit empties a cache that has no leases, and reports whatever is then unaccounted for.
func (c *Cache) Audit() error {
	if c.keptPages.held > c.budget.Pages || c.keptStates > c.budget.States {
		return fmt.Errorf("%d pages and %d states are kept, on a budget of %+v", c.keptPages.held, c.keptStates, c.budget)
	}
	if c.pages.held != c.keptPages.held || c.states.held != c.keptStates {
		return fmt.Errorf("%d pages and %d states are in use, but %d and %d are kept",
			c.pages.held, c.states.held, c.keptPages.held, c.keptStates)
	}
	for c.idle.Len() > 0 {
		c.evictIdle()
	}
	for name, count := range map[string]int{
		"pages": c.pages.taken(), "states": c.states.taken(), "feature rows": c.rows.taken(),
		"pinned pages": c.pinned.held, "kept pages": c.keptPages.held, "kept states": c.keptStates,
		"blocks": len(c.nodes), "images": len(c.images), "leases": c.waiting.Len() + c.partWay,
	} {
		if count != 0 {
			return fmt.Errorf("%d %s are left in an empty cache", count, name)
		}
	}
	return nil
}
