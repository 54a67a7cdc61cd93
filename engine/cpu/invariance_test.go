package cpu

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
	"github.com/s1q/s1q/engine/cpu/internal/kernel"
	"github.com/s1q/s1q/engine/device"
)

// eachKernelSet gives a test one model on two devices: on one thread, and on three.
func eachKernelSet(t *testing.T, test func(t *testing.T, alone, other *rig, random *rand.Rand)) {
	config := checkpointtest.Small()
	config.Hidden, config.QueryHeads, config.KVHeads, config.KeyHeads, config.ValueHeads = 64, 2, 1, 1, 2
	source := checkpointtest.Open(t, config, 1)
	for _, kernels := range kernel.Available() {
		t.Run(kernels.Name(), func(t *testing.T) {
			one, three := New(1), New(3)
			one.kernels, three.kernels = kernels, kernels
			test(t, newRig(t, one, source, 512, 512), newRig(t, three, source, 512, 512), rand.New(rand.NewPCG(1, 2)))
		})
	}
}

func TestPackingChangesNoBit(t *testing.T) {
	eachKernelSet(t, func(t *testing.T, alone, other *rig, random *rand.Rand) {
		other.used.Pages = other.counts.Pages
		other.reset()
		var packed []device.Sequence
		var want [][]float32
		// Together these pass tileRows, so one of them lies across two tiles.
		for _, length := range []int{1, 63, 2, 64, 3, 65, 70, 131} {
			sequence := other.prompt(randomTokens(random, length))
			if length == 70 {
				sequence.Reads = nil
			} else {
				want = append(want, alone.run(textAdapter, alone.prompt(sequence.Tokens))...)
			}
			packed = append(packed, sequence)
		}
		got := other.run(textAdapter, packed...)
		if len(got) != len(want) {
			t.Fatalf("got %d rows of logits, want %d", len(got), len(want))
		}
		for i := range want {
			requireSameBits(t, fmt.Sprint("read row ", i), got[i], want[i])
		}
	})
}

func TestSplittingChangesNoBit(t *testing.T) {
	eachKernelSet(t, func(t *testing.T, alone, other *rig, random *rand.Rand) {
		other.used = other.counts
		for _, length := range []int{129, 130, 192} {
			alone.reset()
			other.reset()
			tokens := randomTokens(random, length)
			rest := other.prompt(tokens)
			for boundary := block; boundary < length; boundary += block {
				var head device.Sequence
				head, rest = other.split(rest, boundary)
				other.run(textAdapter, other.prompt(randomTokens(random, 5)), head)
				must(t, other.Poison(nil, nil))
			}
			requireSameBits(t, fmt.Sprint(length, " tokens"), other.run(textAdapter, rest)[0], alone.run(textAdapter, alone.prompt(tokens))[0])
		}
	})
}

func TestAReadRowIsTheLastRowOfItsPrefix(t *testing.T) {
	eachKernelSet(t, func(t *testing.T, alone, other *rig, random *rand.Rand) {
		whole := other.prompt(randomTokens(random, 200))
		whole.Reads = []int{0, 5, 9, 63, 64, 198}
		head, tail := other.split(whole, block)
		got := append(other.run(textAdapter, head), other.run(textAdapter, tail)...)
		for i, token := range whole.Reads {
			requireSameBits(t, fmt.Sprint("token ", token), got[i], alone.run(textAdapter, alone.prompt(whole.Tokens[:token+1]))[0])
		}
	})
}

func TestStatesSavedOnTheWayResumeExactly(t *testing.T) {
	eachKernelSet(t, func(t *testing.T, _, r *rig, random *rand.Rand) {
		whole := r.prompt(randomTokens(random, 140))
		early, fromEarly := r.split(whole, 64)
		late, fromLate := r.split(whole, 128)
		whole.Saves = append(late.Saves, early.Saves...)
		want := r.run(textAdapter, whole)[0]
		for _, tail := range []device.Sequence{fromLate, fromEarly, fromLate} {
			must(t, r.Poison(tail.Pages[tail.Start/block:], nil))
			requireSameBits(t, fmt.Sprint("resumed at ", tail.Start), r.run(textAdapter, tail)[0], want)
		}
	})
}

func TestPackingPausingAndOvertakingInTheTowerChangeNoBit(t *testing.T) {
	eachKernelSet(t, func(t *testing.T, alone, other *rig, random *rand.Rand) {
		const offset = 58 // so that the image lies across a block boundary
		tokens := randomTokens(random, 90)
		var images []device.Image
		var want [][]float32
		for _, size := range [][2]int{{96, 224}, {224, 96}, {128, 128}} {
			pixels := randomPixels(random, size[0], size[1])
			image := alone.image(size[0], size[1], pixels)
			alone.encode(0, alone.model.TowerSteps(), image)
			want = append(want, alone.run(imageAdapter, alone.imagePrompt(tokens, offset, image))...)
			images = append(images, other.image(size[0], size[1], pixels))
		}
		for step := range other.model.TowerSteps() {
			other.encode(step, step+1, images[:2]...)
			other.encodeSteps(device.Steps{From: step, To: step + 1, Track: 1}, images[2])
			other.run(textAdapter, other.prompt(tokens[:3]))
			must(t, other.Poison(nil, nil))
		}
		for i, image := range images {
			head, tail := other.split(other.imagePrompt(tokens, offset, image), block)
			other.run(imageAdapter, head)
			requireSameBits(t, fmt.Sprint("image ", i), other.run(imageAdapter, tail)[0], want[i])
		}
	})
}
