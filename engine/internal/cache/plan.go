package cache

import (
	"slices"

	"github.com/s1q/s1q/engine/device"
)

// Plan takes the memory for the lease's next tokens, which are all that remain or a whole number
// of blocks. It reports false if the lease has to wait for memory. Force is for the first lease
// of a batch: it may evict what others want, and leave out the snapshots they wait for.
func (l *Lease) Plan(tokens int, force bool) (device.Sequence, bool) {
	from := l.position()
	to := from + tokens
	final := to == len(l.prompt.Tokens)
	if !final && !l.partWay && l.cache.partWay+2 > l.cache.states.size() {
		return device.Sequence{}, false
	}
	if !l.Started() && !l.findPages(force) || !l.findStates(from, to, force) {
		return device.Sequence{}, false
	}
	if !l.Started() {
		l.start()
	}
	l.end = to
	l.setPartWay(l.partWay || !final)
	for _, n := range l.path[from/blockTokens:] {
		n.promised = l.cache.pass
	}
	l.planSaves(from, to)
	return device.Sequence{
		Start:     from,
		Tokens:    l.prompt.Tokens[from:to],
		Positions: l.prompt.Positions[from:to],
		Images:    l.featureRuns(from, to),
		Pages:     l.pages[:blocks(to)],
		Resume:    l.resume,
		Saves:     l.saves,
		Final:     final,
	}, true
}

// Commit records that the planned tokens were computed.
func (l *Lease) Commit() {
	c := l.cache
	for _, save := range l.saves {
		depth := save.Boundary / blockTokens
		if lasting := l.lasting(depth); lasting || l.awaited(depth) {
			s := c.publish(l, save)
			if lasting {
				l.keep(s)
			}
			c.unwant(s)
		}
		if save.Boundary == l.end {
			l.releaseResume()
			l.resume, l.computed = save.State, l.end
		} else {
			c.states.release(save.State)
		}
	}
	l.saves = nil
	if l.image != nil {
		c.trim(l.image)
	}
}

func blocks(tokens int) int {
	return (tokens + blockTokens - 1) / blockTokens
}

// findPages frees enough pages for the rest of the prompt.
func (l *Lease) findPages(force bool) bool {
	c := l.cache
	needed := blocks(len(l.prompt.Tokens)) - l.base.depth()
	if len(c.pages.free) >= needed {
		return true
	}
	// Evict nothing in vain: what started leases and the base hold would stay.
	staying := c.pinned.held
	for i := range l.base.depth() {
		if c.pinned.holders[l.base.pages[i]] == 0 {
			staying++
		}
	}
	return staying+needed <= c.pages.size() &&
		c.makeRoom(l, force, func() bool { return len(c.pages.free) >= needed })
}

// findStates frees a state for the end of a chunk, and for each snapshot that others wait for.
func (l *Lease) findStates(from, to int, force bool) bool {
	c := l.cache
	carried, needed := 0, 0
	for depth := from/blockTokens + 1; depth <= min(to/blockTokens, len(l.path)); depth++ {
		if depth*blockTokens == to {
			carried++
			needed++
		} else if l.awaited(depth) {
			needed++
		}
	}
	return c.makeRoom(l, false, func() bool { return len(c.states.free) >= needed }) ||
		force && c.makeRoom(l, true, func() bool { return len(c.states.free) >= carried })
}

func (l *Lease) start() {
	c := l.cache
	count := blocks(len(l.prompt.Tokens))
	l.skipped = l.position()
	l.computed = l.skipped
	l.pages = make([]device.Page, 0, count)
	if base := l.base; base != nil {
		l.resume = base.state
		l.pages = append(l.pages, base.pages...)
		c.states.hold(l.resume)
		c.pages.hold(l.pages...)
		if l.marked(base.depth()) {
			l.keep(base)
		}
	}
	l.pages = c.pages.take(l.pages, count-len(l.pages))
	c.pinned.hold(l.pages...)
	l.stopWaiting()
}

// planSaves hands out states in order of need, for as long as they last.
func (l *Lease) planSaves(from, to int) {
	c := l.cache
	save := func(depth int) {
		if c.makeRoom(l, false, func() bool { return len(c.states.free) > 0 }) {
			l.saves = append(l.saves, device.Save{Boundary: depth * blockTokens, State: c.states.takeOne()})
		}
	}
	if to < len(l.prompt.Tokens) {
		save(to / blockTokens)
	}
	first, last := from/blockTokens+1, (to-1)/blockTokens
	for depth := last; depth >= first; depth-- {
		if l.awaited(depth) {
			save(depth)
		}
	}
	for depth := last; depth >= first; depth-- {
		if l.marked(depth) && !l.awaited(depth) && l.path[depth-1].snapshot == nil && c.couldKeep(depth) {
			save(depth)
		}
	}
	slices.SortFunc(l.saves, func(a, b device.Save) int { return a.Boundary - b.Boundary })
}

// awaited reports whether a waiting lease parts from this one at depth, and has no snapshot there.
func (l *Lease) awaited(depth int) bool {
	n := l.path[depth-1]
	passing := 0
	if depth < len(l.path) {
		passing = l.path[depth].waiting
	} else if !l.Started() {
		passing = 1
	}
	return n.waiting > passing && n.snapshot == nil
}

// marked reports whether depth is the head, the end of the image, or the fork in the episode.
func (l *Lease) marked(depth int) bool {
	if image := l.prompt.Image; image != nil && depth == image.end()/blockTokens {
		return true
	}
	return depth == l.headDepth() || depth == l.fork && l.fork > l.headDepth()
}

// lasting reports whether later jobs may have a use for a snapshot at depth. A fork before the
// head is common to several questions; one after it goes with a state that will not come again.
func (l *Lease) lasting(depth int) bool {
	return l.marked(depth) || depth < l.headDepth() && l.awaited(depth)
}

func (l *Lease) headDepth() int {
	return l.prompt.Head / blockTokens
}

func (l *Lease) keep(s *snapshot) {
	if depth := s.depth(); depth == l.fork && depth > l.headDepth() && l.thread.fork != s {
		if l.thread.fork != nil {
			l.cache.supersede(l.thread.fork)
		}
		l.thread.fork = s
	}
	l.cache.keep(s)
}
