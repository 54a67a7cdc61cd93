package cache

import (
	"slices"

	"github.com/s1q/s1q/engine/device"
)

// reads lists the tokens whose rows are read.
func (i *Input) reads() []int {
	if len(i.Reads) == 0 {
		return []int{len(i.Tokens) - 1}
	}
	return i.Reads
}

// sharedBlocks counts the blocks that the prompt may take from others, or leave to them. A row
// that is read must be computed, so they end before the first.
func (i *Input) sharedBlocks() int {
	if i.Whole {
		return 0
	}
	return i.reads()[0] / blockTokens
}

// readsIn gives the read tokens among the prompt's [from, to), counted from the first of those.
func (i *Input) readsIn(from, to int) (offsets []int) {
	for _, token := range i.reads() {
		if from <= token && token < to {
			offsets = append(offsets, token-from)
		}
	}
	return offsets
}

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
