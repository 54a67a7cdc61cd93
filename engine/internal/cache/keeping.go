package cache

import "slices"

// Which snapshots are taken.
//
// A prompt leaves a snapshot at the last block boundary before each of these:
//
//  1. The end of its head, the text before the job's state.
//  2. The end of each picture.
//  3. Its fork: the first token in which it differs from the last prompt of its series.
//  4. The point where a waiting prompt parts from it. Past the head, this one goes as soon as
//     those prompts have started.
//
// Under a block mask there is only one, at the end of the state block.
//
// An example: an agent fills in a form, and its question has a head of 450 tokens. Step 1 leaves a
// snapshot at 448. Step 2 resumes there, differs from step 1 at token 600, and leaves one at 576.
// Step 3 resumes at 576, differs at 660, and leaves one at 640, which supersedes the one at 576.

// marked reports whether depth is the head, the end of a picture, or the fork.
func (l *Lease) marked(depth int) bool {
	if l.input.Masked {
		return depth == len(l.path)
	}
	return depth == l.headDepth() || l.forksAt(depth) ||
		slices.ContainsFunc(l.input.Images, func(image Image) bool { return depth == l.grid.Block(image.end()) })
}

func (l *Lease) headDepth() int {
	return l.grid.Block(l.input.Head)
}

func (l *Lease) forksAt(depth int) bool {
	return depth == l.fork && depth > l.headDepth()
}

// awaited reports whether a waiting lease parts from this one at depth, and has no snapshot there.
func (l *Lease) awaited(depth int) bool {
	return l.parting(depth) > 0 && !l.path[depth-1].snapshot.onDevice()
}

// parting counts the waiting leases that part from this one at depth.
func (l *Lease) parting(depth int) int {
	passing := 0
	if depth < len(l.path) {
		passing = l.path[depth].waiting
	} else if !l.Started() {
		passing = 1
	}
	return l.path[depth-1].waiting - passing
}

// worthSaving reports whether to take a snapshot at depth for later jobs alone.
func (l *Lease) worthSaving(depth int) bool {
	return l.marked(depth) && !l.awaited(depth) && l.path[depth-1].snapshot == nil &&
		(l.cache.couldStore(depth) || l.cache.couldKeep(l.input.Priority, depth))
}

// lasting reports whether later jobs may have a use for a snapshot at depth. Prompts that part before
// the head ask different questions; those that part after it share a state that will not come again.
func (l *Lease) lasting(depth int) bool {
	return l.marked(depth) || depth < l.headDepth() && l.awaited(depth)
}

// keep keeps a snapshot on the lease's path. At its fork, that supersedes the series' last.
func (l *Lease) keep(s *snapshot) {
	if l.forksAt(s.depth()) && l.trail != nil && l.trail.fork != s {
		l.cache.supersede(l.trail.fork)
		l.trail.fork = s
	}
	l.cache.keep(s)
}

// Retire makes the snapshots of an adapter that is no longer served the first to go. Until they
// have, they would serve it again if it came back.
func (c *Cache) Retire(served func(adapter [32]byte) bool) {
	for _, n := range c.nodes {
		if !served(n.block.scope.adapter) {
			c.supersede(n.snapshot)
		}
	}
}
