package cache

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/s1q/s1q/engine/device"
)

// Input is a prompt as the model takes it. It is never changed.
type Input struct {
	Adapter   [32]byte // its digest
	Priority  Priority
	Tokens    []int32
	Positions []device.Position
	Images    []Image // in order
	// Reads lists, in rising order, the tokens whose rows are read. None stands for the last.
	Reads []int
	// Normalizer asks for one more output of each read row: see device.Sequence.
	Normalizer bool
	// Whole says that every row depends on all the tokens, so no prefix can be shared. Such a
	// prompt holds only its pictures' features, and never advances.
	Whole bool
	// Grid restarts at the end of the state, where that comes first.
	Grid device.Grid
	// Masked says that each row before Grid.Restart depends on all of those tokens, and each later row
	// on the whole prompt. So only that state block can be shared, and only whole.
	Masked bool
	// WholeImages says that an image's tokens see each other, so no pass may end inside one: see pictures.go.
	WholeImages bool
	// Head counts the tokens before the state, which the same question will repeat.
	Head int
	// Series is empty for a prompt that belongs to no episode.
	Series Series
	// Team and Owner each keep the prompt from sharing anything with those of another.
	Team  string
	Owner uint64
}

func (i *Input) scope() scope {
	return scope{i.Adapter, i.Team, i.Owner, i.Priority}
}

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
	switch {
	case i.Whole:
		return 0
	case i.Masked:
		return i.Grid.Blocks(i.Grid.Restart)
	}
	return i.Grid.Block(i.reads()[0])
}

// tokensOf fills a short block with a token that no prompt has.
func (i *Input) tokensOf(block int) (tokens [blockTokens]int32) {
	for end := copy(tokens[:], i.Tokens[i.Grid.Start(block):i.Grid.Start(block+1)]); end < len(tokens); end++ {
		tokens[end] = -1
	}
	return tokens
}

// stateDigest covers the state block of a prompt that is Masked.
func (i *Input) stateDigest() string {
	digest := sha256.New()
	_ = binary.Write(digest, binary.LittleEndian, i.Tokens[:i.Grid.Restart]) // a hash takes anything
	for _, image := range i.Images {
		if image.Offset < i.Grid.Restart {
			digest.Write(image.Digest[:])
		}
	}
	return string(digest.Sum(nil))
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
