package engine

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/families/familytest"
)

const plainFolder = "../tests/testdata/plain"

// writePlain saves a seeded model with its adapter, and with a tokenizer and a template for the family chat.
func writePlain(t *testing.T, folder string, config checkpoint.Config) Options {
	base, adapters := checkpointtest.Files(config, 1)
	for to, sources := range map[string][]fs.FS{"base": {base, os.DirFS("../tests/testdata/chat/qwen")}, "adapters": {adapters}} {
		for _, source := range sources {
			must(t, os.CopyFS(filepath.Join(folder, to), source))
		}
	}
	options := tinyOptions()
	options.Checkpoint, options.Adapters = os.DirFS(filepath.Join(folder, "base")), os.DirFS(filepath.Join(folder, "adapters"))
	return options
}

func plainExpectations(t *testing.T, name string) []expectation {
	jobs := []string{filepath.Join(plainFolder, "jobs.jsonl")}
	if onGPU { // its limits are the reference's own errors, which take more jobs to be steady
		jobs = append(jobs, filepath.Join(plainFolder, "more.jsonl"))
	}
	return readExpectations(t, filepath.Join(plainFolder, name+".jsonl"), jobs...)
}

// TestPlainArchitectures runs on the device that the environment names. `make reference` has it save
// its models for tests/reference/plain_tiny.py.
func TestPlainArchitectures(t *testing.T) {
	for name, config := range checkpointtest.SmallPlain() {
		t.Run(name, func(t *testing.T) {
			if folder := os.Getenv("S1Q_TEST_SAVE"); folder != "" {
				writePlain(t, filepath.Join(folder, name), config)
				t.Skip("saved the model in", folder)
			}
			e := openChosen(t, &tap{}, writePlain(t, t.TempDir(), config))
			must(t, judge(t, e, plainExpectations(t, name)))
		})
	}
}

func TestBitIdentityWithNoRecurrentState(t *testing.T) {
	for name, config := range checkpointtest.SmallPlain() {
		if onGPU || name == "qwen3" { // on the CPU they all take one path
			t.Run(name, func(t *testing.T) { testBitIdentity(t, writePlain(t, t.TempDir(), config)) })
		}
	}
}

// maimed is a device that leaves something out.
type maimed struct {
	inspectable
	biasOf    string // a weight's name
	headNorms bool
}

func (d maimed) NewMatrix(spec device.MatrixSpec) (device.Matrix, error) {
	for i, part := range spec.Parts {
		if matched, _ := filepath.Match("*."+d.biasOf+".weight", part.Name); matched {
			spec.Parts[i].Bias.Data = bytes.NewReader(make([]byte, 4*part.Bias.Len()))
		}
	}
	return d.inspectable.NewMatrix(spec)
}

func (d maimed) Prepare(adapters []device.Adapter, language, tower func(device.Ops)) error {
	return d.inspectable.Prepare(adapters, d.maim(language), tower)
}

func (d maimed) Run(batch *device.Batch, language func(device.Ops)) ([][]float32, error) {
	return d.inspectable.Run(batch, d.maim(language))
}

func (d maimed) maim(language func(device.Ops)) func(device.Ops) {
	if !d.headNorms {
		return language
	}
	return func(ops device.Ops) { language(withoutHeadNorms{ops}) }
}

type withoutHeadNorms struct{ device.Ops }

func (o withoutHeadNorms) Attention(out, projected device.Buffer, layer device.AttentionLayer) {
	layer.QueryNorm, layer.KeyNorm = nil, nil
	o.Ops.Attention(out, projected, layer)
}

// TestPlainArchitecturesNoticeFaults shows that TestPlainArchitectures can fail, on either device.
func TestPlainArchitecturesNoticeFaults(t *testing.T) {
	for fault, c := range map[string]struct {
		model  string
		device maimed
		config map[string]any
	}{
		"the queries' bias": {model: "qwen2", device: maimed{biasOf: "q_proj"}},
		"the keys' bias":    {model: "qwen2", device: maimed{biasOf: "k_proj"}},
		"the values' bias":  {model: "qwen2", device: maimed{biasOf: "v_proj"}},
		"the output's bias": {model: "llama-biased", device: maimed{biasOf: "o_proj"}},
		"the gate's bias":   {model: "llama-biased", device: maimed{biasOf: "gate_proj"}},
		"the heads' norms":  {model: "qwen3", device: maimed{headNorms: true}},
		"the scaling":       {model: "llama3", config: map[string]any{"rope_parameters": map[string]any{"rope_theta": 5e5}}},
	} {
		t.Run(fault, func(t *testing.T) {
			folder := t.TempDir()
			options := writePlain(t, folder, checkpointtest.SmallPlain()[c.model])
			familytest.Edit(t, filepath.Join(folder, "base"), "config.json", c.config)
			c.device.inspectable = chosenDevice(t)
			expected := plainExpectations(t, c.model)
			notices(t, judge(t, open(t, &tap{inspectable: c.device}, options), expected[:6]))
		})
	}
}
