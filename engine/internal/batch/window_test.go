package batch

import (
	"fmt"
	"slices"
	"testing"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/cache"
)

// windowed is for Gemma 4, whose states are few and whose pictures cannot be cut.
func windowed(config Config) Config {
	config.PicturePass, config.Spare.FewStates = max(config.Capacity.Tokens, largestImage+block-1), true
	return config
}

// largeGemma has pictures of up to 1,120 tokens, and so many states to work in and to keep.
func largeGemma(working, kept int) Config {
	config := windowed(roomy())
	config.Pools.States, config.Budget.States = working+kept, kept
	return config
}

func inImage(input *cache.Input, token int) bool {
	return slices.ContainsFunc(input.Images, func(image cache.Image) bool {
		return image.Offset <= token && token < image.Offset+image.Tokens
	})
}

// spans lists the tokens of each sequence, pass by pass.
func (r *rig) spans() string {
	var passes [][]device.TokenRange
	for _, batch := range r.device.batches {
		var pass []device.TokenRange
		for _, s := range batch {
			pass = append(pass, device.TokenRange{From: s.Start, To: s.End()})
		}
		passes = append(passes, pass)
	}
	return fmt.Sprint(passes)
}

func TestAPassEndsWithAPictureAndTheNextStartsAtTheBoundaryBelow(t *testing.T) {
	for _, c := range []struct {
		tokens   int
		pictures [][2]int
		want     string
	}{
		{2048, [][2]int{{1, 1120}, {2, 1120}, {3, 1120}}, "[[{0 1199}] [{1152 2321}] [{2304 3483}]]"},
		{64, [][2]int{{1, 1120}}, "[[{0 64}] [{64 1199}] [{1152 1216}] [{1216 1239}]]"},
		{512, [][2]int{{1, 1120}}, "[[{0 1199}] [{1152 1239}]]"},
		{512, slices.Repeat([][2]int{{1, 264}}, 4), "[[{0 343}] [{320 609}] [{576 875}] [{832 1181}]]"},
		{128, [][2]int{{1, 49}, {2, 62}, {3, 20}}, "[[{0 128}] [{128 254}]]"}, // each ends at a boundary
	} {
		config := largeGemma(2, 0)
		config.Capacity.Tokens = c.tokens
		r := newRig(t, config)
		r.decide(Spec{}, pictures(1, 40, c.pictures...)...)
		equal(t, fmt.Sprint(c.pictures, " in passes of ", c.tokens), r.spans(), c.want)
		r.audit()
	}
}

func TestPromptsResumeInsideAPictureOnlyIfItIsTheSame(t *testing.T) {
	r := newRig(t, largeGemma(4, 4))
	equal(t, "three questions", r.decide(Spec{}, pictures(3, 40, [2]int{1, 1120})...), 2*1152)
	equal(t, "their passes", len(r.device.batches), 1)
	equal(t, "the next step, with a second picture", r.decide(Spec{}, pictures(1, 40, [2]int{1, 1120}, [2]int{2, 1120})...), 1152)
	equal(t, "the step after", r.decide(Spec{}, pictures(1, 40, [2]int{1, 1120}, [2]int{2, 1120}, [2]int{3, 1120})...), 2304)
	equal(t, "another picture of that size", r.decide(Spec{}, pictures(1, 40, [2]int{4, 1120})...), 64)
	equal(t, "pictures through the tower", r.Stats().Images, 4)
	r.audit()
}

func TestSmallJobsPassALongOneWhosePicturesOverrunItsShare(t *testing.T) {
	for priority, count := range map[cache.Priority]int{cache.Live: 16, cache.Bulk: 2} {
		r := newRig(t, largeGemma(4, 0))
		var images [][2]int
		for i := range count {
			images = append(images, [2]int{i, 1120})
		}
		long := r.submit(Spec{Priority: priority}, pictures(1, 40, images...)...)
		for step := 0; len(long.tasks) > 0; step++ {
			before := len(r.device.batches)
			r.decide(Spec{}, text(0, 100+step, 100))
			if passes := len(r.device.batches) - before; passes > 2 || step > 3000 {
				t.Fatalf("at priority %d, small job %d took %d passes", priority, step, passes)
			}
		}
		r.finish(long)
		for _, batch := range r.device.batches {
			if tokens := len(batch[0].Tokens); tokens > imageOffset+1120 {
				t.Errorf("a sequence has %d tokens, which is more than one picture needs", tokens)
			}
		}
		r.audit()
	}
}

func (r *rig) firstPassTokens(jobs int, prompts func(job int) []cache.Input) (tokens int) {
	var tickets []*Ticket
	for job := range jobs {
		tickets = append(tickets, r.submit(Spec{}, prompts(job)...))
	}
	before := len(r.device.batches)
	for _, ticket := range tickets {
		r.finish(ticket)
	}
	for _, s := range r.device.batches[before] {
		tokens += len(s.Tokens)
	}
	return tokens
}

func TestFewStatesDoNotHoldShortPromptsBack(t *testing.T) {
	for name, c := range map[string]struct {
		config           func(Config) Config
		state, questions int
		least            int
	}{
		"one question":               {restarting, 216, 1, 2048},
		"one question, with a mask":  {masked, 216, 1, 2048},
		"two questions":              {restarting, 70, 2, 1024 - block},
		"two questions, with a mask": {masked, 70, 2, 1024 - block},
	} {
		config := c.config(largeGemma(2, 0))
		config.Host = cache.Host{Pages: 4000, Lead: 4000, StatePages: statePages, FreeCopies: true}
		tokens := newRig(t, config).firstPassTokens(40, func(job int) []cache.Input { return questionsAbout(c.questions, job, c.state) })
		if tokens < c.least {
			t.Errorf("%s: the first pass has %d tokens", name, tokens)
		}
	}
}

func TestALongStateWaitsForItsSnapshotWhereStatesAreFew(t *testing.T) {
	r := newRig(t, restarting(largeGemma(2, 0)))
	r.firstPassTokens(12, func(job int) []cache.Input { return questionsAbout(8, job, 200) })
	equal(t, "tokens", r.device.tokens, 12*(200+8*40))
}

func TestAnEpisodeKeepsItsOneSnapshotAmongJobsThatShareLittle(t *testing.T) {
	r := newRig(t, restarting(largeGemma(2, 1)))
	for step := range 6 {
		prompt := text(0, 1, 3000+200*step, 2, 100)
		prompt.Series.Episode = "form"
		if skipped := r.decide(Spec{}, prompt); step > 1 {
			equal(t, fmt.Sprint("step ", step), skipped, (3000+200*(step-2))/block*block)
		}
		r.firstPassTokens(20, func(job int) []cache.Input { return questionsAbout(2, 1000*step+job+10, 70) })
	}
	r.audit()
}

func TestEpisodesHitThroughHostMemoryWhereStatesAreFew(t *testing.T) {
	config := largeGemma(2, 1)
	config.Host = cache.Host{Pages: 4000, Lead: 4000, StatePages: statePages, FreeCopies: true}
	r := newRig(t, config)
	for step := range 8 {
		var tickets []*Ticket
		for agent := range 16 {
			prompt := text(0, 10+agent, 1500+100*step, 2, 100)
			prompt.Series.Episode = fmt.Sprint(agent)
			tickets = append(tickets, r.submit(Spec{}, prompt))
		}
		for agent, ticket := range tickets {
			if skipped := r.finish(ticket); step > 3 && skipped < 1472 {
				t.Errorf("step %d of agent %d skipped %d tokens", step, agent, skipped)
			}
		}
	}
	r.audit()
}
