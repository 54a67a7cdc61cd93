package cache

import (
	"slices"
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
}

// stored is a snapshot's memory in the host.
type stored struct {
	state, pages []device.HostPage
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
		shelf := &c.shelves[i]
		for !shelf.storing {
			s := c.nextToStore(shelf)
			if s == nil {
				break
			}
			c.store(s)
		}
		for _, l := range shelf.due {
			if shelf.fetching == 0 && l.due && l.needsFetch() && c.mayFetchAhead(shelf) {
				l.fetch(l.base.depth(), l.input.Priority == Bulk, ahead)
			}
		}
	}
	if !c.growing && !now.Before(c.growAfter) && c.shouldGrow() {
		c.grow()
	}
	started := c.errands
	c.errands = nil
	return started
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

// AwaitsFetch reports whether the lease's last Advance failed only because its snapshot has yet to
// come from host memory.
func (l *Lease) AwaitsFetch() bool {
	return l.offDevice() && !l.lacksRoom
}

func (l *Lease) offDevice() bool {
	return l.base != nil && !l.base.onDevice()
}

func (l *Lease) needsFetch() bool {
	return l.offDevice() && !l.base.copying
}

// hasBase reports whether the lease could resume now. If not, the first such lease of a batch that
// is still empty fetches its snapshot at once, and takes room for that as it would to start.
func (l *Lease) hasBase(split, first bool) bool {
	if !l.offDevice() {
		return true
	}
	l.lacksRoom = false
	if first && l.cache.hurried != l.cache.pass {
		l.cache.hurried = l.cache.pass
		l.lacksRoom = l.needsFetch() && l.shelf.fetching < 2 && !l.fetch(blocks(len(l.input.Tokens)), split, leading)
	}
	return false
}

// fetch starts to bring the lease's snapshot to the device, if that has room for so many pages.
func (l *Lease) fetch(room int, split bool, rank rank) bool {
	c, s := l.cache, l.base
	var shared []device.Page
	if ancestor := s.ancestor((*snapshot).onDevice); ancestor != nil {
		shared = ancestor.pages
	}
	c.pages.hold(shared...)
	if !l.findPages(shared, room, split, rank) || !l.makeRoom(rank, func() bool { return len(c.states.free) > 0 }) {
		c.pages.release(shared...)
		return false
	}
	state, pages := c.states.takeOne(), c.pages.take(slices.Clone(shared), s.depth()-len(shared))
	c.hostPages.hold(s.stored.all()...)
	l.fetches++
	l.shelf.fetching++
	c.copy(s, state, pages, len(shared), false, func() {
		l.shelf.fetching--
		c.stats.Fetches++
		if !s.dropped() && !s.onDevice() {
			c.load(s, state, pages)
		}
	})
	return true
}

// store starts to copy a snapshot to host memory, or gives up on that.
func (c *Cache) store(s *snapshot) {
	var shared []device.HostPage
	if ancestor := s.ancestor(func(a *snapshot) bool { return a.stored != nil }); ancestor != nil {
		shared = ancestor.stored.pages
	}
	c.hostPages.hold(shared...)
	s.tried, s.leaving = true, false
	if !c.makeHostRoom(s.priority(), c.host.StatePages+s.depth()-len(shared)) {
		c.hostPages.release(shared...)
		if !s.kept && s.wanted == 0 {
			c.evict(s, c.unload)
		}
		return
	}
	s.stored = &stored{c.hostPages.take(nil, c.host.StatePages), c.hostPages.take(slices.Clone(shared), s.depth()-len(shared))}
	c.hostPages.hold(s.stored.all()...)
	c.states.hold(s.state)
	c.pages.hold(s.pages...)
	shelf := s.shelf
	shelf.storing = true
	shelf.storedStates++
	c.copy(s, s.state, s.pages, len(shared), true, func() {
		shelf.storing = false
		c.stats.Stores++
	})
}

// copy takes over the caller's hold on a snapshot's memory in both places, and copies all but its
// first pages, which are there already.
func (c *Cache) copy(s *snapshot, state device.State, pages []device.Page, shared int, toHost bool, arrived func()) {
	shelf, host := s.shelf, s.stored
	transfer := device.Copy{ToHost: toHost, State: state, HostState: host.state, Pages: pages[shared:], HostPages: host.pages[shared:]}
	shelf.pinned.hold(pages...)
	s.copying = true
	s.enqueue()
	c.errands = append(c.errands, Errand{
		Run: func(tier device.HostTier) error { return tier.Copy(transfer) },
		Finish: func(took time.Duration) {
			c.speeds.timeCopy(len(transfer.HostState)+len(transfer.HostPages), took)
			arrived()
			if s.copying {
				s.copying = false
				c.settle(s)
			}
			shelf.pinned.drop(pages...)
			c.pages.release(pages...)
			c.states.release(state)
			c.hostPages.release(host.all()...)
		},
	})
}

// unstore gives back a snapshot's memory in the host.
func (c *Cache) unstore(s *snapshot) {
	if s.stored != nil {
		c.hostPages.release(s.stored.all()...)
		s.shelf.storedStates--
		s.stored = nil
	}
}

func (s *stored) all() []device.HostPage {
	return slices.Concat(s.state, s.pages)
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
