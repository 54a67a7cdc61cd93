package batch

import (
	"context"
	"slices"
	"testing"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/cache"
)

// rig is a scheduler that a test steps by hand.
type rig struct {
	*Scheduler
	t      testing.TB
	device *symbolic
}

func roomy() Config {
	return Config{
		Capacity:   device.Capacity{Tokens: 2048, Sequences: 64, PromptTokens: 32768, Patches: 65536, Images: 16},
		Pools:      device.Pools{Pages: 2000, States: 60, FeatureRows: 40000},
		Budget:     cache.Budget{Pages: 1200, States: 40},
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
	return &rig{newScheduler(dev, config), t, dev}
}

func (r *rig) turn() bool {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	worked := r.step()
	if r.err != nil {
		r.t.Fatal(r.err)
	}
	return worked
}

// submit makes each prompt a round of its own, as the questions of a job are.
func (r *rig) submit(spec Spec, prompts ...cache.Prompt) *Job {
	rounds := make([]*Round, len(prompts))
	for i := range prompts {
		rounds[i] = &Round{Prompts: prompts[i : i+1]}
	}
	return r.Submit(context.Background(), spec, rounds)
}

// finish runs the device until the job's prompts are done, and counts the tokens they skipped.
func (r *rig) finish(job *Job) (skipped int) {
	r.t.Helper()
	for len(job.prompts) > 0 {
		if !r.turn() {
			r.t.Fatal("the scheduler is stuck")
		}
	}
	for len(job.done) > 0 {
		round := <-job.done
		r.verify(job, round)
		skipped += round.Skipped
	}
	job.Close()
	return skipped
}

func (r *rig) decide(spec Spec, prompts ...cache.Prompt) (skipped int) {
	r.t.Helper()
	return r.finish(r.submit(spec, prompts...))
}

func (r *rig) verify(job *Job, round *Round) {
	r.t.Helper()
	for i, prompt := range round.Prompts {
		if round.Logits[i] != expected(job.spec, prompt) {
			r.t.Fatalf("a prompt of %d tokens was computed from something else", len(prompt.Tokens))
		}
	}
}

func (r *rig) audit() {
	r.t.Helper()
	r.turn() // gives up an image that nobody waits for
	if err := r.cache.Audit(); err != nil {
		r.t.Fatal(err)
	}
}

// text joins runs of tokens, each given as a value and a count.
func text(head int, runs ...int) cache.Prompt {
	prompt := cache.Prompt{Head: head}
	for run := range slices.Chunk(runs, 2) {
		prompt.Tokens = append(prompt.Tokens, slices.Repeat([]int32{int32(run[0])}, run[1])...)
	}
	prompt.Positions = make([]device.Position, len(prompt.Tokens))
	return prompt
}

const imageOffset = 79

// screenshot is an image of some tokens, with the prompts of its questions.
func screenshot(pixels byte, tokens, questions, tail int) (Spec, []cache.Prompt) {
	spec := Spec{Adapter: 1, Image: &device.Image{Width: 32 * tokens, Height: 32, Pixels: []byte{pixels}}}
	prompts := make([]cache.Prompt, questions)
	for i := range prompts {
		prompts[i] = text(imageOffset, 1, imageOffset, 2, tokens, 10+i, tail)
		prompts[i].Image = &cache.Image{Digest: [32]byte{pixels, byte(tokens), byte(tokens >> 8)}, Offset: imageOffset, Tokens: tokens}
	}
	return spec, prompts
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
