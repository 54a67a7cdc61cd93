package batch

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/cache"
)

const (
	longestPrompt = 17 * block
	largestImage  = 5 * block
)

// tightConfig goes down to the least that cache.New allows.
func tightConfig(random *rand.Rand) Config {
	some := func(most int) int { return random.IntN(2) * random.IntN(most) }
	budget := cache.Budget{Pages: some(60), States: some(12)}
	spare := cache.Spare{Pages: some(30), FeatureRows: some(600)}
	states := 2 + some(6) + budget.States
	return Config{
		Capacity: device.Capacity{
			Tokens: block * (1 + random.IntN(12)), Sequences: 1 + random.IntN(8), Reads: block + some(100), PromptTokens: longestPrompt,
			Patches: largestImage * device.Capacity{}.MergedPatches(), Images: 1 + random.IntN(3), Slots: 3 + some(5),
		},
		Pools: device.Pools{
			Pages: longestPrompt/block + spare.Pages + budget.Pages, States: states,
			FeatureRows: longestPrompt + spare.FeatureRows + states*cache.TailRows,
		},
		Budget: budget, Spare: spare, Host: randomHost(random), TowerSteps: towerSteps, Isolate: random.IntN(4) == 0,
	}
}

// randomJob draws on few tokens and few lengths, so that jobs often share a prefix.
func randomJob(random *rand.Rand) (Spec, []*Round) {
	length := func() int { return []int{1, 2, 63, 64, 65, 100, 128, 200}[random.IntN(8)] }
	images := [][2]int{{random.IntN(2), []int{20, 49, 64, 113, largestImage}[random.IntN(5)]}}
	for range random.IntN(2) * random.IntN(4) {
		images = append(images, [2]int{random.IntN(2), []int{20, 49, 90}[random.IntN(3)]})
	}
	spec, prompts := Spec{Adapter: adapters[1]}, pictures(1+random.IntN(4), length(), images...)
	if random.IntN(2) > 0 {
		spec = Spec{Adapter: adapters[random.IntN(2)]}
		for i := range prompts {
			head := length()
			prompts[i] = text(head, random.IntN(2), head, random.IntN(2), length(), random.IntN(3), length())
			prompts[i].Series = cache.Series{Episode: fmt.Sprint(random.IntN(3)), Question: fmt.Sprint(i)}
		}
	}
	if random.IntN(2) > 0 {
		spec.Adapter = adapters[random.IntN(len(adapters))]
	}
	spec.Alone, spec.Priority = random.IntN(8) == 0, cache.Priority(random.IntN(2))
	spec.Team = []string{"", "", "", "a", "b"}[random.IntN(5)]
	rounds := make([]*Round, len(prompts))
	for i, prompt := range prompts {
		switch random.IntN(4) {
		case 0:
			rounds[i] = &Round{Hold: len(prompt.Tokens), Inputs: []cache.Input{extend(prompt, 5, length()), extend(prompt, 6, length())}}
			continue
		case 1:
			for token, stride := random.IntN(len(prompt.Tokens)), 1+random.IntN(2)*random.IntN(150); token < len(prompt.Tokens); token += stride {
				prompt.Reads = append(prompt.Reads, token)
			}
		}
		rounds[i] = &Round{Inputs: []cache.Input{prompt}}
	}
	return spec, rounds
}

// fitRounds ends the prompts' state at one of a few places, which need not be where they part.
func fitRounds(random *rand.Rand, rounds []*Round, config Config) {
	state := []int{0, 1, 2, 63, 64, 65, 100, 130, 201, 1000}[random.IntN(10)]
	for _, round := range rounds {
		for i := range round.Inputs {
			input := &round.Inputs[i]
			if config.PicturePass > 0 { // no template can read a picture's token, or end the state there
				input.Reads = slices.DeleteFunc(input.Reads, func(token int) bool { return inImage(input, token) })
				if len(input.Reads) == 0 {
					input.Reads = nil
				}
			}
			if config.Capacity.Uncut() && len(input.Reads) > block {
				input.Reads = input.Reads[:block] // all must fit in one pass
			}
			input.Grid.Restart = min(state, len(input.Tokens)-1, cmp.Or(round.Hold, state), append(slices.Clone(input.Reads), state)[0])
			for config.PicturePass > 0 && inImage(input, input.Grid.Restart) {
				input.Grid.Restart--
			}
		}
	}
}

func extend(prompt cache.Input, token, count int) cache.Input {
	tail := text(0, token, count)
	prompt.Tokens, prompt.Positions = slices.Concat(prompt.Tokens, tail.Tokens), slices.Concat(prompt.Positions, tail.Positions)
	return prompt
}

// caller is a job, and the rounds that it has yet to see.
type caller struct {
	*Ticket
	input  cache.Input
	left   int
	cancel context.CancelFunc
}

// attend does what Decide does with a finished round, and reports whether the job is over.
func (r *rig) attend(c *caller) bool {
	r.supply(c.Ticket, c.input)
	for len(c.done) > 0 {
		round := <-c.done
		if r.verify(round); round.Hold == 0 {
			c.left--
			continue
		}
		prefix := round.Inputs[0]
		prefix.Tokens, prefix.Positions, prefix.Series = prefix.Tokens[:round.Hold], prefix.Positions[:round.Hold], cache.Series{}
		c.Continue(round, &Round{Inputs: []cache.Input{extend(prefix, 7, 30)}})
	}
	over := c.left == 0 || c.ctx.Err() != nil
	if over {
		c.Close()
		c.cancel()
	}
	return over
}

func TestAnyMixFinishesWithTheRightInputs(t *testing.T) {
	fetches := int64(0)
	for seed := range uint64(1000) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			var r *rig
			var callers []*caller
			config := tightConfig(random)
			switch config.Layers = 1 + random.IntN(6); {
			case seed < 230:
			case seed < 310:
				config = bothWays(config)
			case seed < 430:
				config = stateless(config)
			case seed < 630:
				config = restarting(config)
			case seed < 800:
				config = masked(config)
			case seed < 920:
				config = windowed(restarting(config))
			case seed < 960:
				config = windowed(config)
			default:
				config = windowed(masked(config))
			}
			if seed >= 430 && seed < 800 && seed%4 == 0 {
				config = stateless(config)
			}
			pace := 1 + random.IntN(8)
			endSomeErrands := func() {
				for r.spoilFree(); random.IntN(pace) > 0 && r.endErrand(random.IntN); {
					r.spoilFree()
				}
			}
			// Callers act, and errands end, while a batch is running too.
			config.Observe = func(Pass) {
				endSomeErrands()
				if len(callers) > 0 && random.IntN(30) == 0 {
					c := callers[random.IntN(len(callers))]
					if c.cancel(); random.IntN(2) == 0 {
						c.Close()
					}
				}
			}
			r = newRig(t, config)
			r.cache.TimePass(1, time.Microsecond)
			pageTime := time.Duration(random.IntN(25)) * time.Microsecond
			r.device.afterCopy = func(c device.Copy) { r.clock = r.clock.Add(time.Duration(statePages+len(c.Pages)) * pageTime) }
			for unsent, atOnce := 30, 1+random.IntN(12); unsent > 0 || len(callers) > 0; {
				for ; unsent > 0 && len(callers) < atOnce && random.IntN(4) > 0; unsent-- {
					spec, rounds := randomJob(random)
					fitRounds(random, rounds, config)
					ctx, cancel := context.WithCancel(t.Context())
					callers = append(callers, &caller{r.submitRounds(ctx, spec, rounds), rounds[0].Inputs[0], len(rounds), cancel})
				}
				endSomeErrands()
				worked := r.turn() || r.endErrand(random.IntN)
				if !worked && len(callers) > 0 && !slices.ContainsFunc(callers, func(c *caller) bool { return len(c.done)+len(c.needsPixels) > 0 || c.closed }) {
					t.Fatalf("stuck with %d jobs under %+v", len(callers), config)
				}
				if len(r.device.batches)+len(r.device.towers)+len(r.device.copies) > 5000 {
					t.Fatalf("going in circles under %+v", config)
				}
				callers = slices.DeleteFunc(callers, func(c *caller) bool { return random.IntN(4) > 0 && r.attend(c) })
			}
			r.audit()
			fetches += r.cache.Stats().Fetches
		})
	}
	if t.Logf("%d fetches", fetches); fetches == 0 {
		t.Error("nothing came back from host memory")
	}
}
