package cache

import (
	"container/list"

	"github.com/s1q/s1q/engine/device"
)

// Prompt is the input of one decision. It is never changed.
type Prompt struct {
	Adapter   device.Adapter
	Tokens    []int32
	Positions []device.Position
	Image     *Image
	// Head counts the tokens before the state, which the same question will repeat.
	Head int
	// Thread is empty for a prompt that belongs to no episode.
	Thread Thread
	// Owner keeps the prompt from sharing anything with those of another owner.
	Owner uint64
}

func (p *Prompt) scope() scope {
	return scope{p.Adapter, p.Owner}
}

// Lease is a prompt's claim on the cache. It waits until its first Plan, then alternates between
// Plan and Commit. One that is never planned makes others leave a snapshot at its last boundary,
// and holds that.
type Lease struct {
	cache  *Cache
	prompt *Prompt
	path   []*node
	image  *features
	thread *thread
	fork   int // the depth at which it left its thread's last prompt

	// While it waits.
	queued *list.Element
	base   *snapshot

	// Once it has started.
	skipped  int
	computed int // tokens, those skipped included
	pages    []device.Page
	resume   device.State // held while computed is not 0
	partWay  bool

	// While it is in a batch.
	end   int
	saves []device.Save
}

// Open looks the prompt up.
func (c *Cache) Open(prompt *Prompt) *Lease {
	l := &Lease{cache: c, prompt: prompt, path: c.insert(prompt)}
	l.queued = c.waiting.PushBack(l)
	for _, n := range l.path {
		n.waiting++
	}
	if l.rebase(l.deepest()); l.base != nil {
		l.base.superseded = false
	}
	if prompt.Image != nil {
		c.joinImage(l)
	} else if prompt.Thread.Episode != "" && c.budget.States > 0 {
		l.thread, l.fork = c.episodes.record(prompt.Thread, prompt.Tokens)
	}
	return l
}

// Remaining counts the tokens that are left to compute.
func (l *Lease) Remaining() int {
	return len(l.prompt.Tokens) - l.position()
}

// Skipped counts the tokens that a started lease did not have to compute.
func (l *Lease) Skipped() int {
	return l.skipped
}

// Started reports whether the lease has been planned.
func (l *Lease) Started() bool {
	return l.pages != nil
}

// Follows reports whether a lease in the batch being planned is computing a prefix of this one,
// which had better wait for it.
func (l *Lease) Follows() bool {
	if l.Started() {
		return false
	}
	for _, n := range l.path[l.base.depth():] {
		if n.promised == l.cache.pass {
			return true
		}
	}
	return false
}

// Distrust evicts every snapshot of the prompt's prefixes, after a result that shows that one
// of them may be spoiled.
func (l *Lease) Distrust() {
	for s := l.deepest(); s != nil; s = l.deepest() {
		l.cache.evict(s)
	}
}

// Close gives back all that the lease holds. It must not be in a running batch.
func (l *Lease) Close() {
	c := l.cache
	if l.Started() {
		l.releaseResume()
		l.setPartWay(false)
		c.pinned.drop(l.pages...)
		c.pages.release(l.pages...)
	} else {
		l.stopWaiting()
	}
	if l.image != nil {
		c.leaveImage(l)
	}
	if len(l.path) > 0 {
		c.releaseNode(l.path[len(l.path)-1])
	}
}

func (l *Lease) position() int {
	if l.Started() {
		return l.computed
	}
	return l.base.depth() * blockTokens
}

func (l *Lease) deepest() *snapshot {
	for i := len(l.path) - 1; i >= 0; i-- {
		if s := l.path[i].snapshot; s != nil {
			return s
		}
	}
	return nil
}

func (l *Lease) rebase(s *snapshot) {
	old := l.base
	if l.base = s; s != nil {
		l.cache.want(s)
	}
	if old != nil {
		l.cache.unwant(old)
	}
}

func (l *Lease) stopWaiting() {
	l.cache.waiting.Remove(l.queued)
	for _, n := range l.path {
		n.waiting--
	}
	l.rebase(nil)
}

func (l *Lease) releaseResume() {
	if l.computed > 0 {
		l.cache.states.release(l.resume)
	}
}

func (l *Lease) setPartWay(partWay bool) {
	switch {
	case partWay && !l.partWay:
		l.cache.partWay++
	case !partWay && l.partWay:
		l.cache.partWay--
	}
	l.partWay = partWay
}
