package cli

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
	"github.com/s1q/s1q/tests/harness"
)

func TestGemmaIsPulledAsAChatModelUnlessItCannotRun(t *testing.T) {
	base, _ := checkpointtest.SmallGemma()["31b"].Files(1, os.DirFS(harness.Path("tests/testdata/chat/gemma")))
	pull := func(repository, setting string) (weights []string, _ error) {
		folder, cache := t.TempDir(), t.TempDir()
		for _, name := range []string{"config.json", "processor_config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"} {
			content, err := fs.ReadFile(base, name)
			harness.Check(err)
			saveIn(t, folder, name, strings.Replace(string(content), `"sliding_window"`, setting+`"sliding_window"`, 1))
		}
		saveIn(t, folder, "model.safetensors", "weights")
		_, err := pullFrom(t, hubPages(t, map[string]string{repository: folder}), cache, repository)
		weights, _ = filepath.Glob(cache + "/*/snapshots/*/model.safetensors")
		return weights, err
	}
	if weights, err := pull("google/gemma-4-26B-A4B-it", `"enable_moe_block": true, `); weights != nil || !strings.Contains(fmt.Sprint(err), "enable_moe_block") {
		t.Errorf("a mixture of experts: fetched %q, and returned %v", weights, err)
	}
	if weights, err := pull("google/gemma-4-31B-it", ""); len(weights) != 1 || err != nil {
		t.Fatalf("fetched %q, and returned %v", weights, err)
	}
	job, picture := harness.Path("docs/examples/job.json"), harness.Path("tests/testdata/screens/checkout-1280x720.png")
	wantOutput(t, harness.Run(t, "prompt", "--model", "google/gemma-4-31B-it", "--image", picture, job), 0, "Family: chat\n", "<|turn>user\n<|image><|image|>×66<image|>")
}
