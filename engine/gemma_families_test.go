package engine

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
	"github.com/s1q/s1q/engine/families/familytest"
	"github.com/s1q/s1q/engine/internal/family"
	"github.com/s1q/s1q/engine/internal/inputtest"
)

// writeGemmaFamily puts a family's files, with its tokenizer and its jobs, on a small Gemma 4.
func writeGemmaFamily(t *testing.T, folder, name string) {
	shape := checkpointtest.SmallGemma()["12b"]
	shape.SoftCap = 4.5 // Edit would drop the point of a whole number, which Transformers needs
	files, _ := shape.Files(1, os.DirFS(inputtest.Path("families/"+name)), shape.ReadOut(family.MostOptions, 1))
	must(t, os.CopyFS(folder, files))
	must(t, os.Remove(filepath.Join(folder, "s1q.json"))) // each is known by its own files
	if name != "karpo" {
		must(t, os.Remove(filepath.Join(folder, "readout.safetensors")))
	}
	familytest.Edit(t, folder, "config.json", map[string]map[string]any{
		"knowline": {"knowline_config": map[string]any{"twice_max_tokens": 900}},
		"slot": {"baseten_modeling_overrides": map[string]any{
			"readout": "slot_lm", "attention": map[string]any{"full_attention": "block_bidirectional", "sliding_attention": "causal"},
		}},
	}[name])
}

// TestGemmaFamilies runs on the device that the environment names. `make reference` has it save its models for
// tests/reference/gemma_families.py.
func TestGemmaFamilies(t *testing.T) {
	for _, name := range []string{"slot", "karpo", "knowline"} {
		t.Run(name, func(t *testing.T) {
			if saved := os.Getenv("S1Q_TEST_SAVE"); saved != "" {
				writeGemmaFamily(t, filepath.Join(saved, name), name)
				t.Skip("saved the model in", saved)
			}
			parallelOnCPU(t)
			folder, dev := t.TempDir(), &tap{}
			writeGemmaFamily(t, folder, name)
			options := familyOptions(familytest.Model{Checkpoint: folder})
			options.Kinds = allKinds[:1]
			e := openChosen(t, dev, options)
			expected := readExpectations(t, filepath.Join(gemmaFolder, name+".jsonl"), filepath.Join(folder, "jobs.jsonl"))
			if !onGPU {
				expected = expected[:1]
			}
			must(t, judge(t, e, expected))
			if !e.options.family.BlockMask {
				return
			}
			poison(e, dev)
			testFamilyBits(t, e, slices.Contains(showingOtherQuestions, name))

			must(t, options.recognise())
			options.family.BlockMask = false
			notices(t, judge(t, openChosen(t, &tap{}, options), expected))
		})
	}
}
