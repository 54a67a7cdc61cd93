package batch

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/cache"
)

// rig is a scheduler that a test steps by hand.
type rig struct {
	*Scheduler
	t                     testing.TB
	device                *symbolic
	clock                 time.Time
	heldPixels, decodings int
	pending               []func() // errands under way
}

func roomy() Config {
	return Config{
		Capacity:   device.Capacity{Tokens: 2048, Sequences: 64, PromptTokens: 32768, Patches: 65536, Images: 16, Slots: 1},
		Pools:      device.Pools{Pages: 2000, States: 60, FeatureRows: 49152 + 60*cache.TailRows},
		Spare:      cache.Spare{Pages: 256, FeatureRows: 16384},
		Budget:     cache.Budget{Pages: 1200, States: 40},
		Layers:     layers,
		TowerSteps: towerSteps,
	}
}

func uncached() Config {
	config := roomy()
	config.Pools.Pages, config.Pools.States, config.Budget, config.Isolate = 769, 20, cache.Budget{}, true
	return config
}

func newRig(t testing.TB, config Config) *rig {
	dev := newSymbolic(config)
	r := &rig{Scheduler: newScheduler(dev, config), t: t, device: dev, clock: time.Now()}
	r.now = func() time.Time { return r.clock }
	r.spawn = func(errand func()) { r.pending = append(r.pending, errand) }
	return r
}

func (r *rig) turn() bool {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	worked := r.runPass()
	if !worked {
		r.lookAhead()
	}
	if r.err != nil {
		r.t.Fatal(r.err)
	}
	return worked
}

// submit makes each prompt a round of its own, as the questions of a job are.
func (r *rig) submit(spec Spec, prompts ...cache.Input) *Ticket {
	rounds := make([]*Round, len(prompts))
	for i := range prompts {
		rounds[i] = &Round{Inputs: prompts[i : i+1]}
	}
	return r.submitRounds(context.Background(), spec, rounds)
}

func (r *rig) submitRounds(ctx context.Context, spec Spec, rounds []*Round) *Ticket {
	return r.Submit(ctx, spec, r.decode(rounds[0].Inputs[0]), rounds)
}

// decode gives each image its digest for pixels.
func (r *rig) decode(input cache.Input) *Pixels {
	if input.Images == nil {
		return nil
	}
	r.heldPixels++
	r.decodings++
	pixels := &Pixels{Release: func() { r.heldPixels-- }}
	for _, image := range input.Images {
		pixels.Images = append(pixels.Images, device.Image{Width: 32 * image.Tokens, Height: 32, Pixels: image.Digest[:]})
	}
	return pixels
}

// supply answers a request for pixels, and reports whether there was one.
func (r *rig) supply(job *Ticket, input cache.Input) bool {
	select {
	case <-job.needsPixels:
		job.Supply(r.decode(input))
		return true
	default:
		return false
	}
}

// finish runs the device until the job's prompts are done, and counts the tokens they skipped.
func (r *rig) finish(job *Ticket) (skipped int) {
	r.t.Helper()
	for len(job.tasks) > 0 {
		if worked := r.turn(); !r.endErrands() && !worked && !r.supply(job, job.rounds[0].Inputs[0]) {
			r.t.Fatal("the scheduler is stuck")
		}
	}
	for len(job.done) > 0 {
		round := <-job.done
		r.verify(round)
		skipped += round.Skipped
	}
	job.Close()
	return skipped
}

func (r *rig) decide(spec Spec, prompts ...cache.Input) (skipped int) {
	r.t.Helper()
	return r.finish(r.submit(spec, prompts...))
}

func (r *rig) verify(round *Round) {
	r.t.Helper()
	for i, prompt := range round.Inputs {
		if !slices.EqualFunc(round.Outputs[i], expected(prompt), slices.Equal) {
			r.t.Fatalf("a prompt of %d tokens was computed from something else", len(prompt.Tokens))
		}
	}
}

func (r *rig) audit() {
	r.t.Helper()
	r.turn() // gives up an image that nobody waits for
	r.endErrands()
	if err := r.cache.Audit(); err != nil {
		r.t.Fatal(err)
	}
	if r.heldPixels != 0 {
		r.t.Fatalf("%d jobs' pixels are still held", r.heldPixels)
	}
}

// text joins runs of tokens, each given as a value and a count.
func text(head int, runs ...int) cache.Input {
	prompt := cache.Input{Head: head}
	for run := range slices.Chunk(runs, 2) {
		prompt.Tokens = append(prompt.Tokens, slices.Repeat([]int32{int32(run[0])}, run[1])...)
	}
	prompt.Positions = make([]device.Position, len(prompt.Tokens))
	return prompt
}

const imageOffset = 79

// screenshot is an image of some tokens, with the prompts of its questions.
func screenshot(pixels byte, tokens, questions, tail int) (Spec, []cache.Input) {
	return Spec{Adapter: adapters[1]}, pictures(questions, tail, [2]int{int(pixels), tokens})
}

// pictures gives the prompts of some questions about images, each given as its pixels and its tokens.
func pictures(questions, tail int, images ...[2]int) []cache.Input {
	runs, offset := []int{1, imageOffset}, imageOffset
	var placed []cache.Image
	for _, image := range images {
		pixels, tokens := image[0], image[1]
		placed = append(placed, cache.Image{Digest: [32]byte{byte(pixels), byte(tokens), byte(tokens >> 8)}, Offset: offset, Tokens: tokens})
		runs, offset = append(runs, 2, tokens, 3, 2), offset+tokens+2
	}
	runs = runs[:len(runs)-2]
	prompts := make([]cache.Input, questions)
	for i := range prompts {
		prompts[i] = text(imageOffset, slices.Concat(runs, []int{10 + i, tail})...)
		prompts[i].Images = placed
	}
	return prompts
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
