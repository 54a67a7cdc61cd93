package engine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/cache"
	"github.com/s1q/s1q/messages"
)

var errDiffers = errors.New("the answer differs")

// known is a request with the answers that its questions get alone and cold.
type known struct {
	Request
	answers []messages.Answer
}

// scale sizes the test for its device.
type scale struct {
	batchTokens, longTokens int
	cacheBytes              int64
	episodes, trials        int
	images                  [][2]int
}

func chosenScale() scale {
	if onGPU {
		return scale{2048, 15000, 4 << 30, 6, 18, [][2]int{{256, 256}, {512, 256}, {256, 512}, {333, 777}, {1280, 720}, {1920, 1080}}}
	}
	return scale{512, 500, 64 << 20, 2, 6, [][2]int{{256, 256}, {320, 256}, {256, 320}}}
}

// TestBitIdentity needs nothing but a model, so it also runs from a test binary on a GPU.
func TestBitIdentity(t *testing.T) { testBitIdentity(t, tinyOptions()) }

func testBitIdentity(t *testing.T, options Options) {
	size, seed := chosenScale(), uint64(1)
	if text := os.Getenv("S1Q_TEST_SEED"); text != "" {
		var err error
		seed, err = strconv.ParseUint(text, 10, 64)
		must(t, err)
	}
	dev := &tap{}
	options.BatchTokens, options.CacheBytes, options.HostCacheBytes = size.batchTokens, size.cacheBytes, size.cacheBytes
	began := time.Now()
	e := openChosen(t, dev, options)
	t.Logf("loaded on %s in %v", dev.Info().Name, time.Since(began))
	poison(e, dev)
	size.longTokens = min(size.longTokens, e.options.Limits.PromptTokens/2)
	if !slices.Contains(e.Kinds(), messages.Image) {
		size.images = nil
	}

	t.Run("mixes", func(t *testing.T) { testMixes(t, e, size, rand.New(rand.NewPCG(seed, 0))) })
	t.Run("tails", func(t *testing.T) { testTails(t, e, size, rand.New(rand.NewPCG(seed, 1))) })
	t.Run("host", func(t *testing.T) { testHost(t, e, size, rand.New(rand.NewPCG(seed, 2))) })
	if size.images != nil {
		t.Run("images", func(t *testing.T) { testImages(t, e, size) })
	}
}

// poisoner fills with NaN the scratch, whatever a batch or a store is to overwrite, and whatever has
// been freed since it was last written, on the device and in the host.
type poisoner struct {
	engine *Engine
	device device.Inspector
	// The scheduler's lock guards this, and keeps a copy from taking what is about to be poisoned.
	written map[any]bool
}

func poison(e *Engine, dev *tap) {
	p := &poisoner{engine: e, device: dev, written: map[any]bool{}}
	dev.beforeRun, dev.beforeCopy = p.beforeRun, p.beforeCopy
}

func (p *poisoner) beforeRun(batch *device.Batch) (err error) {
	p.engine.serving.Load().Inspect(func(c *cache.Cache) {
		freePages, freeStates, freeHost := c.Free()
		pages, states := takeWritten(p.written, freePages), takeWritten(p.written, freeStates)
		for _, sequence := range batch.Sequences {
			if batch.Steps.From > 0 { // its earlier layers have written their share
				continue
			}
			pages = append(pages, markWritten(p.written, sequence.Pages[sequence.Grid.Block(sequence.Start):]...)...)
			for _, save := range sequence.Saves {
				states = append(states, markWritten(p.written, save.State)...)
			}
		}
		p.device.PoisonHost(takeWritten(p.written, freeHost))
		err = p.device.Poison(pages, states)
	})
	return err
}

func (p *poisoner) beforeCopy(c device.Copy) {
	host := slices.Concat(c.HostState, c.HostPages)
	if c.ToHost {
		p.device.PoisonHost(host)
	}
	p.engine.serving.Load().Inspect(func(*cache.Cache) {
		markWritten(p.written, host...)
		markWritten(p.written, c.Pages...)
		markWritten(p.written, c.State)
	})
}

func markWritten[T comparable](written map[any]bool, entries ...T) []T {
	for _, entry := range entries {
		written[entry] = true
	}
	return entries
}

func takeWritten[T comparable](written map[any]bool, free []T) (taken []T) {
	for _, entry := range free {
		if written[entry] {
			taken = append(taken, entry)
			delete(written, entry)
		}
	}
	return taken
}

// learn asks each question by itself, with the cache off and the largest batch.
func learn(t *testing.T, e *Engine, requests ...Request) []known {
	t.Helper()
	must(t, e.Retune(0, e.options.BatchTokens))
	all := make([]known, len(requests))
	for i, request := range requests {
		all[i].Request = request
		for q := range request.Job.Questions {
			single := *request.Job
			single.Questions = single.Questions[q : q+1]
			all[i].answers = append(all[i].answers, decide(t, e, &single).Answers[0])
		}
	}
	return all
}

// repeat sends the requests in order, some at a time, and reports the first answer that differs.
func repeat(ctx context.Context, e *Engine, atOnce int, requests []known) error {
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, request := range requests {
		group.Go(func() error {
			result, err := e.Decide(ctx, request.Request)
			if err == nil && !reflect.DeepEqual(result.Answers, request.answers) {
				err = fmt.Errorf("%w: with %d of %d tokens skipped, got\n%+v, but alone and cold\n%+v",
					errDiffers, result.Meta.CachedTokens, result.Usage.InputTokens, result.Answers, request.answers)
			}
			return err
		})
	}
	return group.Wait()
}

// replay sends the requests in passes of one block, and then all at once and twice, from a cold cache each time.
func replay(t *testing.T, e *Engine, requests []known) {
	for _, trial := range []struct{ batchTokens, atOnce, times int }{{device.BlockTokens, 1, 1}, {e.options.BatchTokens, len(requests), 2}} {
		must(t, e.Retune(e.memory.cacheBytes, trial.batchTokens))
		must(t, repeat(t.Context(), e, trial.atOnce, slices.Repeat(requests, trial.times)))
		audit(t, e)
	}
}

// randomRequests has all that can be shared: heads, steps of an episode, the state of a question
// with rounds, and screenshots, alone or with others and with text.
func randomRequests(random *rand.Rand, size scale) []Request {
	requests := []Request{
		{Job: textJob(digits(random, size.longTokens))},
		{Job: textJob(digits(random, 80), choice("large", "", 27+random.IntN(size.episodes*size.episodes)))},
	}
	stretch := 30 * size.episodes
	goals := []string{"", digits(random, stretch), digits(random, 1+random.IntN(stretch))}
	someQuestions := func() (questions []messages.Question) {
		for _, i := range random.Perm(len(goals))[:1+random.IntN(2)] {
			questions = append(questions, choice(strconv.Itoa(i), goals[i], 2+random.IntN(3)))
		}
		return questions
	}
	for episode := range size.episodes {
		page, questions := digits(random, 3*stretch), someQuestions()
		for step := range 3 {
			state := page[:(step+1)*stretch] + digits(random, 1+random.IntN(65))
			requests = append(requests, Request{Job: textJob(state, questions...), Episode: strconv.Itoa(episode)})
		}
	}
	if size.images == nil {
		return requests
	}
	for i, shape := range append(size.images, size.images[0]) {
		job := &messages.Job{Image: noise(uint64(i/len(size.images)), shape[0], shape[1]), Questions: someQuestions()}
		requests = append(requests, Request{Job: job})
	}
	first, second := noise(0, size.images[0][0], size.images[0][1]), noise(2, size.images[1][0], size.images[1][1])
	return append(requests,
		Request{Job: &messages.Job{Image: first, State: messages.String(digits(random, stretch)), Questions: someQuestions()}},
		Request{Job: &messages.Job{Image: first, MoreImages: [][]byte{second}, Questions: someQuestions()}},
		Request{Job: &messages.Job{Image: second, MoreImages: [][]byte{first, first, second}, State: messages.String("text"), Questions: someQuestions()}},
	)
}

func testMixes(t *testing.T, e *Engine, size scale, random *rand.Rand) {
	requests := learn(t, e, randomRequests(random, size)...)
	entry := e.memory.bytes(4, 1)
	budgets := []int64{0, e.memory.bytes(1, 1) - 1, entry, entry * (2 + random.Int64N(3)), entry * (5 + random.Int64N(10)), size.cacheBytes}
	hostBudgets := []int64{0, size.cacheBytes, entry * (2 + random.Int64N(4)), size.cacheBytes, entry * random.Int64N(20)}
	var skipped, evictions, fetches int64
	for trial := range size.trials {
		tuning := Tuning{
			CacheBytes:     min(budgets[trial%len(budgets)], size.cacheBytes),
			HostCacheBytes: min(hostBudgets[trial%len(hostBudgets)], size.cacheBytes),
			BatchTokens:    device.BlockTokens * (1 + random.IntN(size.batchTokens/device.BlockTokens>>random.IntN(3))),
		}
		strain(t, e, tuning, min(trial%3, 1)*(e.memory.pools(0).States-2-random.IntN(3)), trial%4 != 0)
		mix := make([]known, len(requests))
		for i := range mix {
			mix[i] = requests[random.IntN(len(requests))]
			mix[i].Alone = random.IntN(10) == 0
			if random.IntN(3) < trial%4 {
				mix[i].Priority = messages.Bulk
			}
		}
		before, atOnce := e.Stats(), 1+random.IntN(len(mix)>>random.IntN(3))
		if err := repeat(t.Context(), e, atOnce, mix); err != nil {
			t.Fatalf("trial %d, with %+v and %d at once: %v", trial, tuning, atOnce, err)
		}
		after := e.Stats()
		t.Logf("%+v, %d at once: %d passes, %d tokens computed, %d skipped, %d evictions, %d stores, %d fetches", tuning, atOnce,
			after.Passes, after.ComputedTokens, after.CachedTokens-before.CachedTokens, after.Evictions, after.HostCache.Stores, after.HostCache.Fetches)
		skipped, evictions, fetches = skipped+after.CachedTokens-before.CachedTokens, evictions+after.Evictions, fetches+after.HostCache.Fetches
		audit(t, e)
	}
	if skipped == 0 || evictions == 0 || fetches == 0 {
		t.Errorf("the trials prove little: %d tokens were skipped, %d snapshots evicted and %d fetched", skipped, evictions, fetches)
	}
}

// strain is Tune, but withholds states so that a short trial can run out of them, and may count copies as free.
func strain(t *testing.T, e *Engine, tuning Tuning, withheldStates int, freeCopies bool) {
	must(t, e.Tune(tuning))
	tuned := e.serving.Load()
	tuned.Stop()
	config := e.schedulerConfig(tuned.Tuning)
	config.Pools.States -= withheldStates
	config.Host.FreeCopies = freeCopies
	e.serveWith(tuned.Tuning, config)
}

// testHost has nothing but host memory to keep snapshots in, and more of them than the device has states.
func testHost(t *testing.T, e *Engine, size scale, random *rand.Rand) {
	var requests []Request
	for i := range 2 * size.episodes {
		request := Request{Job: textJob("0", choice("next", digits(random, 64*size.episodes), 2))}
		if e.options.family.StateFirst { // its prompts have no long head, so only a fork leaves a snapshot
			request.Episode = strconv.Itoa(i)
		}
		requests = append(requests, request)
	}
	heads := learn(t, e, requests...)
	strain(t, e, Tuning{CacheBytes: 1, HostCacheBytes: size.cacheBytes, BatchTokens: size.batchTokens}, e.memory.pools(0).States-size.episodes, true)
	// Quick passes outrun the copies, and a snapshot that finds no room is dropped, so it may take more rounds.
	for round := 0; round < 3 || round < 8 && e.Stats().HostCache.Fetches < int64(len(heads)); round++ {
		must(t, repeat(t.Context(), e, max(len(heads)>>round, 1), heads))
	}
	if stats := e.Stats(); stats.HostCache.Fetches < int64(len(heads)) || stats.Snapshots != 0 {
		t.Errorf("%d snapshots are kept on the device, and the host has %+v", stats.Snapshots, stats.HostCache)
	}
	audit(t, e)
}

// testTails resumes with a few tokens left and with about a block left, alone and packed, and
// with two texts at each length.
func testTails(t *testing.T, e *Engine, size scale, random *rand.Rand) {
	// The template ends every prompt with more than 3 tokens, so the shortest tails come from
	// resuming where an equal prompt forked.
	// Where the grid restarts after the state, it is the question that has the tail.
	job := func(count int) *messages.Job { return textJob(digits(random, count)) }
	if e.memory.capacity.Restarts {
		job = func(count int) *messages.Job { return textJob("0", choice("next", digits(random, count), 3)) }
	}
	d, err := e.prepare(t.Context(), Request{Job: job(1)})
	must(t, err)
	shortest := d.ballots[0].asked.Prompts[0]
	least := len(shortest.Tokens) - shortest.State - 1
	boundary := (least/device.BlockTokens + 1) * device.BlockTokens
	var requests []Request
	for _, tail := range []int{1, 2, 3, 63, 64, 65} {
		for range 2 {
			requests = append(requests, Request{Job: job(boundary + tail - least), Episode: strconv.Itoa(len(requests))})
		}
	}
	tails := learn(t, e, requests...)
	must(t, e.Retune(size.cacheBytes, size.batchTokens))
	must(t, repeat(t.Context(), e, len(tails), slices.Concat(tails, tails)))
	must(t, repeat(t.Context(), e, len(tails), tails))
	for _, atOnce := range []int{1, len(tails)} {
		before := e.Stats().ComputedTokens
		must(t, repeat(t.Context(), e, atOnce, tails))
		if computed := e.Stats().ComputedTokens - before; computed != 2*(1+2+3+63+64+1) {
			t.Errorf("%d tokens were computed, which is more than the tails", computed)
		}
	}
	audit(t, e)
}

// testImages varies what an image's token ids do not show.
func testImages(t *testing.T, e *Engine, size scale) {
	shot := func(seed uint64, width, height int, goal string) Request {
		return Request{Job: &messages.Job{Image: noise(seed, width, height), Questions: []messages.Question{choice("next", goal, 3)}}}
	}
	pair := func(seed uint64) Request {
		request := shot(1, 320, 256, "a")
		request.Job.MoreImages = [][]byte{noise(seed, 256, 256)}
		return request
	}
	cases := learn(t, e, Request{Job: textJob("text under the other adapter")},
		shot(1, 320, 256, "a"), shot(1, 320, 256, "b"), shot(2, 320, 256, "a"), shot(1, 256, 320, "a"), pair(3), pair(4))
	must(t, e.Retune(size.cacheBytes, size.batchTokens))
	for i, encoded := range []int64{0, 1, 1, 2, 3, 4, 5} {
		before := e.Stats().CachedTokens
		must(t, repeat(t.Context(), e, 1, cases[i:i+1]))
		if after := e.Stats(); after.EncodedImages != encoded || i == 1 && after.CachedTokens != before {
			t.Errorf("job %d: %d images encoded, not %d; %d tokens skipped", i, after.EncodedImages, encoded, after.CachedTokens-before)
		}
		if i > 2 && reflect.DeepEqual(cases[i].answers, cases[1].answers) || i == 6 && reflect.DeepEqual(cases[i].answers, cases[5].answers) {
			t.Errorf("job %d: the image makes no difference", i)
		}
	}
	audit(t, e)
}
