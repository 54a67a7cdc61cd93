package cache

import "hash/maphash"

// generationThreads bounds the history, which remembers between this many and twice as many.
const generationThreads = 4096

// Thread names one question of one episode, whose prompts tend to start alike.
type Thread struct {
	Episode, Question string
}

// thread is what its last prompt left behind. It only suggests where to take a snapshot, so
// hashes are exact enough.
type thread struct {
	blocks []uint64
	fork   *snapshot
}

type history struct {
	seed          maphash.Seed
	recent, older map[uint64]*thread
}

func newHistory() history {
	return history{seed: maphash.MakeSeed(), recent: map[uint64]*thread{}}
}

// record makes tokens the thread's last prompt, and counts the blocks at its start that are as
// they were in the one before.
func (h *history) record(name Thread, tokens []int32) (t *thread, unchanged int) {
	t = h.find(maphash.Comparable(h.seed, name))
	blocks := make([]uint64, (len(tokens)-1)/blockTokens)
	for i := range blocks {
		blocks[i] = maphash.Comparable(h.seed, [blockTokens]int32(tokens[i*blockTokens:]))
	}
	for unchanged < min(len(blocks), len(t.blocks)) && blocks[unchanged] == t.blocks[unchanged] {
		unchanged++
	}
	t.blocks = blocks
	return t, unchanged
}

func (h *history) find(key uint64) *thread {
	if t := h.recent[key]; t != nil {
		return t
	}
	t := h.older[key]
	if t == nil {
		t = &thread{}
	}
	if len(h.recent) == generationThreads {
		h.recent, h.older = map[uint64]*thread{}, h.recent
	}
	h.recent[key] = t
	return t
}
