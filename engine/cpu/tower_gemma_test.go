package cpu

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
	"github.com/s1q/s1q/engine/device"
)

func TestPackingPausingAndOvertakingInGemmasTowersChangeNoBit(t *testing.T) {
	for _, size := range []string{"31b", "12b", "e2b"} {
		t.Run(size, func(t *testing.T) {
			base, adapterFiles := checkpointtest.SmallGemma()[size].Files(1)
			source, err := checkpoint.Form{}.Open(base)
			must(t, err)
			adapter, err := source.OpenAdapter(adapterFiles, ".")
			must(t, err)
			r := newRigOf(t, New(0), checkpointtest.Random{Checkpoint: source, Multimodal: adapter}, device.Capacity{
				Tokens: block, Sequences: 1, PromptTokens: block, Patches: 1024, Merge: source.Config.Vision.Merge, Images: 2, Slots: 1,
			})
			features := func(image device.Image) (values []float32) {
				for _, row := range image.Features {
					values = append(values, r.feature(row)...)
				}
				return values
			}

			random := rand.New(rand.NewPCG(1, 2))
			var images []device.Image
			var want [][]float32
			// Each has a token whose patches lie in two blocks.
			for i, tokens := range [][2]int{{3, 5}, {8, 1}, {2, 4}} {
				width, height := 48*tokens[0], 48*tokens[1]
				image := device.Image{Width: width, Height: height, Pixels: randomPixels(random, width, height), Adapter: r.adapters[imageAdapter+i%2]}
				image.Features = take[device.FeatureRow](&r.used.FeatureRows, tokens[0]*tokens[1])
				r.encode(0, r.model.TowerSteps(), image)
				want = append(want, features(image))
				image.Features = take[device.FeatureRow](&r.used.FeatureRows, len(image.Features))
				images = append(images, image)
			}
			for step := range r.model.TowerSteps() {
				r.encode(step, step+1, images[:2]...)
				r.encodeSteps(device.Steps{From: step, To: step + 1, Track: 1}, images[2])
			}
			for i, image := range images {
				if slices.Max(want[i]) <= 0 {
					t.Fatalf("image %d has no features", i)
				}
				requireSameBits(t, fmt.Sprint("image ", i), features(image), want[i])
			}
		})
	}
}
