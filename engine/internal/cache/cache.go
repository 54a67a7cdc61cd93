package cache

import (
	"container/list"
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
	// FewStates says that a batch could use more states than there are: see few_states.go.
	FewStates bool
}

// Cache hands out the pools' entries.
type Cache struct {
	stateless bool // see stateless.go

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
	hurried uint64    // the last pass that called hurryFetch
	now     time.Time // when the pass began
}

// shelf is what one priority has in the cache.
type shelf struct {
	waiting list.List              // of *Lease: those not started, oldest first
	partWay int                    // leases that hold a state between two passes
	busy    refCounts[device.Page] // held by started leases and by copies, which no eviction frees
	due     []*Lease               // those that the next pass is likely to have, in order

	queues       [queues]list.List // of *snapshot
	keptPages    refCounts[device.Page]
	keptStates   int
	storedStates int

	// The copies under way.
	storing  bool
	fetching int
}

// New returns an empty cache. Beyond the budget and the spare, the pools must have two states, the
// pages and the feature rows of the largest prompt, and TailRows for each state.
func New(pools device.Pools, budget Budget, spare Spare, host Host, stateless bool) *Cache {
	c := &Cache{
		budget:    budget,
		stateless: stateless,
		spare:     spare,
		host:      host,
		pages:     newPool[device.Page](pools.Pages),
		states:    newPool[device.State](pools.States),
		rows:      newPool[device.FeatureRow](pools.FeatureRows),
		nodes:     map[block]*node{},
		images:    map[imageKey]*features{},
		episodes:  newHistory(),
	}
	for i := range c.shelves {
		c.shelves[i].busy = newRefCounts[device.Page](pools.Pages)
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
