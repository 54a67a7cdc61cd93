package cache

import (
	"slices"

	"github.com/s1q/s1q/engine/device"
)

// Fit is how far the lease can advance in a batch that has room for these tokens and read rows:
// by all the tokens that remain, or else by a whole number of blocks.
func (l *Lease) Fit(tokens, reads int) int {
	from, all := l.position(), l.input.reads()
	if done, _ := slices.BinarySearch(all, from); done+reads < len(all) {
		tokens = min(tokens, all[done+reads]-from)
	}
	if tokens >= l.Remaining() {
		return l.Remaining()
	}
	return tokens - tokens%blockTokens
}

// Whole is all of a prompt that takes no pages and no state.
func (l *Lease) Whole() device.Sequence {
	input := l.input
	return device.Sequence{Tokens: input.Tokens, Positions: input.Positions, Images: l.featureRuns(0, len(input.Tokens)), Reads: input.reads()}
}

// Advance takes the memory for the lease's next tokens, which are all that remain or a whole number
// of blocks. It reports false if the lease has to wait for memory, or for a fetch. The first lease
// of a batch may evict what others want, and leave out the snapshots they wait for.
func (l *Lease) Advance(tokens int, first bool) (device.Sequence, bool) {
	from := l.position()
	to := from + tokens
	final := to == len(l.input.Tokens)
	if !l.findRoom(from, to, first) {
		return device.Sequence{}, false
	}
	if !l.Started() {
		l.start()
	}
	l.end = to
	l.setPartWay(l.partWay || !final)
	for _, n := range l.path[min(from/blockTokens, len(l.path)):] {
		n.promised = l.cache.pass
	}
	l.chooseSaves(from, to)
	return device.Sequence{
		Start:     from,
		Tokens:    l.input.Tokens[from:to],
		Positions: l.input.Positions[from:to],
		Images:    l.featureRuns(from, to),
		Pages:     l.pages[:blocks(to)],
		Resume:    l.resume,
		Saves:     l.saves,
		Reads:     l.input.readsIn(from, to),
	}, true
}

// Commit records that Advance's tokens were computed.
func (l *Lease) Commit() {
	c := l.cache
	for _, save := range l.saves {
		if depth := save.Boundary / blockTokens; depth <= len(l.path) && (l.lasting(depth) || l.awaited(depth)) {
			lasting := l.lasting(depth) // which publishing may change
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
	l.trimImages()
}

func blocks(tokens int) int {
	return (tokens + blockTokens - 1) / blockTokens
}

func (l *Lease) start() {
	c := l.cache
	count := blocks(len(l.input.Tokens))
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
	l.shelf.busy.hold(l.pages...)
	l.stopWaiting()
}

// chooseSaves hands out states in order of need, for as long as they last.
func (l *Lease) chooseSaves(from, to int) {
	c := l.cache
	save := func(depth int) {
		if l.makeRoom(following, func() bool { return len(c.states.free) > 0 }) {
			l.saves = append(l.saves, device.Save{Boundary: depth * blockTokens, State: c.states.takeOne()})
		}
	}
	if to < len(l.input.Tokens) {
		save(to / blockTokens)
	}
	first, last := from/blockTokens+1, min((to-1)/blockTokens, len(l.path))
	for depth := last; depth >= first; depth-- {
		if l.awaited(depth) {
			save(depth)
		}
	}
	for depth := last; depth >= first; depth-- {
		if l.worthSaving(depth) {
			save(depth)
		}
	}
	slices.SortFunc(l.saves, func(a, b device.Save) int { return a.Boundary - b.Boundary })
}
