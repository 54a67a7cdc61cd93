package cache

import (
	"cmp"
	"slices"
	"time"
)

// Which snapshots are taken, and which go first.
//
// A prompt leaves a snapshot at the last block boundary before each of these:
//
//  1. The end of its head, the text before the job's state.
//  2. The end of each picture.
//  3. Its fork: the first token in which it differs from the last prompt of its series.
//  4. The point where a waiting prompt parts from it. Past the head, this one goes as soon as
//     those prompts have started.
//
// To make room, snapshots go in this order:
//
//  1. Live ones that are spent: superseded by a later fork, or unused for ten minutes.
//  2. Bulk ones that no prompt wants: the superseded, then the least recently used.
//  3. For a live prompt only: bulk ones that prompts want, then live ones that none wants.
//  4. For the first prompt of a batch only, so that something always runs: those that other prompts
//     of its priority want, the newest prompt's first. Last come live ones outside the budget.
//
// So bulk never evicts what a live episode will come back to, and a cache that is too small keeps
// serving some episodes rather than none.
//
// An example: an agent fills in a form, and its question has a head of 450 tokens. Step 1 leaves a
// snapshot at 448. Step 2 resumes there, differs from step 1 at token 600, and leaves one at 576.
// Step 3 resumes at 576, differs at 660, and leaves one at 640, which supersedes the one at 576.

const spentAfter = 10 * time.Minute

// marked reports whether depth is the head, the end of a picture, or the fork.
func (l *Lease) marked(depth int) bool {
	return depth == l.headDepth() || l.forksAt(depth) ||
		slices.ContainsFunc(l.input.Images, func(image Image) bool { return depth == image.end()/blockTokens })
}

func (l *Lease) headDepth() int {
	return l.input.Head / blockTokens
}

func (l *Lease) forksAt(depth int) bool {
	return depth == l.fork && depth > l.headDepth()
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

// lasting reports whether later jobs may have a use for a snapshot at depth. Prompts that part before
// the head ask different questions; those that part after it share a state that will not come again.
func (l *Lease) lasting(depth int) bool {
	return l.marked(depth) || depth < l.headDepth() && l.awaited(depth)
}

// keep keeps a snapshot on the lease's path. At its fork, that supersedes the series' last.
func (l *Lease) keep(s *snapshot) {
	if l.forksAt(s.depth()) && l.trail.fork != s {
		if l.trail.fork != nil {
			l.trail.fork.supersede()
		}
		l.trail.fork = s
	}
	l.cache.keep(s)
}

// victim is the next snapshot that a prompt may evict, or nil. Of those that prompts want, it
// considers only the eligible.
func (c *Cache) victim(priority Priority, first bool, eligible func(*snapshot) bool) *snapshot {
	live, bulk := &c.shelves[Live], &c.shelves[Bulk]
	idleLive, idleBulk := live.firstIdle(), bulk.firstIdle()
	switch {
	case idleLive != nil && (idleLive.superseded || c.now.Sub(idleLive.idleSince) > spentAfter):
		return idleLive
	case idleBulk != nil:
		return idleBulk
	case priority == Live && first:
		return cmp.Or(bulk.lastWanted(eligible), idleLive, live.lastWanted(eligible))
	case priority == Live:
		return cmp.Or(bulk.lastWanted(eligible), idleLive)
	case first:
		return cmp.Or(bulk.lastWanted(eligible), live.lastWanted(func(s *snapshot) bool { return !s.kept }))
	}
	return nil
}
