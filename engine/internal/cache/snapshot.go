package cache

import (
	"container/list"
	"slices"
	"time"

	"github.com/s1q/s1q/engine/device"
)

// snapshot is all that a prompt needs to resume after a node. One that is dropped is zeroed.
type snapshot struct {
	node  *node
	shelf *shelf
	state device.State
	pages []device.Page
	image *features // set when the node ends inside an image

	wanted     int  // waiting leases that would resume here
	kept       bool // it counts against the budget, and outlives them
	superseded bool // its series has forked elsewhere since
	idle       *list.Element
	idleSince  time.Time
}

// depth counts the blocks that a prompt skips by resuming here.
func (s *snapshot) depth() int {
	if s == nil {
		return 0
	}
	return len(s.pages)
}

func (s *snapshot) priority() Priority {
	return s.node.block.scope.priority
}

// publish makes a snapshot of a state that the lease has just saved, and offers it to the
// waiting leases. The caller wants it, until it calls unwant.
func (c *Cache) publish(l *Lease, save device.Save) *snapshot {
	depth := save.Boundary / blockTokens
	n := l.path[depth-1]
	if n.snapshot != nil {
		n.snapshot.want()
		return n.snapshot
	}
	s := &snapshot{node: n, shelf: l.shelf, state: save.State, pages: slices.Clone(l.pages[:depth]), wanted: 1}
	n.snapshot = s
	n.holders++
	c.states.hold(s.state)
	c.pages.hold(s.pages...)
	for i, image := range l.input.Images {
		if image.Offset < save.Boundary && save.Boundary < image.end() {
			s.image = l.images[i]
			s.image.snapshots++
		}
	}
	for e := l.shelf.waiting.Front(); e != nil && n.waiting > 0; e = e.Next() {
		if other := e.Value.(*Lease); other.base.depth() < depth && depth <= len(other.path) && other.path[depth-1] == n {
			other.rebase(s)
		}
	}
	return s
}

func (s *snapshot) want() {
	s.wanted++
	s.leaveIdle()
}

func (s *snapshot) leaveIdle() {
	if s.idle != nil {
		s.shelf.idle.Remove(s.idle)
		s.idle = nil
	}
}

func (c *Cache) unwant(s *snapshot) {
	switch s.wanted--; {
	case s.wanted > 0:
	case !s.kept:
		c.drop(s)
	case s.superseded:
		s.idle = s.shelf.idle.PushFront(s)
	default:
		s.idle, s.idleSince = s.shelf.idle.PushBack(s), c.now
	}
}

func (s *snapshot) supersede() {
	s.superseded = true
	if s.idle != nil {
		s.shelf.idle.MoveToFront(s.idle)
	}
}

func (s *shelf) firstIdle() *snapshot {
	if first := s.idle.Front(); first != nil {
		return first.Value.(*snapshot)
	}
	return nil
}

// lastWanted is the eligible snapshot of the newest waiting lease that has one.
func (s *shelf) lastWanted(eligible func(*snapshot) bool) *snapshot {
	for e := s.waiting.Back(); e != nil; e = e.Prev() {
		if base := e.Value.(*Lease).base; base != nil && eligible(base) {
			return base
		}
	}
	return nil
}

// keptVictim is the snapshot that gives way to another in the budget, or nil.
func (c *Cache) keptVictim(priority Priority) *snapshot {
	return c.victim(priority, false, func(s *snapshot) bool { return s.kept })
}

// couldKeep reports whether a snapshot this deep is worth saving for later jobs alone.
func (c *Cache) couldKeep(priority Priority, depth int) bool {
	return depth <= c.budget.Pages && (c.kept().States < c.budget.States || c.keptVictim(priority) != nil)
}

// keep brings a wanted snapshot within the budget, if others can make room.
func (c *Cache) keep(s *snapshot) {
	if s.kept || !c.couldKeep(s.priority(), s.depth()) {
		return
	}
	s.kept = true
	s.shelf.keptStates++
	s.shelf.keptPages.hold(s.pages...)
	for c.overBudget() {
		victim := c.keptVictim(s.priority())
		if victim == nil {
			s.unkeep()
			return
		}
		c.evict(victim)
	}
}

func (s *snapshot) unkeep() {
	if s.kept {
		s.kept = false
		s.shelf.keptStates--
		s.shelf.keptPages.drop(s.pages...)
	}
}

// evict drops a snapshot. The leases that wanted it compute those tokens again.
func (c *Cache) evict(s *snapshot) {
	c.evictions++
	s.node.snapshot = nil
	for e := s.shelf.waiting.Front(); e != nil && s.wanted > 0; e = e.Next() {
		if l := e.Value.(*Lease); l.base == s {
			s.wanted--
			l.base = nil
			l.rebase(l.deepest())
			l.trimImages()
		}
	}
	c.drop(s)
}

func (c *Cache) drop(s *snapshot) {
	s.leaveIdle()
	s.unkeep()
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
