package device

import (
	"errors"
	"fmt"
	"iter"
)

// Batch is sequences packed for one pass. Their adapters are in slots. A sequence may resume from a state
// that an earlier one saves, its parent, and then reads the pages that go with that state. No other page
// or state is both written and read.
type Batch struct {
	Sequences []Sequence
	// Steps is zero for all the layers at once. Where Capacity.Uncut, it may name some of them.
	Steps Steps
}

// Sequence is a run of one prompt's tokens. With Capacity.BothWays it is the whole prompt, and has
// no Grid, Start, Pages, Resume or Saves. With Capacity.BlockMask it starts and ends only at the
// prompt's ends and at Grid.Restart.
type Sequence struct {
	Adapter Adapter
	Grid    Grid // zero unless Capacity.Restarts
	// Start counts the prompt's tokens that were computed before: the start of a block.
	Start     int
	Tokens    []int32
	Positions []Position // one for each token
	// Images says which tokens take vision features in place of their embedding.
	Images []FeatureRun
	// Pages has one page for each block of the prompt, from its first token to this run's last.
	// Those from Start on are overwritten whole.
	Pages []Page
	// Resume is the state after Start tokens. It is read in place, and ignored when Start is 0.
	Resume State
	Saves  []Save
	// Reads lists, in rising order, the places in Tokens whose rows go through the read-out.
	Reads []int
	// Normalizer asks for the log of each read row's softmax denominator, over the whole vocabulary.
	// It is for the caller, who then goes on with LogSumExp.
	Normalizer bool
}

// End counts the prompt's tokens up to the last of this run.
func (s *Sequence) End() int { return s.Start + len(s.Tokens) }

// Blocks yields the number of each of the run's blocks, with the prompt's tokens that the run has of it.
func (s *Sequence) Blocks() iter.Seq2[int, TokenRange] {
	return func(yield func(int, TokenRange) bool) {
		for block, from := s.Grid.Block(s.Start), s.Start; from < s.End(); block++ {
			to := min(s.Grid.Start(block+1), s.End())
			if !yield(block, TokenRange{from, to}) {
				return
			}
			from = to
		}
	}
}

// TokenRange is a prompt's tokens [From, To).
type TokenRange struct {
	From, To int
}

// Visible counts the prompt's tokens, from its first, that one of the sequence's attends to.
func (c Capacity) Visible(s *Sequence, token int) int {
	switch {
	case !c.Uncut():
		return token + 1
	case token < s.Grid.Restart:
		return s.Grid.Restart
	}
	return s.End()
}

// NoParent stands for the parent of a sequence that resumes from nothing in its batch.
const NoParent = -1

// Parents gives the place of each sequence's parent.
func (b *Batch) Parents() []int {
	parents, savers := make([]int, len(b.Sequences)), map[State]int{}
	for i := range b.Sequences {
		for _, save := range b.Sequences[i].Saves {
			savers[save.State] = i
		}
	}
	for i := range b.Sequences {
		parents[i] = NoParent
		if saver, saved := savers[b.Sequences[i].Resume]; saved && b.Sequences[i].Start > 0 {
			parents[i] = saver
		}
	}
	return parents
}

// Check refuses a batch that is too large, or that would give a wrong answer without any index
// being out of range.
func (c Capacity) Check(batch *Batch) error {
	if batch.Steps.To > 0 {
		if !c.Uncut() {
			return errors.New("only a batch that attends both ways can pause between layers")
		}
		c = c.OnTrack(batch.Steps.Track)
	}
	tokens, reads := 0, 0
	for i, parent := range batch.Parents() {
		sequence := &batch.Sequences[i]
		if parent >= i {
			return fmt.Errorf("sequence %d resumes from a state that sequence %d saves", i, parent)
		}
		if err := c.checkSequence(sequence); err != nil {
			return fmt.Errorf("sequence %d: %w", i, err)
		}
		tokens, reads = tokens+len(sequence.Tokens), reads+len(sequence.Reads)
	}
	if tokens == 0 || tokens > c.Rows(TokenRows) || reads > c.Rows(ReadRows) || len(batch.Sequences) > c.Sequences {
		return fmt.Errorf("a batch of %d tokens, %d of them read, in %d sequences is outside the capacity %+v", tokens, reads, len(batch.Sequences), c)
	}
	return nil
}

func (c Capacity) checkSequence(s *Sequence) error {
	end, restart := s.End(), s.Grid.Restart
	isBoundary := func(token int) bool {
		return s.Grid.Floor(token) == token && (!c.BlockMask || token == 0 || token == restart)
	}
	switch {
	case c.BothWays && (s.Start > 0 || len(s.Saves) > 0):
		return errors.New("a prompt that attends both ways cannot be resumed or saved")
	case restart != 0 && !c.Restarts:
		return errors.New("the device has no room for a grid that restarts")
	case !isBoundary(s.Start) || len(s.Tokens) == 0 || c.BlockMask && end < restart:
		return fmt.Errorf("tokens %d to %d are empty, or start inside a block, or end inside the state block", s.Start, end)
	}
	for _, save := range s.Saves {
		if !isBoundary(save.Boundary) || save.Boundary <= s.Start || save.Boundary > end {
			return fmt.Errorf("cannot save at %d, which is no block boundary within tokens %d to %d", save.Boundary, s.Start, end)
		}
	}
	previous := -1
	for _, offset := range s.Reads {
		if offset <= previous || offset >= len(s.Tokens) {
			return fmt.Errorf("cannot read the rows %v, which do not rise within %d tokens", s.Reads, len(s.Tokens))
		}
		previous = offset
	}
	return nil
}

// Position is a token's place on the three rotary axes: time, height, width.
type Position [3]int32

// FeatureRun gives Count tokens, from Tokens[Offset] on, consecutive feature rows from First.
type FeatureRun struct {
	Offset int
	Count  int
	First  FeatureRow
}

// Save writes the state after the prompt's first Boundary tokens. Boundary is the start of
// a block, in (Start, End], and a sequence saves each boundary at most once.
type Save struct {
	Boundary int
	State    State
}

// Steps is a half-open range of the tower's steps, or of the language model's layers.
type Steps struct {
	From, To int
	Track    Track
}

// Track is a place where a batch can pause between two steps. A batch keeps its track from its first
// step to its last, and other batches may run in between. The tower's tracks are apart from the layers'.
type Track int

// Tracks counts the tracks. An even one takes any batch, and an odd one only a small batch.
const Tracks = 4

// OnTrack is the capacity of one track.
func (c Capacity) OnTrack(track Track) Capacity {
	const smallPatches = 12288 // three screenshots of 1280×720, or one of 2048×1536
	const roundTokens = 256    // a device pads no batch past a multiple of this many image tokens
	const smallPrompt = 8192
	if track%2 == 1 {
		c.Patches = min(c.Patches, smallPatches-smallPatches%(roundTokens*c.MergedPatches()))
		c.PromptTokens = min(c.PromptTokens, smallPrompt)
	}
	return c
}
