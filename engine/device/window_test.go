package device

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestAPictureIsSeenWholeWithinTheWindow(t *testing.T) {
	s := &Sequence{Start: 64, Tokens: make([]int32, 9), Images: []FeatureRun{{Offset: 0, Count: 2}, {Offset: 3, Count: 1}, {Offset: 4, Count: 3}}}
	for bothWays, ends := range map[bool][]int{false: {65, 66, 67, 68, 69, 70, 71, 72, 73}, true: {66, 66, 67, 71, 71, 71, 71, 72, 73}} {
		var want []TokenRange
		for i, end := range ends {
			want = append(want, TokenRange{62 + i, end})
		}
		if got := (Layout{Window: Window{Tokens: 3}, PicturesBothWays: bothWays}).Reach(s); !slices.Equal(got, want) {
			t.Errorf("both ways %v: the reach is %v, want %v", bothWays, got, want)
		}
	}
}

// A prompt goes through batches of several pieces each. Every block holds its own number.
func TestEveryTokenFindsItsWindow(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		layout := Layout{Window: Window{Tokens: []int{1, 2, 64, 65, 66, 128, 200}[random.IntN(7)]}}
		grid, holds := Grid{Restart: random.IntN(400)}, map[WindowBlock]int{}
		for block, state := 0, State(0); block < 12; {
			var batch Batch
			for range 1 + random.IntN(3) {
				start := grid.Start(block)
				block += 1 + random.IntN(3)
				end := grid.Start(block)
				batch.Sequences = append(batch.Sequences, Sequence{Grid: grid, Start: start, Tokens: make([]int32, end-start), Resume: state, Saves: []Save{{end, state + 1}}})
				state++
			}
			blocks, copies := layout.Window.Locate(&batch)
			for i, s := range batch.Sequences {
				for number := range s.Blocks() {
					holds[blocks[i][number]] = number + 1
				}
			}
			for i := range batch.Sequences {
				reach := layout.Reach(&batch.Sequences[i])
				for number := reach[0].From / BlockTokens; number < len(blocks[i]); number++ {
					if got := holds[blocks[i][number]] - 1; got != number {
						t.Fatalf("window %d, restart %d: block %d was read for block %d", layout.Window.Tokens, grid.Restart, got, number)
					}
				}
			}
			for _, c := range slices.Backward(copies) {
				holds[c.To] = holds[c.From]
			}
		}
	}
}
