//go:build cgo && linux

package cuda

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/model"
)

// loaded is a whole model with random weights on the GPU.
type loaded struct {
	testing.TB
	*Device
	model                     *model.Model
	source                    checkpointtest.Random
	placer                    *placer
	textAdapter, imageAdapter device.Adapter
}

func load(tb testing.TB, options Options, config checkpoint.Config, capacity device.Capacity) loaded {
	d, source := openGPU(tb, options), checkpointtest.Open(tb, config, 1)
	placer := newPlacer(d, 32)
	capacity.Slots = placer.slots
	m, err := model.Load(d, source.Checkpoint, model.Options{
		Adapters: []checkpoint.Adapter{source.Text, source.Multimodal}, VisionAdapter: 1, Capacity: capacity,
		ReadOut: checkpointtest.Letters,
	})
	must(tb, err)
	must(tb, d.Reserve(m.Layout(), capacity, device.Pools{Pages: blockCount(capacity.PromptTokens), States: 2, FeatureRows: capacity.Patches}))
	must(tb, d.Prepare(m.Adapters(), m.Language, m.WholeTower()))
	return loaded{tb, d, m, source, &placer, m.Adapters()[0], m.Adapters()[1]}
}

func loadSmall(tb testing.TB, options Options) loaded {
	options.SelectionDir = cmp.Or(options.SelectionDir, os.Getenv("S1Q_TEST_SELECTIONS"))
	return load(tb, options, checkpointtest.Small(), device.Capacity{Tokens: 256, Sequences: 4, PromptTokens: 512, Patches: 2048, Images: 2})
}

func (l loaded) encode(steps device.Steps, images ...device.Image) {
	for i := range images {
		images[i].Adapter = cmp.Or(images[i].Adapter, l.imageAdapter)
	}
	l.placer.placeFor(l, l, nil, images)
	must(l, l.RunTower(&device.ImageBatch{Images: images, Steps: steps}, l.model.Tower(steps)))
}

// run gives the adapter to the sequences that have none.
func (l loaded) run(adapter device.Adapter, sequences ...device.Sequence) [][]float32 {
	for i := range sequences {
		sequences[i].Adapter = cmp.Or(sequences[i].Adapter, adapter)
	}
	l.placer.placeFor(l, l, sequences, nil)
	logits, err := l.Run(&device.Batch{Sequences: sequences}, l.model.Language)
	must(l, err)
	return logits
}

func (l loaded) newAdapter(rank int, targets string, seed uint64) device.Adapter {
	changes, err := l.source.OpenAdapter(checkpointtest.Adapter(l.source.Config, rank, targets, seed), ".")
	must(l, err)
	adapter, err := l.model.NewAdapter(l.source.Checkpoint, changes)
	must(l, err)
	return adapter
}

// equalSizedPasses changes the text, the cache hit and the image while the padded size stays.
func (l loaded) equalSizedPasses() (all [][]float32) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 2 {
		cold := sequence(random, 0, 100, 0)
		cold.Saves = []device.Save{{Boundary: block, State: 1}}
		hit := sequence(random, block, 100, 0)
		hit.Resume = 1
		all = slices.Concat(all, l.run(l.textAdapter, cold), l.run(l.textAdapter, hit), l.run(l.textAdapter, batchOf(random, 60, 40).Sequences...))
	}
	for _, size := range [][2]int{{128, 256}, {256, 128}, {256, 128}} {
		l.encode(device.Steps{To: l.model.TowerSteps()}, picture(random, size[0], size[1], 0))
		screen := sequence(rand.New(rand.NewPCG(5, 6)), 0, 100, 0)
		screen.Images = []device.FeatureRun{{Offset: 10, Count: 32}}
		all = append(all, l.run(l.imageAdapter, screen)...)
	}
	return all
}

func requireEqualLogits(t *testing.T, got, want [][]float32) {
	t.Helper()
	for i := range want {
		if !slices.Equal(got[i], want[i]) {
			t.Fatalf("pass %d gave %v, want %v", i, got[i], want[i])
		}
		if slices.ContainsFunc(want[:i], func(earlier []float32) bool { return slices.Equal(earlier, want[i]) }) {
			t.Fatalf("pass %d repeats an earlier one, so it could not show a stale input", i)
		}
	}
}

func TestReplayEqualsEager(t *testing.T) {
	for name, options := range andFP8(bothAdapterModes) {
		t.Run(name, func(t *testing.T) {
			replayed := loadSmall(t, options)
			options.NoGraphs = true
			eager := loadSmall(t, options)
			requireEqualLogits(t, replayed.equalSizedPasses(), eager.equalSizedPasses())
			if with, without := replayed.Stats().GraphReplays, eager.Stats().GraphReplays; with != 12 || without != 0 {
				t.Errorf("%d replays with graphs and %d without, want 12 and 0", with, without)
			}
		})
	}
}

func TestAnAnswerDependsOnNoOtherAdapter(t *testing.T) {
	for name, options := range andFP8(separateAdapters) {
		t.Run(name, func(t *testing.T) {
			l, random := loadSmall(t, options), rand.New(rand.NewPCG(9, 10))
			images := []device.Image{picture(random, 96, 96, 0), picture(random, 64, 160, 9)}
			sequences := batchOf(random, 21, 70, 5, 37).Sequences
			sequences[0].Images = []device.FeatureRun{{Offset: 2, Count: 9}}
			sequences[1].Images = []device.FeatureRun{{Offset: 7, Count: 10, First: 9}}
			// Each is answered before the next exists, and the later ones update weights that had no update.
			adapters := []func() device.Adapter{
				func() device.Adapter { return l.imageAdapter },
				func() device.Adapter { return l.newAdapter(64, checkpointtest.AllLinear, 2) },
				func() device.Adapter { return nil },
				func() device.Adapter { return l.newAdapter(20, checkpointtest.Usual, 3) },
			}
			steps := device.Steps{To: l.model.TowerSteps()}
			var alone [][]float32
			for i, adapter := range adapters {
				if sequences[i].Adapter = adapter(); i < len(images) {
					images[i].Adapter = sequences[i].Adapter
					l.encode(steps, images[i])
				}
				alone = append(alone, l.run(nil, sequences[i])...)
			}
			l.encode(steps, images...)
			requireEqualLogits(t, l.run(nil, sequences...), alone)
			slices.Reverse(sequences)
			slices.Reverse(alone)
			requireEqualLogits(t, l.run(nil, sequences...), alone)
		})
	}
}

func TestAnAdapterThatLostItsSlotIsRefused(t *testing.T) {
	for name, options := range bothAdapterModes {
		l, batch := loadSmall(t, options), batchOf(rand.New(rand.NewPCG(1, 2)), 5)
		batch.Sequences[0].Adapter = l.textAdapter
		must(t, l.Place(l.textAdapter, []device.Slot{0}))
		must(t, l.Place(l.imageAdapter, []device.Slot{0}))
		if _, err := l.Run(&batch, l.model.Language); err == nil {
			t.Errorf("%s: the pass ran", name)
		}
	}
}

func TestFailedCaptureFallsBackToEager(t *testing.T) {
	want := loadSmall(t, Options{NoGraphs: true}).equalSizedPasses()
	var log bytes.Buffer
	l := loadSmall(t, Options{Log: zerolog.New(&log).Level(zerolog.InfoLevel)})
	// Waiting for a stream is harmless in an eager pass, and breaks a capture.
	l.aroundKernel = func(_ string, launch func()) {
		launch()
		l.synchronize()
	}
	requireEqualLogits(t, l.equalSizedPasses(), want)
	if lines := strings.Count(log.String(), "\n"); lines != 1 || !strings.Contains(log.String(), "capture is now off") || !l.graphs.off {
		t.Errorf("want capture off and one line that says so, got %q", log.String())
	}
}

func TestTowerGraphsAreBounded(t *testing.T) {
	l, random := loadSmall(t, Options{}), rand.New(rand.NewPCG(7, 8))
	language := len(l.graphs.recorded)
	for height := 256; height <= 2048; height += 256 {
		for to := 1; to <= l.model.TowerSteps(); to++ {
			for from := range to {
				l.encode(device.Steps{From: from, To: to}, picture(random, 256, height, 0))
			}
		}
	}
	if towers := len(l.graphs.recorded) - language; towers != maxTowerGraphs {
		t.Errorf("%d tower graphs are held, want %d", towers, maxTowerGraphs)
	}
}

func TestSelectionIsSavedAndChecked(t *testing.T) {
	folder := t.TempDir()
	start := func() (loaded, string) {
		var log bytes.Buffer
		l := loadSmall(t, Options{SelectionDir: folder, Log: zerolog.New(&log)})
		return l, log.String()
	}
	first, _ := start()
	want := first.equalSizedPasses()
	if _, log := start(); !strings.Contains(log, `"timed":0`) {
		t.Errorf("a second start timed its products again: %s", log)
	}

	path := selectionPath(folder, first.setup())
	saved, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, bytes.Replace(saved, []byte("cublaslt"), []byte("other"), 1), 0o600))
	if _, log := start(); !strings.Contains(log, "refused") || strings.Contains(log, `"timed":0`) {
		t.Errorf("another library's choices were not refused: %s", log)
	}

	for _, choices := range first.algorithms {
		choices[0].Tiling = tiling{1, 1, 1, 1}
		break
	}
	must(t, saveSelection(folder, first.setup(), first.algorithms))
	mended, log := start()
	if !strings.Contains(log, `"timed":1,`) {
		t.Errorf("the one broken choice was not replaced: %s", log)
	}
	requireEqualLogits(t, mended.equalSizedPasses(), want)
}

func TestAgreementCheckSeesOtherBits(t *testing.T) {
	l := loadSmall(t, Options{})
	for shape, use := range l.surveyProducts(l.model.Adapters(), l.model.Language, nil) {
		trial := l.newTrial(use)
		standard, _ := trial.standard()
		last := trial.expected.data + address((60*trial.expected.stride+trial.expected.width-1)*bf16Bytes)
		upload(l.Device, last, []uint16{download[uint16](l.Device, last, 1)[0] ^ 1})
		if trial.agreeing(standard) != nil {
			t.Errorf("%s: one flipped bit went unseen", shape)
		}
		trial.close()
	}
	must(t, l.err)
}

func TestTooLargeAPoolIsAClearError(t *testing.T) {
	d := openGPU(t, Options{})
	r := newRig(t, d)
	err := d.Reserve(r.layout, r.capacity, device.Pools{Pages: 1 << 24})
	if err == nil || !strings.Contains(err.Error(), "out of memory") {
		t.Errorf("got %v, want an error that says out of memory", err)
	}
}
