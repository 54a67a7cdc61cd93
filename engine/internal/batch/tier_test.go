package batch

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/cache"
)

// hostOnly has the working pools of a real card, and no budget on it.
func hostOnly(hostPages int) Config {
	config := uncached()
	config.Isolate, config.Host = false, cache.Host{Pages: hostPages, Lead: hostPages, StatePages: statePages}
	return config
}

// newGrownRig has taken all its host memory.
func newGrownRig(t *testing.T, config Config) *rig {
	r := newRig(t, config)
	r.turn()
	r.endErrands()
	return r
}

// headed is a prompt whose head of ten blocks is worth keeping.
func headed(token int) cache.Input {
	return text(640, token, 640, 9, 300)
}

func TestEpisodesKeepHittingAndPassesStayFullWithNoBudgetOnTheDevice(t *testing.T) {
	const episodes, steps = 64, 4
	play := func(config Config) (r *rig, waits int) {
		r = newGrownRig(t, config)
		for i := range steps {
			var jobs []*Ticket
			for e := range episodes {
				jobs = append(jobs, r.submit(Spec{}, step(fmt.Sprint(e), 450, 100+e, 450, 2, 64*i+70, 10+i, 330)))
			}
			for slices.ContainsFunc(jobs, func(job *Ticket) bool { return len(job.tasks) > 0 }) {
				if !r.turn() {
					waits++
				}
				r.endErrands()
			}
			for _, job := range jobs {
				r.finish(job)
			}
		}
		r.audit()
		return r, waits
	}
	whole := roomy()
	whole.Pools.States, whole.Pools.Pages, whole.Budget = 300, 4000, cache.Budget{Pages: 3000, States: 280}
	want, _ := play(whole)
	got, waits := play(hostOnly(3000))
	equal(t, "tokens computed", got.device.tokens, want.device.tokens)
	if passes := len(got.device.batches); passes > len(want.device.batches)*12/10 || waits > steps {
		t.Errorf("%d passes against %d, and the device waited %d times", passes, len(want.device.batches), waits)
	}
}

func TestNothingIsCopiedOrPinnedWhileTheDeviceHasRoom(t *testing.T) {
	config := roomy()
	config.Host = cache.Host{Pages: 1000, Lead: 200, StatePages: statePages}
	r := newRig(t, config)
	for i := range 10 {
		r.decide(Spec{}, headed(100+i))
	}
	equal(t, "copies and host pages", len(r.device.copies)+len(r.device.host), 0)
	for i := range 60 {
		r.decide(Spec{}, headed(200+i))
	}
	for i := range 10 {
		equal(t, "skipped after the budget filled", r.decide(Spec{}, headed(100+i)), 640)
	}
	equal(t, "evictions", r.cache.Stats().Evictions, 0)
	r.audit()
}

func TestASnapshotIsComputedAgainWhenThatIsQuicker(t *testing.T) {
	// A token takes a microsecond, and a host page this many.
	for pageTime, want := range map[time.Duration]struct{ short, further int }{1: {128, 704}, 20: {128, 640}, 40: {0, 640}} {
		config := hostOnly(1000)
		r := newGrownRig(t, config)
		r.cache.TimePass(1000, time.Millisecond)
		r.device.afterCopy = func(c device.Copy) {
			r.clock = r.clock.Add(time.Duration(statePages+len(c.Pages)) * pageTime * time.Microsecond)
		}
		r.decide(Spec{}, text(128, 2, 128, 9, 10))
		r.decide(Spec{}, text(704, 1, 704, 9, 10))
		for i := range config.Pools.States {
			r.decide(Spec{}, headed(100+i))
		}
		equal(t, "two blocks", r.decide(Spec{}, text(0, 2, 128, 8, 10)), want.short)
		r.decide(Spec{}, text(640, 1, 640, 9, 10))
		equal(t, "one block more than the device has", r.decide(Spec{}, text(0, 1, 704, 8, 10)), want.further)
		r.audit()
	}
}

// crowd leaves heads in host memory alone, by following them with as many as the device has states.
func (r *rig) crowd(spec Spec, tokens ...int) {
	for _, token := range tokens {
		r.decide(spec, headed(token))
	}
	for i := range r.config.Pools.States {
		r.decide(Spec{}, text(128, 500+i, 128, 9, 1))
		r.decide(Spec{Priority: cache.Bulk}, text(128, 500+i, 128, 9, 1))
	}
}

func TestOnlyThePagesThatAreMissingCrossTheLink(t *testing.T) {
	r := newGrownRig(t, hostOnly(1000))
	r.decide(Spec{}, text(640, 1, 640, 9, 10))
	r.decide(Spec{}, text(896, 1, 896, 9, 10))
	equal(t, "stored", len(r.device.copies[1].Pages), 4)
	r.crowd(Spec{})
	equal(t, "the shorter", r.decide(Spec{}, text(640, 1, 640, 8, 10)), 640)
	equal(t, "the longer", r.decide(Spec{}, text(896, 1, 896, 8, 10)), 896)
	last := r.device.copies[len(r.device.copies)-1]
	equal(t, "fetched", !last.ToHost && len(last.Pages) == 4, true)
	r.audit()
}

func TestBulkEvictsNothingOfLivesFromHostMemory(t *testing.T) {
	r := newGrownRig(t, hostOnly(5*(10+statePages)))
	for i := range 4 {
		r.decide(Spec{}, headed(100+i))
	}
	for i := range 40 {
		r.decide(Spec{Priority: cache.Bulk}, headed(200+i))
	}
	r.decide(Spec{}, headed(104))
	for i := range 5 {
		equal(t, "skipped", r.decide(Spec{}, headed(100+i)), 640)
	}
	r.clock = r.clock.Add(time.Hour)
	r.decide(Spec{Priority: cache.Bulk}, headed(300))
	equal(t, "bulk's place, once live's are spent", r.decide(Spec{Priority: cache.Bulk}, headed(300)), 640)
	r.audit()
}

func TestALiveJobWaitsForNoCopyAndNoPassOfBulk(t *testing.T) {
	bulk := Spec{Priority: cache.Bulk}
	r := newGrownRig(t, hostOnly(1000))
	r.decide(Spec{}, headed(1))
	r.crowd(bulk, 2)
	waiting := []*Ticket{r.submit(bulk, headed(2)), r.submit(bulk, headed(3)), r.submit(bulk, text(0, 4, 9000))}
	r.turn()
	r.turn()
	stuck := r.pending
	equal(t, "bulk's fetch and store", len(stuck), 2)
	r.pending = nil

	job := r.submit(Spec{}, headed(1))
	equal(t, "live's fetch starts at once", len(r.pending), 1)
	equal(t, "a bulk pass meanwhile", r.turn(), false)
	equal(t, "skipped", r.finish(job), 640)
	r.pending = append(r.pending, stuck...)
	for _, job := range waiting {
		r.finish(job)
	}
	r.audit()
}

func TestAFetchIsNotKeptOutByStatesThatPausedJobsHold(t *testing.T) {
	config := hostOnly(1000)
	config.Pools.States = 3
	r := newGrownRig(t, config)
	r.crowd(Spec{}, 1)
	var paused []*Ticket
	for i := range config.Pools.States {
		paused = append(paused, r.submitRounds(t.Context(), Spec{}, []*Round{{Hold: 200, Inputs: []cache.Input{text(0, 20+i, 300)}}}))
		r.turn()
		r.endErrands()
	}
	equal(t, "skipped", r.decide(Spec{}, headed(1)), 640)
	for _, job := range paused {
		r.finish(job)
	}
	r.audit()
}

func TestHostMemoryDoesNotGrowForSupersededForks(t *testing.T) {
	config := hostOnly(5000)
	config.Host.Lead = 100
	r := newGrownRig(t, config)
	for i := range 60 {
		r.decide(Spec{}, step("e", 150, 1, 150, 2, 128*i, 10+i, 100))
	}
	// The last two forks, and the lead.
	if stores, pages := r.cache.Stats().Stores, len(r.device.host); stores < 50 || pages > 120+2*statePages+config.Host.Lead {
		t.Errorf("%d host pages were taken for %d stores", pages, stores)
	}
	r.audit()
}

func TestANonFiniteOutputDropsItsSnapshotsFromBothTiers(t *testing.T) {
	r := newGrownRig(t, hostOnly(1000))
	r.crowd(Spec{}, 1, 2)
	stored := r.cache.Stats().HostSnapshots
	job := r.submit(Spec{}, headed(1))
	job.tasks[0].lease.Distrust() // while its fetch is under way
	equal(t, "in host memory", r.cache.Stats().HostSnapshots, stored-1)
	r.endErrands()
	equal(t, "skipped", r.finish(job), 0)
	equal(t, "by another prefix", r.decide(Spec{}, headed(2)), 640)
	r.audit()
}

func TestARetiredAdaptersSnapshotsGoFirstFromBothTiers(t *testing.T) {
	config := roomy()
	config.Budget.States = 4
	for _, config := range []Config{config, hostOnly(4 * (10 + statePages))} {
		r := newGrownRig(t, config)
		for i := range 4 {
			r.decide(Spec{Adapter: adapters[i/2]}, headed(100+i))
		}
		r.Retire(func(digest [32]byte) bool { return digest == adapters[0].Digest })
		r.decide(Spec{}, headed(200))
		r.decide(Spec{Priority: cache.Bulk}, headed(201))
		equal(t, "evictions", r.cache.Stats().Evictions, 2)
		equal(t, "skipped by the oldest", r.decide(Spec{}, headed(100))+r.decide(Spec{}, headed(101)), 2*640)
		r.audit()
	}
}

func TestAPictureInHostMemoryGoesThroughTheTowerAgain(t *testing.T) {
	r := newGrownRig(t, hostOnly(1000))
	spec, prompts := screenshot(1, 880, 2, 100)
	r.decide(spec, prompts[0])
	r.crowd(Spec{})
	equal(t, "skipped", r.decide(spec, prompts[1]), 896)
	equal(t, "encoded", r.stats.Images, 2)
	r.audit()
}

func TestAHostThatRefusesMemoryIsAskedAgainLater(t *testing.T) {
	r := newRig(t, hostOnly(100))
	r.device.hostIsFull = true
	equal(t, "skipped", r.decide(Spec{}, headed(1))+r.decide(Spec{}, headed(1)), 0)
	r.device.hostIsFull, r.clock = false, r.clock.Add(time.Minute)
	equal(t, "skipped", r.decide(Spec{}, headed(1))+r.decide(Spec{}, headed(1)), 640)
	r.audit()
}

func TestAFailedCopyStopsTheScheduler(t *testing.T) {
	r := newGrownRig(t, hostOnly(100))
	r.device.copyErr = errors.New("the link is down")
	r.submit(Spec{}, headed(1))
	r.turn()
	r.turn()
	r.endErrands()
	if err := r.Err(); !errors.Is(err, ErrDeviceFailed) || !errors.Is(err, r.device.copyErr) {
		t.Errorf("got %v", err)
	}
}
