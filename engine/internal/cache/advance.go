package cache

import (
	"slices"

	"github.com/s1q/s1q/engine/device"
)

// Fit is how far the lease can advance in a batch that has room for these tokens and read rows:
// by all the tokens that remain, or else by whole blocks or to an image's end. Under a mask those blocks
// are the whole state block.
func (l *Lease) Fit(tokens, reads int) int {
	from, all := l.position(), l.input.reads()
	if done, _ := slices.BinarySearch(all, from); done+reads < len(all) {
		tokens = min(tokens, all[done+reads]-from)
	}
	switch {
	case tokens >= l.Remaining():
		return l.Remaining()
	case tokens <= 0 || l.input.Masked && from+tokens < l.grid.Restart:
		return 0
	case l.input.Masked:
		return l.grid.Restart - from
	}
	return l.input.lastEnd(from, from+tokens) - from
}

// Whole is all of a prompt that takes no pages and no state.
func (l *Lease) Whole() device.Sequence {
	input := l.input
	return device.Sequence{Tokens: input.Tokens, Positions: input.Positions, Images: l.featureRuns(0, len(input.Tokens)), Reads: input.reads()}
}

// Seat is a lease's place in a batch.
type Seat struct {
	// First may evict what others want, and leave out the snapshots they wait for.
	First bool
	// Short counts the tokens that the batch lacks to keep the device busy.
	Short int
}

// Advance takes the memory for the lease's next tokens, which Fit has counted. It reports false if the
// lease has to wait for memory, or for a fetch.
func (l *Lease) Advance(tokens int, seat Seat) (device.Sequence, bool) {
	from := l.position()
	end := from + tokens
	to, final := end, end == len(l.input.Tokens)
	if !final {
		to = l.grid.Floor(end) // where the next pass will start
	}
	if !l.findRoom(from, to, seat) {
		return device.Sequence{}, false
	}
	if !l.Started() {
		l.start()
	}
	l.end = to
	l.setPartWay(l.partWay || !final)
	l.chooseSaves(from, to, seat)
	if len(l.saves) > 0 || !l.cache.spare.FewStates {
		l.promises = l.path[min(l.grid.Block(from), len(l.path)):]
	}
	for _, n := range l.promises {
		n.promised++
	}
	return device.Sequence{
		Grid:      l.grid,
		Start:     from,
		Tokens:    l.input.Tokens[from:end],
		Positions: l.input.Positions[from:end],
		Images:    l.featureRuns(from, end),
		Pages:     l.pages[:l.grid.Blocks(end)],
		Resume:    l.resume,
		Saves:     l.saves,
		Reads:     l.input.readsIn(from, to),
	}, true
}

// AdvanceOverPasses is Advance by all that remains, for a batch that will pause between layers. Commit
// follows its last pass.
func (l *Lease) AdvanceOverPasses() (device.Sequence, bool) {
	l.pauses = true
	defer func() { l.pauses = false }()
	return l.Advance(l.Remaining(), Seat{First: true})
}

// lent is a snapshot that was published before it was written.
type lent struct {
	depth   int
	lasting bool
}

// Lend publishes, right after Advance, the snapshots that waiting leases would wait a pass for. They can then
// branch from this one in the same batch. That is safe, since a pass that does not end stops the engine.
// Nothing may copy such a snapshot meanwhile, so it is not kept until Commit.
func (l *Lease) Lend() {
	for _, save := range l.saves {
		if depth := l.grid.Block(save.Boundary); depth <= len(l.path) && l.awaited(depth) {
			l.lent = append(l.lent, lent{depth, l.lasting(depth)})
			s := l.cache.publish(l, save)
			s.unwritten = true
			l.cache.unwant(s)
		}
	}
}

// Commit records that Advance's tokens were computed.
func (l *Lease) Commit() {
	c := l.cache
	l.dropPromises()
	for _, loan := range l.lent {
		if s := l.path[loan.depth-1].snapshot; s != nil {
			s.unwritten = false
		}
	}
	for _, save := range l.saves {
		depth := l.grid.Block(save.Boundary)
		lasting := depth <= len(l.path) && (l.lasting(depth) || slices.Contains(l.lent, lent{depth, true}))
		if lasting || depth <= len(l.path) && l.awaited(depth) {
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
	l.saves, l.lent = nil, nil
	l.trimImages()
}

func (l *Lease) dropPromises() {
	for _, n := range l.promises {
		n.promised--
	}
	l.promises = nil
}

func (l *Lease) start() {
	c := l.cache
	count := l.grid.Blocks(len(l.input.Tokens))
	l.skipped = l.position()
	l.computed = l.skipped
	l.pages = make([]device.Page, 0, count)
	if base := l.base; base != nil {
		l.resume = base.state
		l.pages = append(l.pages, base.pages...)
		c.states.hold(l.resume)
		c.pages.hold(l.pages...)
		if l.marked(base.depth()) && !base.unwritten {
			l.keep(base)
		}
	}
	l.pages = c.pages.take(l.pages, count-len(l.pages))
	l.shelf.busy.hold(l.pages...)
	l.stopWaiting()
}

// chooseSaves hands out states in order of need, for as long as they last.
func (l *Lease) chooseSaves(from, to int, seat Seat) {
	c := l.cache
	save := func(depth int, rank rank) {
		if l.makeRoom(rank, func() bool { return len(c.states.free) > 0 }) {
			l.saves = append(l.saves, device.Save{Boundary: l.grid.Start(depth), State: c.states.takeOne()})
		}
	}
	if to < len(l.input.Tokens) {
		save(l.grid.Block(to), following)
	}
	first, last := l.grid.Block(from)+1, min(l.grid.Block(to-1), len(l.path))
	for depth := last; depth >= first; depth-- {
		if l.awaited(depth) {
			save(depth, l.stateRank(seat))
		}
	}
	for depth := last; depth >= first; depth-- {
		if l.worthSaving(depth) {
			save(depth, following)
		}
	}
	slices.SortFunc(l.saves, func(a, b device.Save) int { return a.Boundary - b.Boundary })
}
