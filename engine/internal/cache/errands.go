package cache

import (
	"time"

	"github.com/s1q/s1q/engine/device"
)

const (
	// growthPages are taken at a time. A pass that starts meanwhile may have to wait for the driver.
	growthPages = 32
	// growthPause follows a refusal of more host memory.
	growthPause = 10 * time.Second
)

// Host sizes the tier in host memory, in host pages. With no Pages there is none.
type Host struct {
	Pages      int // at most
	Lead       int // the free room that the two tiers keep between them, while this one can grow
	StatePages int // that a state takes
	PageBytes  int64
	// FreeCopies counts copies as taking no time, so that a test fetches whatever the device's speed.
	FreeCopies bool
}

// Errand is work for the device that runs beside passes. It holds the memory that it uses, so the
// cache may change in any way before it finishes.
type Errand struct {
	// Run needs no lock. Its error is fatal to the device.
	Run func(device.HostTier) error
	// Finish follows a Run that succeeded, and is told how long that took.
	Finish func(time.Duration)
}

// Errands starts those that can start now. Call it after any change to the cache.
func (c *Cache) Errands(now time.Time) []Errand {
	if c.host.Pages == 0 {
		return nil
	}
	c.now = now
	for i := range c.shelves {
		c.storeNext(&c.shelves[i])
		c.fetchNext(&c.shelves[i])
	}
	if !c.growing && !now.Before(c.growAfter) && c.shouldGrow() {
		c.grow()
	}
	started := c.errands
	c.errands = nil
	return started
}

func (c *Cache) storeNext(shelf *shelf) {
	for !shelf.storing {
		s := c.nextToStore(shelf)
		if s == nil {
			return
		}
		c.store(s)
	}
}

// fetchNext passes over a lease that finds no room, so that a short prompt does not wait for a long one.
func (c *Cache) fetchNext(shelf *shelf) {
	for _, l := range shelf.due {
		if shelf.fetching == 0 && l.due && l.needsFetch() && c.mayFetchAhead(shelf) {
			l.fetch(l.base.depth(), l.input.Priority == Bulk, ahead) // bulk leaves live its headroom
		}
	}
}

// Expect names the leases of a priority that its next pass is likely to have, in order.
func (c *Cache) Expect(priority Priority, leases []*Lease) {
	shelf := &c.shelves[priority]
	for _, l := range shelf.due {
		l.setDue(false)
	}
	shelf.due = leases
	for _, l := range leases {
		l.setDue(!l.Started())
	}
}

// Copying reports whether a lease of this priority waits while one of its copies is under way.
func (c *Cache) Copying(priority Priority) bool {
	shelf := &c.shelves[priority]
	return shelf.waiting.Len() > 0 && (shelf.storing || shelf.fetching > 0)
}

func (c *Cache) grow() {
	size := min(c.hostPages.size()+growthPages, c.host.Pages)
	var refusal error
	c.growing = true
	c.errands = append(c.errands, Errand{
		Run: func(tier device.HostTier) error {
			refusal = tier.GrowHost(size)
			return nil
		},
		Finish: func(time.Duration) {
			if c.growing = false; refusal != nil {
				c.growAfter = c.now.Add(growthPause)
			} else {
				c.hostPages.grow(size)
			}
		},
	})
}
