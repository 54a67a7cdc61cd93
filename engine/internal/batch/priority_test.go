package batch

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/s1q/s1q/engine/internal/cache"
)

var bulk = Spec{Priority: cache.Bulk}

// cached has the 4B's pools with a cache of 1 GiB.
func cached() Config {
	config := roomy()
	config.Budget = cache.Budget{Pages: 170, States: 14}
	config.Pools.Pages, config.Pools.States = 769+170, 20+14
	return config
}

// flood keeps some jobs in flight.
type flood struct {
	*rig
	jobs     []*Ticket
	submit   func(number int) *Ticket
	sent     int
	finished int
}

// flood sends text of this length. Every job differs from its second block on.
func (r *rig) flood(spec Spec, jobs, tokens int) *flood {
	f := &flood{rig: r, jobs: make([]*Ticket, jobs)}
	f.submit = func(number int) *Ticket { return r.submit(spec, text(128, 1, 64, 1000+number, tokens-64)) }
	return f.refill()
}

func (r *rig) floodOfImages(priority cache.Priority, jobs, tokens int) *flood {
	f := &flood{rig: r, jobs: make([]*Ticket, jobs)}
	f.submit = func(number int) *Ticket {
		return r.submit(Spec{Adapter: adapters[1], Priority: priority}, pictures(1, 100, [2]int{number, tokens})...)
	}
	return f.refill()
}

func (f *flood) refill() *flood {
	for i, job := range f.jobs {
		if job != nil && len(job.tasks) > 0 {
			continue
		}
		if job != nil {
			f.finish(job)
			f.finished++
		}
		f.jobs[i] = f.submit(f.sent)
		f.sent++
	}
	return f
}

func (r *rig) run(passes int, floods ...*flood) {
	for range passes {
		r.turn()
		for _, f := range floods {
			f.refill()
		}
	}
}

// passesFor counts the passes of any kind until the job is done.
func (r *rig) passesFor(job *Ticket, floods ...*flood) (passes int) {
	r.t.Helper()
	for ; len(job.tasks) > 0; passes++ {
		if r.run(1, floods...); passes > 2000 {
			r.t.Fatal("the job starves")
		}
	}
	r.finish(job)
	return passes
}

func TestNoBulkIsServedWhileALiveJobWaits(t *testing.T) {
	for _, config := range []Config{uncached(), cached()} {
		r := newRig(t, config)
		floods := []*flood{r.flood(bulk, 32, 712), r.flood(bulk, 2, 15000), r.flood(bulk, 1, 32768), r.floodOfImages(cache.Bulk, 3, 8160)}
		for i := range 150 {
			r.run(3, floods...)
			spec, prompts, want := Spec{}, []cache.Input{text(0, i, 712+i%2*2000)}, 1+i%2
			if i%3 == 0 {
				spec, prompts = screenshot(byte(i), 880, 1, 100)
				want = 2
			}
			equal(t, fmt.Sprint("passes for live job ", i), r.passesFor(r.submit(spec, prompts...), floods...), want)
		}
		for i, f := range floods {
			if f.finished == 0 {
				t.Errorf("flood %d finished no job", i)
			}
		}
	}
}

func TestBulkPassesAreShortWhileLiveJobsHaveBeenSeenLately(t *testing.T) {
	r := newRig(t, uncached())
	r.flood(bulk, 1, 30000)
	nextPass := func() int {
		before := r.device.tokens
		r.turn()
		return r.device.tokens - before
	}
	equal(t, "before any live job", nextPass(), 2048)
	live := r.submit(Spec{}, text(0, 1, 712))
	equal(t, "the live job's", nextPass(), 712)
	r.finish(live)
	r.clock = r.clock.Add(liveMemory - 1)
	equal(t, "soon after", nextPass(), 768)
	r.clock = r.clock.Add(1)
	equal(t, "later", nextPass(), 2048)
}

func TestBulkKeepsASmallShareUnderALiveFlood(t *testing.T) {
	for _, size := range []struct{ live, bulk int }{{200, 712}, {712, 712}, {15000, 712}, {712, 32768}, {15000, 15000}, {15000, 32768}} {
		for _, config := range []Config{uncached(), cached()} {
			r := newRig(t, config)
			live, other := r.flood(Spec{}, 16, size.live), r.flood(bulk, 4, size.bulk)
			r.run(400, live, other)
			tokens := r.stats.Tokens
			if share := float64(tokens[cache.Bulk]) / float64(tokens[cache.Live]+tokens[cache.Bulk]); share < 0.05 || share > 0.2 || other.finished == 0 {
				t.Errorf("%+v: bulk had %.3f of the tokens, and finished %d jobs", size, share, other.finished)
			}
		}
	}
}

func TestTheLongestLiveJobFindsMemoryBesideBulk(t *testing.T) {
	r := newRig(t, uncached())
	floods := []*flood{r.flood(bulk, 4, 15000), r.flood(Spec{}, 2, 200)}
	r.run(100, floods...)
	r.passesFor(r.submit(Spec{}, text(0, 2, 32768)), floods...)
}

func TestLongPromptsLeavePagesAndPassesToShortOnes(t *testing.T) {
	for _, spec := range []Spec{{}, bulk} {
		for _, long := range []int{15000, 16400, 24500, 32768} {
			r := newRig(t, uncached())
			others := r.flood(spec, 8, long)
			for i := range 60 {
				r.run(1+i%3, others)
				before := r.device.tokens
				if passes := r.passesFor(r.submit(spec, text(0, i, 200)), others); passes != 1 || spec != bulk && r.device.tokens-before > 512 {
					t.Fatalf("%+v beside %d tokens: %d passes, of %d tokens", spec, long, passes, r.device.tokens-before)
				}
				if passes := r.passesFor(r.submit(spec, text(0, i, 3000)), others); passes > 3 && long < 32768 {
					t.Fatalf("%+v beside %d tokens: 3,000 tokens took %d passes", spec, long, passes)
				}
			}
		}
	}
}

func TestBulkFlushesNoLiveSnapshot(t *testing.T) {
	r := newRig(t, cached())
	play := func(at int) (skipped int) {
		for episode := range 7 {
			skipped += r.decide(Spec{}, step(fmt.Sprint(episode), 450, episode, 450, 20, 400, 30+at, 100))
		}
		return skipped
	}
	floods := []*flood{r.flood(bulk, 64, 712), r.flood(bulk, 2, 20000)}
	for at, want := range []int{0, 7 * 448, 7 * 832, 7 * 832} {
		equal(t, fmt.Sprint("skipped at step ", at), play(at), want)
		r.run(100, floods...)
	}
	r.clock = r.clock.Add(time.Hour)
	r.run(100, floods...)
	equal(t, "skipped after a long pause", play(5), 0)
}

func TestASmallImageOvertakesALargeOne(t *testing.T) {
	for priority := range cache.Priorities {
		r := newRig(t, roomy())
		large := r.floodOfImages(priority, 3, 8160)
		for i := range 40 {
			r.run(1+i%2, large)
			small := r.submit(Spec{Adapter: adapters[1], Priority: priority}, pictures(1, 100, [2]int{i, 880})...)
			if passes := r.passesFor(small, large); passes > 4 {
				t.Fatalf("priority %d: small image %d took %d passes", priority, i, passes)
			}
		}
		before := large.finished
		if r.run(200, large, r.floodOfImages(priority, 8, 880)); large.finished == before {
			t.Errorf("priority %d: large images starve under small ones", priority)
		}
	}
}

func TestPixelsGoOnceEncodedAndComeBackIfNeeded(t *testing.T) {
	r := newRig(t, roomy())
	spec, prompts := screenshot(1, 4000, 2, 100)
	job := r.submit(spec, prompts[0])
	for len(r.device.batches) == 0 {
		equal(t, "pixels held for the tower", r.heldPixels, 1)
		r.turn()
	}
	equal(t, "pixels held after the tower", r.heldPixels, 0)
	r.finish(job)

	job = r.submit(spec, prompts[1])
	r.sweep(r.clock)
	equal(t, "pixels held for a cached image", r.heldPixels, 0)
	job.tasks[0].lease.Distrust()
	equal(t, "skipped", r.finish(job), 0)
	equal(t, "decodings", r.decodings, 3)
	r.audit()
}

func TestACancelledImageLeavesTheTower(t *testing.T) {
	r := newRig(t, roomy())
	ctx, cancel := context.WithCancel(t.Context())
	spec, prompts := screenshot(1, 8160, 1, 10)
	r.submitRounds(ctx, spec, []*Round{{Inputs: prompts}})
	r.turn()
	cancel()
	r.audit()
	equal(t, "tower passes", len(r.device.towers), 1)
}

func TestSmallBulkJobsDoNotSpendALargeOnesTurn(t *testing.T) {
	r := newRig(t, uncached())
	floods := []*flood{r.flood(Spec{}, 8, 15000), r.flood(bulk, 8, 200)}
	r.run(20, floods...)
	large := r.submit(bulk, text(0, 2, 32768))
	if r.run(150, floods...); large.began.IsZero() {
		t.Error("the large job never found its pages")
	}
}

func TestBulkFinishesWithTheStatesThatLiveSnapshotsLeave(t *testing.T) {
	config := roomy()
	config.Budget.States, config.Pools.States = 4, 8
	r := newRig(t, config)
	for head := range 4 {
		r.decide(Spec{}, text(64, head, 100))
	}
	// Each is shorter than what the one before has left, so each would be started at once.
	var jobs []*Ticket
	for i := range 6 {
		jobs = append(jobs, r.submit(bulk, text(0, i, 9000-1100*i)))
		r.turn()
	}
	for _, job := range jobs {
		r.finish(job)
	}
	equal(t, "evictions", r.cache.Stats().Evictions, 0)
	r.audit()
}
