package cpu

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
	"github.com/s1q/s1q/engine/device"
)

func bothWaysRig(t *testing.T, source checkpointtest.Random) *rig {
	return newRigOf(t, New(2), source, device.Capacity{Tokens: 192, Sequences: 4, PromptTokens: 320, Slots: 8, BothWays: true})
}

func TestBothWaysARowSeesTheLastToken(t *testing.T) {
	source := checkpointtest.Open(t, checkpointtest.Small(), 1)
	for r, sees := range map[*rig]bool{bothWaysRig(t, source): true, newRig(t, New(2), source, 192, 0): false} {
		prompt := r.prompt(randomTokens(rand.New(rand.NewPCG(1, 2)), 70))
		prompt.Reads = []int{0}
		before := r.run(textAdapter, prompt)[0]
		prompt.Tokens[69]++
		if same := slices.Equal(r.run(textAdapter, prompt)[0], before); same == sees {
			t.Errorf("both ways is %t, and that the first row stayed the same is %t", sees, same)
		}
	}
}

func TestBothWaysPackingAndPausingChangeNoBit(t *testing.T) {
	r, random := bothWaysRig(t, checkpointtest.Open(t, checkpointtest.Small(), 1)), rand.New(rand.NewPCG(1, 2))
	var prompts []device.Sequence
	var want [][]float32
	for _, length := range []int{1, 64, 70, 200, 5} {
		prompt := r.prompt(randomTokens(random, length))
		prompt.Adapter, prompt.Pages = r.adapters[textAdapter], nil
		prompts, want = append(prompts, prompt), append(want, r.run(textAdapter, prompt)...)
	}
	var got [][]float32
	for layer := range r.layout.Steps {
		must(t, r.Poison(nil, nil))
		got = r.run(textAdapter, prompts[:3]...)
		for track, prompt := range prompts[3:] {
			steps := device.Steps{From: layer, To: layer + 1, Track: device.Track(track)}
			outputs, err := r.Run(&device.Batch{Sequences: []device.Sequence{prompt}, Steps: steps}, r.model.Layers(steps))
			must(t, err)
			got = append(got, outputs...)
		}
	}
	for i := range want {
		requireSameBits(t, fmt.Sprint("prompt ", i), got[i], want[i])
	}
}
