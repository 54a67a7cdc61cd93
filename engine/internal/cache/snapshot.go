package cache

import (
	"container/list"
	"slices"

	"github.com/s1q/s1q/engine/device"
)

// snapshot is all that a prompt needs to resume after a node. One that is dropped is zeroed.
type snapshot struct {
	node  *node
	state device.State
	pages []device.Page
	image *features // set when the node ends inside an image

	wanted     int  // waiting leases that would resume here
	kept       bool // it counts against the budget, and outlives them
	superseded bool // its episode has forked elsewhere since
	idle       *list.Element
}

// depth counts the blocks that a prompt skips by resuming here.
func (s *snapshot) depth() int {
	if s == nil {
		return 0
	}
	return len(s.pages)
}

// publish makes a snapshot of a state that the lease has just saved, and offers it to the
// waiting leases. The caller wants it, until it calls unwant.
func (c *Cache) publish(l *Lease, save device.Save) *snapshot {
	depth := save.Boundary / blockTokens
	n := l.path[depth-1]
	if n.snapshot != nil {
		c.want(n.snapshot)
		return n.snapshot
	}
	s := &snapshot{node: n, state: save.State, pages: slices.Clone(l.pages[:depth]), wanted: 1}
	n.snapshot = s
	n.holders++
	c.states.hold(s.state)
	c.pages.hold(s.pages...)
	if image := l.prompt.Image; image != nil && image.Offset < save.Boundary && save.Boundary < image.end() {
		s.image = l.image
		s.image.snapshots++
	}
	for e := c.waiting.Front(); e != nil && n.waiting > 0; e = e.Next() {
		if other := e.Value.(*Lease); other.base.depth() < depth && depth <= len(other.path) && other.path[depth-1] == n {
			other.rebase(s)
		}
	}
	return s
}

func (c *Cache) want(s *snapshot) {
	s.wanted++
	c.leaveIdle(s)
}

func (c *Cache) leaveIdle(s *snapshot) {
	if s.idle != nil {
		c.idle.Remove(s.idle)
		s.idle = nil
	}
}

func (c *Cache) unwant(s *snapshot) {
	switch s.wanted--; {
	case s.wanted > 0:
	case !s.kept:
		c.drop(s)
	case s.superseded:
		s.idle = c.idle.PushFront(s)
	default:
		s.idle = c.idle.PushBack(s)
	}
}

// couldKeep reports whether a snapshot this deep is worth saving for later jobs alone.
func (c *Cache) couldKeep(depth int) bool {
	return depth <= c.budget.Pages && (c.keptStates < c.budget.States || c.idle.Len() > 0)
}

// keep brings a wanted snapshot within the budget, if idle ones can make room.
func (c *Cache) keep(s *snapshot) {
	if s.kept || !c.couldKeep(s.depth()) {
		return
	}
	s.kept = true
	c.keptStates++
	c.keptPages.hold(s.pages...)
	for c.keptStates > c.budget.States || c.keptPages.held > c.budget.Pages {
		if !c.evictIdle() {
			c.unkeep(s)
			return
		}
	}
}

func (c *Cache) unkeep(s *snapshot) {
	if s.kept {
		s.kept = false
		c.keptStates--
		c.keptPages.drop(s.pages...)
	}
}

func (c *Cache) supersede(s *snapshot) {
	s.superseded = true
	if s.idle != nil {
		c.idle.MoveToFront(s.idle)
	}
}

// makeRoom evicts until enough reports true. With force it goes on to snapshots that other
// leases want, the newest lease's first; they then compute those tokens again.
func (c *Cache) makeRoom(l *Lease, force bool, enough func() bool) bool {
	for !enough() {
		if !c.evictIdle() && (!force || !c.evictWanted(l.base)) {
			return false
		}
	}
	return true
}

func (c *Cache) evictIdle() bool {
	first := c.idle.Front()
	if first != nil {
		c.evict(first.Value.(*snapshot))
	}
	return first != nil
}

func (c *Cache) evictWanted(except *snapshot) bool {
	for e := c.waiting.Back(); e != nil; e = e.Prev() {
		if s := e.Value.(*Lease).base; s != nil && s != except {
			c.evict(s)
			return true
		}
	}
	return false
}

func (c *Cache) evict(s *snapshot) {
	c.evictions++
	s.node.snapshot = nil
	for e := c.waiting.Front(); e != nil && s.wanted > 0; e = e.Next() {
		if l := e.Value.(*Lease); l.base == s {
			s.wanted--
			l.base = nil
			l.rebase(l.deepest())
		}
	}
	c.drop(s)
}

func (c *Cache) drop(s *snapshot) {
	c.leaveIdle(s)
	c.unkeep(s)
	c.states.release(s.state)
	c.pages.release(s.pages...)
	s.node.snapshot = nil
	c.releaseNode(s.node)
	if s.image != nil {
		s.image.snapshots--
		c.trim(s.image)
	}
	*s = snapshot{}
}
