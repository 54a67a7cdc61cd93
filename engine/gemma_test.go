package engine

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/inputtest"
	"github.com/s1q/s1q/messages"
)

const gemmaFolder = "../tests/testdata/gemma"

func gemmaOptions(shape checkpointtest.Gemma) Options {
	options := tinyOptions()
	options.Checkpoint, options.Adapters = shape.Files(1, os.DirFS("../tests/testdata/chat/gemma"))
	options.Limits.PromptTokens, options.BatchTokens = 4096, 512
	return options
}

// gemmaExpectations are a small model's, for one kind of job.
func gemmaExpectations(t *testing.T, name string, kind messages.Kind) []expectation {
	all := readExpectations(t, filepath.Join(gemmaFolder, name+".jsonl"), filepath.Join(plainFolder, "jobs.jsonl"), filepath.Join(gemmaFolder, "pictures.jsonl"))
	return slices.DeleteFunc(all, func(x expectation) bool { return x.job.Kind() != kind })
}

// TestGemma runs on the device that the environment names. `make reference` has it save its models for
// tests/reference/gemma_tiny.py.
func TestGemma(t *testing.T) {
	for name, shape := range checkpointtest.SmallGemma() {
		t.Run(name, func(t *testing.T) {
			options := gemmaOptions(shape)
			if folder := os.Getenv("S1Q_TEST_SAVE"); folder != "" {
				must(t, os.CopyFS(filepath.Join(folder, name, "base"), options.Checkpoint))
				must(t, os.CopyFS(filepath.Join(folder, name, "adapter"), options.Adapters))
				t.Skip("saved the model in", folder)
			}
			parallelOnCPU(t)
			e := openChosen(t, &tap{}, options)
			for _, kind := range allKinds {
				expected := gemmaExpectations(t, name, kind)
				if !onGPU { // the others only steady a GPU's mean error
					expected = expected[:11]
				}
				t.Run(string(kind), func(t *testing.T) { must(t, judge(t, e, expected)) })
			}
		})
	}
}

// replacing has other contents for some of a folder's files.
type replacing struct {
	fs.FS
	files fstest.MapFS
}

func (r replacing) Open(name string) (fs.File, error) {
	if r.files[name] != nil {
		return r.files.Open(name)
	}
	return r.FS.Open(name)
}

func withFile(options Options, name string, data []byte) Options {
	options.Checkpoint = replacing{options.Checkpoint, fstest.MapFS{name: {Data: data}}}
	return options
}

func TestGemmaGivesTheSameBitsHoweverItIsSaved(t *testing.T) {
	for name, shape := range checkpointtest.SmallGemma() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			shape.AdaptedTower = false // so that one adapter suits every layout
			job := gemmaExpectations(t, name, messages.Text)[0].job
			want := decide(t, open(t, &tap{}, gemmaOptions(shape)), job).Answers

			resaved := inputtest.Read(t, filepath.Join(gemmaFolder, name+".config.json"))
			if !bytes.Contains(resaved, []byte(`"per_layer_config"`)) || bytes.Contains(resaved, []byte(`"global_head_dim"`)) {
				t.Fatal("Transformers no longer spells the configuration in another way than Google")
			}
			var parts struct {
				Text json.RawMessage `json:"text_config"`
			}
			must(t, json.Unmarshal(resaved, &parts))
			textOnly, untidy := shape, shape
			textOnly.TextOnly, untidy.Leftovers = true, true
			for way, options := range map[string]Options{
				"by Transformers":             withFile(gemmaOptions(shape), "config.json", resaved),
				"by Transformers, text alone": withFile(gemmaOptions(textOnly), "config.json", parts.Text),
				"with tensors that go unused": gemmaOptions(untidy),
			} {
				t.Run(way, func(t *testing.T) {
					if got := decide(t, open(t, &tap{}, options), job).Answers; !reflect.DeepEqual(got, want) {
						t.Errorf("got %+v, want %+v", got, want)
					}
				})
			}
		})
	}
}

// withOne sets a tensor of one value, in bf16, to 1.
func withOne(t *testing.T, options Options, file, tensor string) Options {
	data, err := fs.ReadFile(options.Checkpoint, file)
	must(t, err)
	body := 8 + binary.LittleEndian.Uint64(data)
	var header map[string]struct {
		Offsets []uint64 `json:"data_offsets"`
	}
	must(t, json.Unmarshal(data[8:body], &header))
	binary.LittleEndian.PutUint16(data[body+header[tensor].Offsets[0]:], device.ToBF16(1))
	return withFile(options, file, data)
}

// TestGemmaNoticesFaults shows that TestGemma can fail, on either device. In FP8 the reference's own error hides some.
func TestGemmaNoticesFaults(t *testing.T) {
	type spoiler = func(*testing.T, checkpointtest.Gemma) Options
	shaped := func(change func(*checkpointtest.Gemma)) spoiler {
		return func(_ *testing.T, shape checkpointtest.Gemma) Options {
			change(&shape)
			return gemmaOptions(shape)
		}
	}
	for fault, c := range map[string]struct {
		model string
		kind  messages.Kind
		spoil spoiler
	}{
		"a window that is one too long":  {"31b", messages.Text, shaped(func(g *checkpointtest.Gemma) { g.Window++ })},
		"a window that is one too short": {"e4b", messages.Text, shaped(func(g *checkpointtest.Gemma) { g.Window-- })},
		"no soft cap":                    {"e2b", messages.Text, shaped(func(g *checkpointtest.Gemma) { g.SoftCap = 1e6 })},
		"a causal picture in the 31B":    {"31b", messages.Image, shaped(func(g *checkpointtest.Gemma) { g.OpenPictures = false })},
		"a causal picture in the 12B":    {"12b", messages.Image, shaped(func(g *checkpointtest.Gemma) { g.OpenPictures = false })},
		"an open picture in the E4B":     {"e4b", messages.Image, shaped(func(g *checkpointtest.Gemma) { g.OpenPictures = true })},
		"no scalar in one layer": {"12b", messages.Text, func(t *testing.T, g checkpointtest.Gemma) Options {
			return withOne(t, gemmaOptions(g), "model-language.safetensors", "model.language_model.layers.2.layer_scalar")
		}},
		"no adapter": {"31b", messages.Text, func(_ *testing.T, g checkpointtest.Gemma) Options {
			options := gemmaOptions(g)
			options.Adapters = nil
			return options
		}},
	} {
		t.Run(fault, func(t *testing.T) {
			parallelOnCPU(t)
			expected := gemmaExpectations(t, c.model, c.kind)
			if !onGPU {
				expected = expected[4:6] // longer than every window
			}
			err := judge(t, openChosen(t, &tap{}, c.spoil(t, checkpointtest.SmallGemma()[c.model])), expected)
			if notices(t, err); errors.Is(err, errDiffers) {
				t.Log(err)
			}
		})
	}
}
