package batch

import (
	"slices"
	"testing"
	"time"

	"github.com/s1q/s1q/engine/internal/cache"
)

func withSlots(t *testing.T, slots int) *rig {
	config := roomy()
	config.Capacity.Slots = slots
	return newRig(t, config)
}

// passesOf runs a short job on each of these adapters, all at once, and gives the adapters of each pass.
func (r *rig) passesOf(priority cache.Priority, numbers ...int) (passes [][]int) {
	before := len(r.device.batches)
	var jobs []*Ticket
	for _, number := range numbers {
		jobs = append(jobs, r.submit(Spec{Adapter: adapters[number], Priority: priority}, text(0, 1, 30)))
	}
	for _, job := range jobs {
		r.finish(job)
	}
	for _, sequences := range r.device.batches[before:] {
		var pass []int
		for _, sequence := range sequences {
			pass = append(pass, slices.IndexFunc(adapters, func(a Adapter) bool { return a.Weights == sequence.Adapter }))
		}
		passes = append(passes, pass)
	}
	return passes
}

func equalPasses(t *testing.T, got [][]int, want ...[]int) {
	t.Helper()
	if !slices.EqualFunc(got, want, slices.Equal) {
		t.Errorf("the passes had the adapters %v, want %v", got, want)
	}
}

func TestAPassMixesAdaptersAsFarAsTheSlotsGo(t *testing.T) {
	// Adapter 8 takes three slots, and the base model none.
	equalPasses(t, withSlots(t, 4).passesOf(cache.Live, 1, 2, 8, 0, 3, 1, 4, 5), []int{1, 2, 0, 3, 1, 4}, []int{8, 5})
	equalPasses(t, withSlots(t, 1).passesOf(cache.Live, 1, 2, 1), []int{1, 1}, []int{2})
}

func TestBulkLeavesLiveAdaptersTheirSlots(t *testing.T) {
	r := withSlots(t, 4)
	r.passesOf(cache.Live, 1, 2)
	equalPasses(t, r.passesOf(cache.Bulk, 3, 4, 5, 1), []int{3, 4, 1}, []int{5})
	r.passesOf(cache.Live, 1, 2)
	equal(t, "placements", r.Stats().Placements, 5)

	equalPasses(t, r.passesOf(cache.Bulk, 8), []int{8})
	r.clock = r.clock.Add(liveMemory + time.Second)
	equalPasses(t, r.passesOf(cache.Bulk, 3, 4, 5, 6), []int{3, 4, 5, 6})
}

func TestBesideLiveJobsABulkPassPlacesFewAdapters(t *testing.T) {
	r := withSlots(t, 8)
	r.passesOf(cache.Live, 1)
	equalPasses(t, r.passesOf(cache.Bulk, 2, 3, 4, 5, 6), []int{2, 3}, []int{4, 5}, []int{6})
}

func TestTheCacheFollowsTheDigest(t *testing.T) {
	r, prompt := withSlots(t, 1), text(64, 1, 64, 2, 1)
	r.decide(Spec{Adapter: adapters[1]}, prompt)
	equal(t, "another adapter in the same slot", r.decide(Spec{Adapter: adapters[2]}, prompt), 0)
	equal(t, "the first, placed again", r.decide(Spec{Adapter: adapters[1]}, prompt), 64)
}
