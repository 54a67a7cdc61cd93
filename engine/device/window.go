package device

// Window describes a model's sliding layers, in which a token sees only the latest few. Their keys and
// values are not in pages. A State holds those that a later token can still see, so a model has a window
// or delta-rule layers, but not both.
type Window struct {
	Layers int // that have keys of their own
	Tokens int // that a token sees, with itself
	Heads
}

// Slots counts the blocks that a state holds. Block n is in slot n % Slots. One is spare, for a short block.
func (w Window) Slots() int {
	return Grid{}.Blocks(w.Tokens-1) + 1
}

// Place counts a prompt's tokens as if no block were short.
func (g Grid) Place(token int) int {
	return g.Block(token)*BlockTokens + token - g.Floor(token)
}

// Reach gives, for each of a sequence's tokens, the places of those that it sees in a sliding layer.
func (l Layout) Reach(s *Sequence) []TokenRange {
	reach := make([]TokenRange, len(s.Tokens))
	for i := range reach {
		token := s.Start + i
		reach[i] = TokenRange{s.Grid.Place(max(token+1-l.Window.Tokens, 0)), s.Grid.Place(token) + 1}
	}
	// A picture whose features lie apart comes as several runs, with no token between them.
	for n, end := len(s.Images)-1, 0; n >= 0 && l.PicturesBothWays; n-- {
		run := s.Images[n]
		if n == len(s.Images)-1 || s.Images[n+1].Offset > run.Offset+run.Count {
			end = reach[run.Offset+run.Count-1].To
		}
		for i := range run.Count {
			reach[run.Offset+i].To = end
		}
	}
	return reach
}

// WindowBlock says where one block's keys and values lie. From 0 up it counts the slots of all the
// states. Below 0, its complement counts the blocks of the running batch.
type WindowBlock int32

// WindowCopy saves a block in a state.
type WindowCopy struct {
	From, To WindowBlock
}

// Locate gives, for each sequence, the blocks of its prompt up to its end, of which those before its window
// mean nothing. A child reads its parent's blocks where the parent does, so the copies may run in any order.
func (w Window) Locate(batch *Batch) (blocks [][]WindowBlock, copies []WindowCopy) {
	slots, fresh := w.Slots(), WindowBlock(0)
	slot := func(state State, block int) WindowBlock { return WindowBlock(int(state)*slots + block%slots) }
	for i, parent := range batch.Parents() {
		s := &batch.Sequences[i]
		own, earlier := make([]WindowBlock, s.Grid.Blocks(s.End())), s.Grid.Block(s.Start)
		for block := max(earlier-slots, 0); block < len(own); block++ {
			switch {
			case block >= earlier:
				own[block] = ^fresh
				fresh++
			case parent == NoParent:
				own[block] = slot(s.Resume, block)
			default:
				own[block] = blocks[parent][block]
			}
		}
		blocks = append(blocks, own)
		for _, save := range s.Saves {
			for block := s.Grid.Block(max(save.Boundary+1-w.Tokens, 0)); block < s.Grid.Block(save.Boundary); block++ {
				copies = append(copies, WindowCopy{own[block], slot(save.State, block)})
			}
		}
	}
	return blocks, copies
}
