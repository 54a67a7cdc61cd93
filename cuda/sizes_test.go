//go:build cgo && linux

package cuda

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/model"
)

// screenPatches and screenText describe the prompts of `s1q bench`'s screenshots.
const (
	screenPatches = 8192
	screenText    = 142
)

// loadBare loads no adapter, which is a merged one's speed, and chooses algorithms only for passes
// of the given padded sizes.
func loadBare(b *testing.B, config checkpoint.Config, tokens ...int) loaded {
	return loadBareWith(b, Options{}, checkpointtest.Open(b, config, 1), tokens...)
}

func loadBareWith(b *testing.B, options Options, source checkpointtest.Random, tokens ...int) loaded {
	d, started := openGPU(b, options), time.Now()
	placer := newPlacer(d, 1)
	capacity := device.Capacity{Tokens: 2048, Sequences: 64, PromptTokens: 16384, Patches: screenPatches, Images: 4, Slots: placer.slots}
	if source.Config.Vision == nil {
		capacity.Patches, capacity.Images = 0, 0
	}
	m, err := model.Load(d, source.Checkpoint, model.Options{Capacity: capacity, ReadOut: checkpointtest.Letters})
	must(b, err)
	must(b, d.Reserve(m.Layout(), capacity, device.Pools{Pages: blockCount(capacity.PromptTokens), States: 2, FeatureRows: capacity.Patches}))
	products := d.surveyProducts(m.Adapters(), m.Language, m.WholeTower())
	for shape, use := range products {
		if len(use.rows) == len(d.text.sizes) {
			use.rows = tokens
			products[shape] = use
		}
	}
	d.selectAlgorithms(products)
	d.dropGraphs()
	placer.place(b, d, m.Adapters()[0])
	fmt.Printf("%s on %s: loaded in %v\n", b.Name(), d.Info().Name, time.Since(started).Round(time.Millisecond))
	return loaded{b, d, m, source, &placer, m.Adapters()[0], m.Adapters()[0]}
}

func (l loaded) promptWork(random *rand.Rand, length int) func(wrapper) {
	return l.passesWork(chunked(random, length, l.capacity.Tokens)...)
}

func (l loaded) passesWork(chunks ...device.Sequence) func(wrapper) {
	return func(wrap wrapper) {
		for _, chunk := range chunks {
			chunk.Adapter = l.textAdapter
			_, err := l.Run(&device.Batch{Sequences: []device.Sequence{chunk}}, wrap(l.model.Language))
			must(l, err)
		}
	}
}

func (l loaded) towerWork(image device.Image) func(wrapper) {
	image.Adapter = l.imageAdapter
	batch := device.ImageBatch{Images: []device.Image{image}, Steps: device.Steps{To: l.model.TowerSteps()}}
	return func(wrap wrapper) { must(l, l.RunTower(&batch, wrap(l.model.Tower(batch.Steps)))) }
}

// BenchmarkLargest is BenchmarkDevice for the whole 27B. It needs 55 GiB of the card.
func BenchmarkLargest(b *testing.B) {
	l, random := loadBare(b, checkpointtest.Size27B(), 720, 2048), rand.New(rand.NewPCG(1, 1))
	for _, length := range []int{712, 2048} {
		l.measure(b, fmt.Sprint("tokens=", length), length, l.promptWork(random, length))
	}
	image := picture(random, 1280, 704, 0)
	l.measure(b, "tower=1280x720", image.Patches(), l.towerWork(image))
}

// BenchmarkQwen3 is BenchmarkDevice for Qwen3-4B, which has no recurrent state.
func BenchmarkQwen3(b *testing.B) {
	l, random := loadBare(b, checkpointtest.Qwen3Size4B(), 720, 2048), rand.New(rand.NewPCG(1, 1))
	for _, length := range []int{712, 2048} {
		l.measure(b, fmt.Sprint("tokens=", length), length, l.promptWork(random, length))
	}
}

// BenchmarkScreens times all the passes of one screenshot's prompt on the 4B, from the upload of its pixels.
func BenchmarkScreens(b *testing.B) {
	l, random := loadBare(b, checkpointtest.Size4B(), 144, 1024, 2048), rand.New(rand.NewPCG(1, 1))
	for name, image := range map[string]device.Image{"1280x720": picture(random, 1280, 704, 0), "1920x1080": picture(random, 1920, 1088, 0)} {
		tower, prompt := l.towerWork(image), l.promptWork(random, screenText+len(image.Features))
		timeMedian(b, "screen="+name, func(wrap wrapper) {
			tower(wrap)
			prompt(wrap)
		})
		l.measure(b, "tower="+name, image.Patches(), tower)
	}
}

var bothPrecisions = []struct {
	name    string
	options Options
}{{"bf16", Options{}}, {"fp8", Options{FP8: true}}}

// BenchmarkGemma is BenchmarkDevice for the whole language models of Gemma 4. The 31B needs 62 GiB of the card in bf16.
func BenchmarkGemma(b *testing.B) {
	for name, shape := range map[string]checkpointtest.Gemma{"12b": checkpointtest.Gemma12B(), "31b": checkpointtest.Gemma31B()} {
		for _, precision := range bothPrecisions {
			b.Run(name+"-"+precision.name, func(b *testing.B) {
				shape.TextOnly = true
				files, _ := shape.Files(1)
				source, err := checkpoint.Form{}.Open(files)
				must(b, err)
				l, random := loadBareWith(b, precision.options, checkpointtest.Random{Checkpoint: source}, minTokens, 224, 720, 2048), rand.New(rand.NewPCG(1, 1))
				for _, length := range []int{218, 712, 2048, 8192} {
					l.measure(b, fmt.Sprint("tokens=", length), length, l.promptWork(random, length))
				}
				l.measureStep(b, random, 32)
			})
		}
	}
}

// measureStep times a step behind a cached page of 3,008 tokens, which is the first block's end from 3,000 on.
func (l loaded) measureStep(b *testing.B, random *rand.Rand, tokens int) {
	const cached = 47 * block
	page := chunked(random, cached, l.capacity.Tokens)
	last, step := &page[len(page)-1], sequence(random, cached, tokens, 0)
	step.Resume = 1 - last.Resume
	last.Saves = []device.Save{{Boundary: cached, State: step.Resume}}
	l.passesWork(page...)(func(pass func(device.Ops)) func(device.Ops) { return pass })
	l.measure(b, fmt.Sprint("step=", tokens), tokens, l.passesWork(step))
}

// BenchmarkCachedStep times the 4B's short steps, which should take little longer than reading its weights.
func BenchmarkCachedStep(b *testing.B) {
	config := checkpointtest.Size4B()
	config.Vision = nil
	for _, precision := range bothPrecisions {
		b.Run(precision.name, func(b *testing.B) {
			l, random := loadBareWith(b, precision.options, checkpointtest.Open(b, config, 1), minTokens, 112, 2048), rand.New(rand.NewPCG(1, 1))
			l.measureStep(b, random, 32)
			l.measureStep(b, random, 100)
		})
	}
}
