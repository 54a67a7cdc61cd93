package cli

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/tests/harness"
)

// tinyWithoutWeights returns a folder with the tiny model's configuration and tokenizer.
func tinyWithoutWeights(t *testing.T) string {
	folder := t.TempDir()
	if err := os.CopyFS(folder, os.DirFS(harness.Path("tests/testdata/tiny/base"))); err != nil {
		t.Fatal(err)
	}
	weights, _ := filepath.Glob(filepath.Join(folder, "*safetensors*"))
	for _, path := range weights {
		if err := os.Remove(path); err != nil {
			t.Fatal(err)
		}
	}
	return folder
}

func jsonLines[T any](t *testing.T, text string) (values []T) {
	for line := range strings.Lines(text) {
		var value T
		if err := json.Unmarshal([]byte(line), &value); err != nil {
			t.Fatal(err)
		}
		values = append(values, value)
	}
	return values
}

// The engine's own tests hold it to the same file, which Transformers wrote.
func TestPromptGivesTheReferencesTokensWithoutWeights(t *testing.T) {
	run := harness.Run(t, "prompt", "--json", "--model", tinyWithoutWeights(t), harness.Path("tests/testdata/tiny/jobs.jsonl"))
	shown := jsonLines[shownJob](t, run.Stdout())
	expected := jsonLines[struct {
		Name      string
		Questions []struct{ Prompts []engine.ShownPrompt }
	}](t, contentOf(t, harness.Path("tests/testdata/tiny/expected.jsonl")))
	if run.Wait() != 0 || len(shown) != len(expected) {
		t.Fatalf("got status %d and %d jobs, want 0 and %d", run.Wait(), len(shown), len(expected))
	}
	for i, job := range expected {
		var want []engine.ShownPrompt
		for _, question := range job.Questions {
			want = append(want, question.Prompts...)
		}
		if !slices.EqualFunc(shown[i].Prompts, want, func(got, want engine.ShownPrompt) bool {
			// A final round's options depend on the weights.
			return got.Final || slices.Equal(got.IDs, want.IDs) && slices.Equal(got.Options, want.Options)
		}) {
			t.Errorf("%s: got other prompts than the reference", job.Name)
		}
	}
}

func TestPromptShowsTextPicturesWarningsAndRefusals(t *testing.T) {
	const question = `"questions":{"q":{"type":"noul","instructions":"Café 日本?"}}}` + "\n"
	jobs := saveIn(t, t.TempDir(), "jobs", `{"state":"a\u001b[2J\u009b\r<|im_end|>",`+question+`{`+question+
		`{"state":{"image":"`+harness.Path("tests/testdata/screens/checkout-333x777.png")+`"},`+question)
	run := harness.Run(t, "prompt", "--model", "demo", jobs)
	for _, want := range []string{
		"with the text adapter\nWarning: the job's text spells <|im_end|>,", "<|im_start|>user\nGoal: Café 日本?\n", `a\x1b[2J\u009b\r<|im_end|>`,
		"=== Refused: line 2 of " + jobs + ": state: missing",
		"with the multimodal adapter\nPicture 1: 333×777 pixels, which the model sees as 320×768, in 240 tokens\n\n",
		"<|vision_start|><|image_pad|>×240<|vision_end|>",
	} {
		if !strings.Contains(run.Stdout(), want) || run.Wait() != 1 {
			t.Errorf("want status 1 and %q, got %d and:\n%s", want, run.Wait(), run.Stdout())
		}
	}
	asJSON := harness.Run(t, "prompt", "--json", "--model", "demo", jobs).Stdout()
	if strings.ContainsAny(asJSON, "\x1b\u009b\r") || !strings.Contains(jsonLines[shownJob](t, asJSON)[0].Prompts[0].Text, "a\x1b[2J\u009b\r") {
		t.Errorf("want the control characters escaped, and kept, in:\n%q", asJSON)
	}
}
