//go:build cgo && linux

package cuda

import (
	"bytes"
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

const imageAdapter device.Adapter = 1

// loaded is a whole model with random weights on the GPU.
type loaded struct {
	testing.TB
	*Device
	model *model.Model
}

func load(tb testing.TB, options Options, config checkpoint.Config, capacity device.Capacity) loaded {
	d, source := openGPU(tb, options), checkpointtest.Open(tb, config, 1)
	m, err := model.Load(d, source.Checkpoint, model.Options{
		Adapters: []checkpoint.Adapter{source.Text, source.Multimodal}, VisionAdapter: imageAdapter, Capacity: capacity,
		Letters: checkpointtest.Letters,
	})
	must(tb, err)
	must(tb, d.Reserve(m.Layout(), capacity, device.Pools{Pages: blockCount(capacity.PromptTokens), States: 2, FeatureRows: capacity.Patches}))
	must(tb, d.Prepare(m.Adapters(), m.Language, m.Tower(device.Steps{To: m.TowerSteps()})))
	return loaded{tb, d, m}
}

func loadSmall(tb testing.TB, options Options) loaded {
	return load(tb, options, checkpointtest.Small(), device.Capacity{Tokens: 256, Sequences: 4, PromptTokens: 512, Patches: 2048, Images: 2})
}

func (l loaded) encode(steps device.Steps, images ...device.Image) {
	must(l, l.RunTower(&device.ImageBatch{Adapter: imageAdapter, Images: images, Steps: steps}, l.model.Tower(steps)))
}

func (l loaded) run(adapter device.Adapter, sequences ...device.Sequence) []device.Logits {
	logits, err := l.Run(&device.Batch{Adapter: adapter, Sequences: sequences}, l.model.Language)
	must(l, err)
	return logits
}

// equalSizedPasses changes the text, the cache hit and the image while the padded size stays.
func (l loaded) equalSizedPasses() (all []device.Logits) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 2 {
		cold := sequence(random, 0, 100, 0)
		cold.Saves = []device.Save{{Boundary: block, State: 1}}
		hit := sequence(random, block, 100, 0)
		hit.Resume = 1
		all = slices.Concat(all, l.run(0, cold), l.run(0, hit), l.run(0, batchOf(random, 60, 40).Sequences...))
	}
	for _, size := range [][2]int{{128, 256}, {256, 128}, {256, 128}} {
		l.encode(device.Steps{To: l.model.TowerSteps()}, picture(random, size[0], size[1], 0))
		screen := sequence(rand.New(rand.NewPCG(5, 6)), 0, 100, 0)
		screen.Images = []device.FeatureRun{{Offset: 10, Count: 32}}
		all = append(all, l.run(imageAdapter, screen)...)
	}
	return all
}

func requireEqualLogits(t *testing.T, got, want []device.Logits) {
	t.Helper()
	for i := range want {
		if got[i] != want[i] {
			t.Fatalf("pass %d gave %v, want %v", i, got[i], want[i])
		}
		if slices.Index(want, want[i]) != i {
			t.Fatalf("pass %d repeats an earlier one, so it could not show a stale input", i)
		}
	}
}

func TestReplayEqualsEager(t *testing.T) {
	for name, options := range bothAdapterModes {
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
		choices[0].GatedTileRows = 1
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
		if trial.agrees(standard) {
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
