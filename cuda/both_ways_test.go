//go:build cgo && linux

package cuda

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
	"github.com/s1q/s1q/engine/device"
)

func TestKernelAttentionBothWays(t *testing.T) {
	for _, shape := range []attentionShape{{2, 256, 32, true, true}, {8, 256, 32, true, true}, {8, 128, 64, true, false}} {
		t.Run(fmt.Sprint(shape), func(t *testing.T) {
			againstCPU(t, roundedInside, bothKernelSets, func(r *rig) {
				r.capacity.BothWays = true
				pass, out, projected := shape.in(r)
				r.start(pass, nil)
				// The second batch is longer than any that has a graph.
				for _, lengths := range [][]int{awkwardLengths, {1100}} {
					r.poisonRows(out, r.capacity.Rows(device.TokenRows))
					r.poisonRows(projected, r.capacity.Rows(device.TokenRows))
					rows, _ := r.run(batchOf(r.random, lengths...), pass, projected)
					r.keep(fmt.Sprint(lengths), out, rows)
				}
			})
		})
	}
}

func TestBothWaysPackingAndPausingChangeNoBit(t *testing.T) {
	for name, options := range bothAdapterModes {
		t.Run(name, func(t *testing.T) {
			options.SelectionDir = os.Getenv("S1Q_TEST_SELECTIONS")
			capacity := device.Capacity{Tokens: 256, Sequences: 4, PromptTokens: 9000, Patches: 256, Images: 1, BothWays: true}
			l := load(t, options, checkpointtest.Small(), capacity)
			prompts := batchOf(rand.New(rand.NewPCG(1, 2)), 1, 64, 70, 8500, 3100, 100).Sequences
			var want, got [][]float32
			for i := range prompts {
				want = append(want, l.run(l.textAdapter, prompts[i:i+1]...)...)
			}
			if replays := l.Stats().GraphReplays; replays != 4 {
				t.Errorf("%d graphs were replayed for 4 short prompts", replays)
			}
			for layer := range l.layout.Steps {
				must(t, l.Poison(nil, nil))
				got = l.run(l.textAdapter, prompts[:3]...)
				for track := range device.Track(3) {
					steps := device.Steps{From: layer, To: layer + 1, Track: track}
					outputs, err := l.Run(&device.Batch{Sequences: prompts[3+track:][:1], Steps: steps}, l.model.Layers(steps))
					must(t, err)
					got = slices.Concat(got, outputs)
				}
			}
			requireEqualLogits(t, got, want)
		})
	}
}

func TestEveryLongPromptHasACheckedSize(t *testing.T) {
	for _, batchTokens := range []int{64, 320, 2048} {
		capacity := device.Capacity{Tokens: batchTokens, Sequences: 4, PromptTokens: 9001, BothWays: true}
		batch := textBatch{sizes: textSizes(capacity), longRows: longRows(capacity)}
		tokens := make([]int32, capacity.PromptTokens)
		for length := batchTokens + 1; length <= len(tokens); length++ {
			padded := batch.sizeOf(&device.Batch{Sequences: []device.Sequence{{Tokens: tokens[:length]}}}).tokens
			if padded < length || padded%block != 0 || padded-length >= max(block, length/16) || padded > capacity.Rows(device.TokenRows) {
				t.Fatalf("%d tokens are padded to %d", length, padded)
			}
		}
	}
}
