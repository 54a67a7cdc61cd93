package batch

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/cache"
)

func TestBatchesAreFilledToTheBrim(t *testing.T) {
	r := newRig(t, uncached())
	for i := range 64 {
		r.submit(Spec{}, text(0, i, 712))
	}
	for r.turn() {
	}
	for _, sequences := range r.device.batches[:len(r.device.batches)-1] {
		tokens := 0
		for _, sequence := range sequences {
			tokens += len(sequence.Tokens)
		}
		if tokens <= 2048-block {
			t.Errorf("a batch has %d tokens", tokens)
		}
	}
}

func TestAShortJobNeverWaitsForLongOnes(t *testing.T) {
	for name, want := range map[string]struct {
		spec   Spec
		passes int
	}{"no adapter": {Spec{}, 1}, "an adapter that needs its slot": {Spec{Adapter: adapters[2]}, 2}, "alone": {Spec{Alone: true}, 2}} {
		r := newRig(t, uncached())
		var long []*Ticket
		for i := range 6 {
			long = append(long, r.submit(Spec{Adapter: adapters[1]}, text(0, i, 15000)))
		}
		for i := 0; len(long[5].tasks) > 0; i++ {
			before := len(r.device.batches)
			r.decide(want.spec, text(0, i, 200))
			if passes := len(r.device.batches) - before; passes > want.passes || i > 400 {
				t.Fatalf("%s: short job %d took %d passes", name, i, passes)
			}
			if i == 0 || want.spec != (Spec{}) {
				r.turn()
			}
		}
	}
}

func TestALongJobFinishesUnderAFlood(t *testing.T) {
	// The second flood's jobs hold their pages for several passes, and leave the long one too few.
	for _, flood := range []int{200, 20000} {
		r := newRig(t, uncached())
		r.submit(Spec{}, text(0, 2, flood))
		r.turn()
		long := r.submit(Spec{}, text(0, 1, 32768))
		for i := 0; len(long.tasks) > 0; i++ {
			if i > 60 {
				t.Fatalf("the long job starves under jobs of %d tokens", flood)
			}
			for range 1 + 2048/flood {
				r.submit(Spec{}, text(0, 2, flood))
			}
			r.turn()
		}
		r.finish(long)
	}
}

func TestAnExpiredJobGetsNoMoreDeviceTime(t *testing.T) {
	r := newRig(t, roomy())
	ctx, cancel := context.WithCancel(t.Context())
	spec, prompts := screenshot(1, 880, 1, 10)
	r.submitRounds(ctx, Spec{}, []*Round{{Inputs: append(prompts[:0:0], text(0, 1, 9000))}})
	r.turn()
	r.submitRounds(ctx, spec, []*Round{{Inputs: prompts}})
	cancel()
	r.decide(Spec{}, text(0, 2, 100))
	equal(t, "tokens", r.device.tokens, 2048+100)
	equal(t, "tower passes", len(r.device.towers), 0)
	r.audit()
}

func TestAJobAloneHasItsPassesToItself(t *testing.T) {
	r := newRig(t, roomy())
	for i, alone := range []bool{false, true, false, true} {
		r.submit(Spec{Alone: alone}, text(0, i, 100+i))
	}
	for r.turn() {
	}
	var sizes []int
	for _, sequences := range r.device.batches {
		sizes = append(sizes, len(sequences))
	}
	if !slices.Equal(sizes, []int{2, 1, 1}) {
		t.Errorf("batches of %v", sizes)
	}
}

func TestOrdinaryImagesShareOneTowerPass(t *testing.T) {
	for tokens, images := range map[int]int{880: 3, 2040: 1} {
		r := newRig(t, roomy())
		for i := range 4 {
			spec, prompts := screenshot(byte(i), tokens, 1, 10)
			r.submit(spec, prompts...)
		}
		r.turn()
		equal(t, "images", len(r.device.towers[0].Images), images)
		equal(t, "steps", r.device.towers[0].Steps, device.Steps{To: towerSteps})
	}
}

func TestALargeImageLetsTextThroughBetweenItsSteps(t *testing.T) {
	r := newRig(t, roomy())
	spec, prompts := screenshot(1, 8160, 1, 10)
	large := r.submit(spec, prompts...)
	for step := range towerSteps {
		r.decide(Spec{}, text(0, step, 200))
		equal(t, "tower passes", len(r.device.towers), step)
	}
	r.finish(large)
	r.audit()
}

// idle computes nothing, which leaves the scheduler's own time.
type idle struct {
	device.HostTier
	outputs [64][]float32
}

func (d *idle) Place(device.Adapter, []device.Slot) error { return nil }
func (d *idle) Run(*device.Batch) ([][]float32, error)    { return d.outputs[:], nil }
func (d *idle) RunTower(*device.ImageBatch) error         { return nil }

// BenchmarkBetweenPasses is the time for which a GPU waits, with 64 jobs of three questions.
func BenchmarkBetweenPasses(b *testing.B) {
	config := roomy()
	config.Pools.Pages, config.Pools.States, config.Budget = 6230, 457, cache.Budget{Pages: 5461, States: 437}
	r := &rig{Scheduler: newScheduler(&idle{}, config), t: b}
	jobs, sent := make([]*Ticket, 64), 0
	var spent time.Duration
	for b.Loop() {
		for i, job := range jobs {
			if job != nil && len(job.tasks) > 0 {
				continue
			}
			if sent++; job != nil {
				job.Close()
			}
			jobs[i] = r.submit(Spec{}, text(450, 3*i, 450, sent, 450), text(450, 3*i+1, 450, sent, 450), text(450, 3*i+2, 450, sent, 450))
		}
		began := time.Now()
		r.turn()
		spent += time.Since(began)
	}
	b.ReportMetric(float64(spent.Nanoseconds())/float64(b.N), "ns/op")
}
