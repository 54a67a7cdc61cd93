//go:build cgo && linux

package doctor

import (
	"io/fs"
	"os"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/s1q/s1q/cuda"
	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
	"github.com/s1q/s1q/messages"
)

// undeclared empties the file that makes a checkpoint a chat model.
type undeclared struct{ fs.FS }

func (u undeclared) Open(name string) (fs.File, error) {
	if name == "s1q.json" {
		return fstest.MapFS{name: {Data: []byte("{}")}}.Open(name)
	}
	return u.FS.Open(name)
}

// gemma has the default settings, and is a stock chat model unless it is to have the block mask.
func gemma(shape checkpointtest.Gemma, blockMask bool) engine.Options {
	base, _ := shape.Files(1, os.DirFS("../../../tests/testdata/chat/gemma"))
	options := engine.Options{Checkpoint: base, CacheBytes: engine.AutoCache, AutoAdapterMode: true, Limits: messages.DefaultLimits(), Tokenizer: "go"}
	if blockMask {
		options.Checkpoint, _ = shape.Files(1, os.DirFS("../../../tests/testdata/chat/gemma"), fstest.MapFS{
			"decision.json":           {Data: []byte(`{"attention": "blocks"}`)},
			"decision_template.jinja": {Data: []byte("<|image|>{{ state }}<|state|>{{ question.name }}\n")},
		})
		options.Checkpoint = undeclared{options.Checkpoint}
	}
	return options
}

func TestWhatGemmaFits(t *testing.T) {
	t.Parallel()
	large, medium := checkpointtest.Gemma31B(), checkpointtest.Gemma12B()
	for name, c := range map[string]struct {
		shape          checkpointtest.Gemma
		fp8, blockMask bool
		freeGiB        float64
		snapshots      int
		says, not      string
	}{
		"the 31B in bf16":              {large, false, false, 79, 8, "", "refused"},
		"the 31B in FP8":               {large, true, false, 46, 5, "", "fewer"},
		"the 31B in FP8, tightly":      {large, true, false, 38, 1, "fewer prompts", "refused"},
		"the 31B masked, in bf16":      {large, false, true, 79, 2, "", "8192"},
		"the 31B masked, in FP8":       {large, true, true, 46, 1, "prompts above", "8192"},
		"the 12B in bf16":              {medium, false, false, 31, 8, "", "refused"},
		"the 12B in FP8, on a 16 GB":   {medium, true, false, 15.3, 1, "", "refused"},
		"the E4B, whose table is huge": {checkpointtest.GemmaE4B(), false, false, 15.3, 50, "embeddings", "fewer"},
	} {
		found, stats := examineAndLoad(t, cuda.Options{FP8: c.fp8}, c.freeGiB, gemma(c.shape, c.blockMask))
		_, held, _ := strings.Cut(found.Detail, " holds ")
		snapshots, _ := strconv.Atoi(strings.Split(held, " ")[0])
		t.Logf("%s: %s; %.2f GiB were taken", name, found.Detail, float64(stats.Memory.UsedBytes)/gib)
		if snapshots < c.snapshots || !strings.Contains(found.Detail, c.says) || strings.Contains(found.Detail, c.not) {
			t.Errorf("%s: want %d snapshots, with %q and without %q, got %+v", name, c.snapshots, c.says, c.not, found)
		}
	}
}

func TestGemmaIsToldWhatWouldHelp(t *testing.T) {
	t.Parallel()
	options := gemma(checkpointtest.Gemma31B(), false)
	if found, _ := examineAndLoad(t, cuda.Options{}, 46, options); found.Status != Failed || !strings.Contains(found.Fix, "--precision fp8") {
		t.Errorf("in bf16, got %+v", found)
	}
	options.CacheBytes = gib / 2
	if found, _ := examineAndLoad(t, cuda.Options{FP8: true}, 46, options); found.Status != Warning || !strings.Contains(found.Detail, "too small for one snapshot") {
		t.Errorf("with a small cache, got %+v", found)
	}
}
