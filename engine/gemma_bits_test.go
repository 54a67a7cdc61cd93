package engine

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/messages"
)

// gemmaForBits is every small shape on a GPU. On the CPU two take all the paths, and can be narrow.
func gemmaForBits() map[string]checkpointtest.Gemma {
	shapes := checkpointtest.SmallGemma()
	if onGPU {
		return shapes
	}
	narrow := func(g checkpointtest.Gemma) checkpointtest.Gemma {
		g.Hidden, g.MLP, g.QueryHeads, g.KVHeads, g.GlobalKVHeads = 64, 64, 2, 1, 1
		g.Tower.Width, g.Tower.MLP, g.Tower.Heads, g.Tower.Depth = 64, 64, 1, min(g.Tower.Depth, 1)
		return g
	}
	return map[string]checkpointtest.Gemma{"12b": narrow(shapes["12b"]), "e4b": narrow(shapes["e4b"])}
}

func TestGemmaBitIdentity(t *testing.T) {
	for name, shape := range gemmaForBits() {
		t.Run(name, func(t *testing.T) {
			parallelOnCPU(t)
			dev := &tap{}
			e := openChosen(t, dev, gemmaOptions(shape))
			poison(e, dev)
			testGemmaBits(t, e, shape)
		})
	}
}

// The general test adds evictions and priorities. The CPU's few trials may see no eviction, so it takes the host's cache alone.
func TestGemmaBitIdentityUnderStrain(t *testing.T) {
	options, size, dev := gemmaOptions(gemmaForBits()["12b"]), chosenScale(), &tap{}
	if onGPU {
		testBitIdentity(t, options)
		return
	}
	options.HostCacheBytes = size.cacheBytes
	e := open(t, dev, options)
	poison(e, dev)
	testHost(t, e, size, rand.New(rand.NewPCG(1, 0)))
}

func testGemmaBits(t *testing.T, e *Engine, shape checkpointtest.Gemma) {
	t.Run("window", func(t *testing.T) { testBitsBeyondTheWindow(t, e, shape.Window) })
	t.Run("pictures", func(t *testing.T) { testBitsNearPictures(t, e, shape.PictureTokens) })
}

// requireHit sends the requests in turn, and requires that the last skips some tokens.
func requireHit(t *testing.T, e *Engine, requests []known, least int) {
	t.Helper()
	last := len(requests) - 1
	must(t, repeat(t.Context(), e, 1, requests[:last]))
	result, err := e.Decide(t.Context(), requests[last].Request)
	if must(t, err); !reflect.DeepEqual(result.Answers, requests[last].answers) || result.Meta.CachedTokens < least {
		t.Errorf("with %d tokens skipped, of at least %d, got %+v, but alone and cold %+v", result.Meta.CachedTokens, least, result.Answers, requests[last].answers)
	}
	audit(t, e)
}

// testBitsBeyondTheWindow has an episode whose page grows past two windows, and a job that parts from it half-way.
func testBitsBeyondTheWindow(t *testing.T, e *Engine, window int) {
	random := rand.New(rand.NewPCG(1, 0))
	page, questions := digits(random, 2*window+200), []messages.Question{choice("next", "Go", 3), messages.Noul("done", "Done?")}
	var requests []Request
	for step, length := range []int{window - 20, window + 70, window + 135, len(page)} {
		requests = append(requests, Request{Job: textJob(page[:length], questions[step%2:]...), Episode: "form"})
	}
	requests[3].Job.Questions = questions[:1] // so that all it skips comes from the earlier steps
	alone := learn(t, e, append(requests, Request{Job: textJob(page[:window+100]+digits(random, 30), questions...)})...)
	replay(t, e, alone)
	requireHit(t, e, alone[:4], window+1)
}

// testBitsNearPictures has pictures of one row, whose ends fall on each side of a block's and on it. Some jobs
// share a picture and part after it, and in some the next picture differs only in its last rows of pixels.
func testBitsNearPictures(t *testing.T, e *Engine, budget int) {
	ask := func(goal string, pictures ...[]byte) Request {
		job := textJob("", choice("next", goal, 3), messages.Noul("done", "Done?"))
		job.Image, job.MoreImages = pictures[0], pictures[1:]
		return Request{Job: job, Episode: "screen"}
	}
	var requests []Request
	sides := map[int]bool{}
	for width := 140; width <= 260 && budget < 2*device.BlockTokens; width++ {
		request := ask("a", noise(1, width, 4))
		d, err := e.prepare(t.Context(), request)
		must(t, err)
		end := slices.Index(d.ballots[0].asked.Prompts[0].Tokens, 7) // of the small tokenizer's <image|>
		if past := end - device.BlockTokens; past >= -1 && past <= 1 && !sides[past] {
			sides[past], requests = true, append(requests, request, ask("b", request.Job.Image))
		}
	}
	if budget < 2*device.BlockTokens && len(sides) != 3 {
		t.Fatalf("pictures end only at %v from a block's end", sides)
	}
	first, second := noise(1, 128, 128), noise(2, 160, 90)
	requests = append(requests, ask("a", first, second), ask("a", first, withLastRowsChanged(t, second)), ask("a", first), ask("b", first, second), ask("c", first, second))
	requests[len(requests)-1].Job.Questions = requests[len(requests)-1].Job.Questions[:1]
	alone := learn(t, e, requests...)
	replay(t, e, alone)
	requireHit(t, e, alone[len(alone)-5:], device.BlockTokens)
}

func withLastRowsChanged(t *testing.T, file []byte) []byte {
	decoded, err := png.Decode(bytes.NewReader(file))
	must(t, err)
	pixels := decoded.(*image.Gray)
	clear(pixels.Pix[len(pixels.Pix)-4*pixels.Stride:])
	var changed bytes.Buffer
	must(t, png.Encode(&changed, pixels))
	return changed.Bytes()
}

func TestGemmaWithManyAdapters(t *testing.T) {
	if onGPU && os.Getenv("S1Q_TEST_SEPARATE") != "1" {
		t.Skip("needs S1Q_TEST_SEPARATE=1")
	}
	shape := checkpointtest.SmallGemma()["e2b"]
	options := gemmaOptions(shape)
	reference := options.Adapters
	options.Adapters, options.AdapterSlots = nil, 4
	s := openShelf(t, &tap{inspectable: chosenDevice(t)}, options)
	s.put("reference", reference)

	jobs := []*messages.Job{textJob(digits(rand.New(rand.NewPCG(1, 0)), shape.Window+30), choice("a", "", 3), choice("b", "", 2)), imageJob(96, 96)}
	var requests []Request
	for i, rank := range []int{16, 4, 32, 16} {
		s.put(fmt.Sprint("app-", i), shape.Adapter(rank, uint64(2+i)))
		for _, job := range jobs {
			requests = append(requests, Request{Job: asking(fmt.Sprint("app-", i), job)})
		}
	}
	alone := learn(t, s.Engine, append(requests, Request{Job: jobs[0]})...)
	for i := range alone {
		if slices.ContainsFunc(alone[:i], func(other known) bool { return reflect.DeepEqual(other.answers, alone[i].answers) }) {
			t.Errorf("the adapter of job %d makes no difference", i)
		}
	}
	replay(t, s.Engine, alone)

	expected := gemmaExpectations(t, "e2b", messages.Text)
	if !onGPU {
		expected = expected[:2]
	}
	for i := range expected {
		expected[i].job = asking("reference", expected[i].job)
	}
	must(t, judge(t, s.Engine, expected))
}
