package cpu

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/model"
)

const (
	textAdapter = iota
	imageAdapter
	noAdapter

	tokenSide = 2 * device.PatchSide
)

// rig is a model on a CPU device. It hands out pages, states and feature rows in turn.
type rig struct {
	testing.TB
	*Device
	model        *model.Model
	counts, used device.Pools
	adapters     []device.Adapter
	slotsUsed    int
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func newRig(tb testing.TB, dev *Device, source checkpointtest.Random, tokens, patches int) *rig {
	tb.Helper()
	return newRigOf(tb, dev, source, device.Capacity{
		Tokens: roundUp(tokens, block), Sequences: 16, Reads: block, PromptTokens: tokens, Patches: patches, Images: 4, Slots: 8,
	})
}

func newRigOf(tb testing.TB, dev *Device, source checkpointtest.Random, capacity device.Capacity) *rig {
	tb.Helper()
	tb.Cleanup(func() { must(tb, dev.Close()) })
	options := model.Options{
		Adapters:      []checkpoint.Adapter{source.Text, source.Multimodal, nil},
		VisionAdapter: imageAdapter,
		Capacity:      capacity,
		ReadOut:       checkpointtest.Letters,
	}
	loaded, err := model.Load(dev, source.Checkpoint, options)
	must(tb, err)
	r := &rig{TB: tb, Device: dev, model: loaded}
	r.counts = device.Pools{Pages: capacity.PromptTokens/block + 16, States: 32, FeatureRows: capacity.Patches / capacity.MergedPatches()}
	must(tb, dev.Reserve(loaded.Layout(), options.Capacity, r.counts))
	must(tb, dev.Prepare(loaded.Adapters(), loaded.Language, nil))
	r.adapters = loaded.Adapters()
	for _, adapter := range r.adapters {
		r.place(adapter)
	}
	return r
}

func (r *rig) place(adapter device.Adapter) {
	must(r, r.Place(adapter, take[device.Slot](&r.slotsUsed, adapter.Slots())))
}

func take[Index ~int32](used *int, count int) []Index {
	indices := make([]Index, count)
	for i := range indices {
		indices[i] = Index(*used + i)
	}
	*used += count
	return indices
}

// reset frees the pools, and poisons them.
func (r *rig) reset() {
	must(r, r.Poison(take[device.Page](new(int), r.used.Pages), take[device.State](new(int), r.used.States)))
	r.used = device.Pools{}
}

func (r *rig) newState() device.State {
	return take[device.State](&r.used.States, 1)[0]
}

func (r *rig) image(width, height int, pixels []byte) device.Image {
	features := take[device.FeatureRow](&r.used.FeatureRows, width*height/(tokenSide*tokenSide))
	return device.Image{Width: width, Height: height, Adapter: r.adapters[imageAdapter], Pixels: pixels, Features: features}
}

func (r *rig) encode(from, to int, images ...device.Image) {
	r.Helper()
	r.encodeSteps(device.Steps{From: from, To: to}, images...)
}

func (r *rig) encodeSteps(steps device.Steps, images ...device.Image) {
	r.Helper()
	must(r, r.RunTower(&device.ImageBatch{Images: images, Steps: steps}, r.model.Tower(steps)))
}

func (r *rig) run(adapter int, sequences ...device.Sequence) [][]float32 {
	r.Helper()
	for i := range sequences {
		sequences[i].Adapter = r.adapters[adapter]
	}
	logits, err := r.Run(&device.Batch{Sequences: sequences}, r.model.Language)
	must(r, err)
	return logits
}

// prompt is a whole sequence of text.
func (r *rig) prompt(tokens []int32) device.Sequence {
	sequence := device.Sequence{Tokens: tokens, Pages: take[device.Page](&r.used.Pages, ceilDiv(len(tokens), block)), Reads: []int{len(tokens) - 1}}
	for i := range int32(len(tokens)) {
		sequence.Positions = append(sequence.Positions, device.Position{i, i, i})
	}
	return sequence
}

// imagePrompt is a whole sequence in which the tokens from offset on stand for an image.
func (r *rig) imagePrompt(tokens []int32, offset int, image device.Image) device.Sequence {
	sequence := r.prompt(tokens)
	sequence.Images = []device.FeatureRun{{Offset: offset, Count: len(image.Features), First: image.Features[0]}}
	first, across, down := int32(offset), int32(image.Width/tokenSide), int32(image.Height/tokenSide)
	for i := range int32(len(tokens) - offset) {
		after := first + max(across, down) + i - across*down
		sequence.Positions[first+i] = device.Position{after, after, after}
		if i < across*down {
			sequence.Positions[first+i] = device.Position{first, first + i/across, first + i%across}
		}
	}
	return sequence
}

// split cuts a sequence at a boundary, and passes the state across.
func (r *rig) split(whole device.Sequence, boundary int) (head, tail device.Sequence) {
	count, state := boundary-whole.Start, r.newState()
	head, tail = whole, whole
	head.Tokens, head.Positions, head.Pages = whole.Tokens[:count], whole.Positions[:count], whole.Pages[:boundary/block]
	head.Saves, head.Images = []device.Save{{Boundary: boundary, State: state}}, clip(whole.Images, 0, count)
	head.Reads, tail.Reads = nil, nil
	for _, offset := range whole.Reads {
		if offset < count {
			head.Reads = append(head.Reads, offset)
		} else {
			tail.Reads = append(tail.Reads, offset-count)
		}
	}
	tail.Tokens, tail.Positions = whole.Tokens[count:], whole.Positions[count:]
	tail.Start, tail.Resume, tail.Images = boundary, state, clip(whole.Images, count, len(whole.Tokens))
	return head, tail
}

func clip(runs []device.FeatureRun, from, to int) (clipped []device.FeatureRun) {
	for _, run := range runs {
		if first, end := max(from, run.Offset), min(to, run.Offset+run.Count); first < end {
			clipped = append(clipped, device.FeatureRun{Offset: first - from, Count: end - first, First: run.First + device.FeatureRow(first-run.Offset)})
		}
	}
	return clipped
}

func randomTokens(random *rand.Rand, count int) []int32 {
	tokens := make([]int32, count)
	for i := range tokens {
		tokens[i] = random.Int32N(1024)
	}
	return tokens
}

func randomPixels(random *rand.Rand, width, height int) []byte {
	pixels := make([]byte, 3*width*height)
	for i := range pixels {
		pixels[i] = byte(random.Uint32())
	}
	return pixels
}

// requireSameBits fails on NaN too.
func requireSameBits(tb testing.TB, what string, got, want []float32) {
	tb.Helper()
	for i := range want {
		if got[i] != want[i] || math.Signbit(float64(got[i])) != math.Signbit(float64(want[i])) {
			tb.Fatalf("%s: logit %d is %v, want %v", what, i, got[i], want[i])
		}
	}
}
