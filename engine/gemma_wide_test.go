package engine

import (
	"cmp"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
	"github.com/s1q/s1q/messages"
)

// wideGemma has the real widths, with the small tokenizer. It is the model that S1Q_TEST_GEMMA_SIZE names.
// The size "small" tries a stage out on the CPU.
func wideGemma(t *testing.T) checkpointtest.Gemma {
	cut, small := checkpointtest.Gemma31B(), checkpointtest.SmallGemma()["12b"]
	cut.Layers, cut.GlobalEvery = 6, 3
	shape, known := map[string]checkpointtest.Gemma{
		"31b": checkpointtest.Gemma31B(), "31b-cut": cut, "12b": checkpointtest.Gemma12B(),
		"e4b": checkpointtest.GemmaE4B(), "e2b": checkpointtest.GemmaE2B(), "small": small,
	}[os.Getenv("S1Q_TEST_GEMMA_SIZE")]
	if !known {
		t.Skip("needs a GPU: run make test-gpu STAGES=gemma")
	}
	shape.PictureIDs = small.PictureIDs
	return shape
}

// TestFullWidthGemma runs the reference beside the engine. With S1Q_TEST_SAVE it only saves the model there.
func TestFullWidthGemma(t *testing.T) {
	shape, began := wideGemma(t), time.Now()
	options, folder := gemmaOptions(shape), cmp.Or(os.Getenv("S1Q_TEST_SAVE"), t.TempDir())
	if must(t, checkpointtest.SavePooled(filepath.Join(folder, "base"), options.Checkpoint)); os.Getenv("S1Q_TEST_SAVE") != "" {
		t.Skip("saved the model in", folder)
	}
	must(t, os.CopyFS(filepath.Join(folder, "adapter"), options.Adapters))
	reference := exec.CommandContext(t.Context(), "python3", "../tests/reference/gemma_wide.py", folder, cmp.Or(os.Getenv("S1Q_TEST_DEVICE"), "cpu"), chosenWay())
	reference.Stdout, reference.Stderr = os.Stdout, os.Stderr
	must(t, reference.Start())

	dev := &tap{}
	options.BatchTokens, options.CacheBytes = 2048, 2<<30
	e := openChosen(t, dev, options)
	t.Logf("loaded %d layers on %s in %v", shape.Layers, dev.Info().Name, time.Since(began))
	poison(e, dev)
	testGemmaBits(t, e, shape)

	must(t, reference.Wait())
	t.Logf("the reference was done after %v", time.Since(began))
	all := readExpectations(t, filepath.Join(folder, "expected.jsonl"), filepath.Join(folder, "jobs.jsonl"))
	for _, kind := range allKinds {
		expected := slices.DeleteFunc(slices.Clone(all), func(x expectation) bool { return x.job.Kind() != kind })
		t.Run(string(kind), func(t *testing.T) { must(t, judge(t, e, expected)) })
	}
}

// TestFullWidthGemmaServes has the default limits and cache, in whatever memory the card has left.
func TestFullWidthGemmaServes(t *testing.T) {
	const episodes, steps, page, step = 3, 4, 3000, 100
	options, began := gemmaOptions(wideGemma(t)), time.Now()
	options.Adapters, options.Limits, options.BatchTokens = nil, messages.Limits{}, 0
	options.CacheBytes, options.HostCacheBytes = AutoCache, 0
	options.Log = zerolog.New(zerolog.NewTestWriter(t))
	e := openChosen(t, &tap{}, options)
	t.Logf("loaded in %v, with %+v and %+v", time.Since(began), e.Reserved(), e.Stats().Memory)
	random := rand.New(rand.NewPCG(1, 0))
	pages := make([]string, episodes)
	for i := range steps * episodes {
		episode, before := i%episodes, len(pages[i%episodes])
		pages[episode] += digits(random, max(page-before, step))
		began := time.Now()
		result, err := e.Decide(t.Context(), Request{Job: textJob(pages[episode]), Episode: strconv.Itoa(episode)})
		must(t, err)
		t.Logf("episode %d skipped %d of %d tokens, in %v", episode, result.Meta.CachedTokens, result.Usage.InputTokens, time.Since(began))
		if i >= 2*episodes && result.Meta.CachedTokens < page-step {
			t.Error("a step from the third on must hit")
		}
	}
	if !slices.Contains(e.Kinds(), messages.Image) {
		t.Fatal("it serves no pictures")
	}
	decide(t, e, imageJob(1280, 720))
}
