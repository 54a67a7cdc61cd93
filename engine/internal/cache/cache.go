// Package cache decides what the device's pages, states and feature rows hold, and so which
// tokens of a prompt need no computing. It has no device code, and takes no locks.
//
// Three files hold its choices: which snapshots are taken (keeping.go), which go first
// (victims.go), and which move to and from host memory (tier.go). The rest holds to these invariants:
//
//   - A prompt resumes only from a snapshot: a state, with the pages of every block before it.
//   - A page or state is written once, by the prompt that took it from the pool. It is then
//     shared by count, so dropping a snapshot never harms a prompt that has started.
//   - A snapshot lives while a waiting prompt wants it, or while it is kept within the budget
//     or stored in host memory.
//   - A copy between the two holds its memory in both until it ends, and waits for nothing.
//   - A prompt takes all its pages when it starts, and those that are part-way leave a state
//     spare. So each of them can finish, and once they have, any other prompt can start.
//   - Prompts of different priorities share nothing, so neither waits for the other's work.
package cache

import (
	"container/list"
	"fmt"
	"time"

	"github.com/s1q/s1q/engine/device"
)

const blockTokens = device.BlockTokens

// Priority says whether someone is waiting for a prompt's answer.
type Priority int

// The priorities, and their count.
const (
	Live Priority = iota
	Bulk
	Priorities
)

// Spare is what the pools have beyond the budget and the needs of the largest prompt.
type Spare struct {
	Pages, FeatureRows int
}

// Cache hands out the pools' entries.
type Cache struct {
	budget Budget
	spare  Spare
	pages  pool[device.Page]
	states pool[device.State]
	rows   pool[device.FeatureRow]

	nodes    map[block]*node
	images   map[imageKey]*features
	episodes history
	shelves  [Priorities]shelf

	host      Host
	hostPages pool[device.HostPage]
	errands   []Errand // started, and not yet handed out
	speeds    speeds
	growing   bool
	growAfter time.Time

	stats   Stats // its running totals
	pass    uint64
	hurried uint64    // the last pass whose first lease was in want of a fetch
	now     time.Time // when the pass began
}

// shelf is what one priority has in the cache.
type shelf struct {
	waiting list.List              // of *Lease: those not started, oldest first
	partWay int                    // leases that hold a state between two passes
	pinned  refCounts[device.Page] // by leases and by copies
	due     []*Lease

	queues       [queues]list.List // of *snapshot
	keptPages    refCounts[device.Page]
	keptStates   int
	storedStates int

	storing  bool
	fetching int
}

// New returns an empty cache. Beyond the budget and the spare, the pools must have two states, the
// pages and the feature rows of the largest prompt, and TailRows for each state.
func New(pools device.Pools, budget Budget, spare Spare, host Host) *Cache {
	c := &Cache{
		budget:   budget,
		spare:    spare,
		host:     host,
		pages:    newPool[device.Page](pools.Pages),
		states:   newPool[device.State](pools.States),
		rows:     newPool[device.FeatureRow](pools.FeatureRows),
		nodes:    map[block]*node{},
		images:   map[imageKey]*features{},
		episodes: newHistory(),
	}
	for i := range c.shelves {
		c.shelves[i].pinned = newRefCounts[device.Page](pools.Pages)
		c.shelves[i].keptPages = newRefCounts[device.Page](pools.Pages)
	}
	return c
}

// BeginPass starts the packing of a batch, whose leases all have one priority.
func (c *Cache) BeginPass(now time.Time) {
	c.pass, c.now = c.pass+1, now
}

// PartWay counts the leases of a priority that hold memory between two passes.
func (c *Cache) PartWay(priority Priority) int {
	return c.shelves[priority].partWay
}

// Stats counts what is kept for later jobs.
type Stats struct {
	Pages, Snapshots int // within the device's budget

	HostPages, HostSnapshots int

	Evictions       int64 // from the last place that had the snapshot
	Stores, Fetches int64
}

// Stats returns the current counts.
func (c *Cache) Stats() Stats {
	stats, kept := c.stats, c.kept()
	stats.Pages, stats.Snapshots = kept.Pages, kept.States
	stats.HostSnapshots = c.shelves[Live].storedStates + c.shelves[Bulk].storedStates
	stats.HostPages = c.hostPages.held
	return stats
}

// Free lists the entries that hold nothing, until the next change to the cache.
func (c *Cache) Free() ([]device.Page, []device.State, []device.HostPage) {
	return c.pages.free, c.states.free, c.hostPages.free
}

// Audit empties a cache that has no leases and no errands, and reports whatever is then unaccounted for.
func (c *Cache) Audit() error {
	for i := range c.shelves {
		for shelf := &c.shelves[i]; shelf.front(idleStored) != nil; {
			c.evict(shelf.front(idleStored), c.unstore)
		}
	}
	if used := (Budget{Pages: c.pages.held, States: c.states.held}); c.overBudget() || used != c.kept() {
		return fmt.Errorf("%+v are in use and %+v are kept, on a budget of %+v", used, c.kept(), c.budget)
	}
	pinned, leases := 0, 0
	for i := range c.shelves {
		shelf := &c.shelves[i]
		for shelf.front(idleKept) != nil {
			c.evict(shelf.front(idleKept), c.unload)
		}
		pinned, leases = pinned+shelf.pinned.held, leases+shelf.waiting.Len()+shelf.partWay
	}
	for name, count := range map[string]int{
		"pages": c.pages.taken(), "states": c.states.taken(), "feature rows": c.rows.taken(),
		"pinned pages": pinned, "kept pages": c.kept().Pages, "kept states": c.kept().States,
		"host pages": c.hostPages.taken(), "stored states": c.Stats().HostSnapshots,
		"host pages beyond the bound": max(c.hostPages.size()-c.host.Pages, 0),
		"blocks":                      len(c.nodes), "images": len(c.images), "leases": leases,
	} {
		if count != 0 {
			return fmt.Errorf("%d %s are left in an empty cache", count, name)
		}
	}
	return nil
}
