package cli

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/s1q/s1q/configs"
	"github.com/s1q/s1q/engine/families/familytest"
	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/tests/harness"
)

// hubPages are those of a hub that has these folders as repositories.
func hubPages(t *testing.T, repositories map[string]string) map[string]string {
	pages, revision := map[string]string{}, strings.Repeat("b", 40)
	for id, folder := range repositories {
		var tree []any
		if err := fs.WalkDir(os.DirFS(folder), ".", func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				content := contentOf(t, filepath.Join(folder, path))
				digest := map[string]string{"oid": fmt.Sprintf("%x", sha256.Sum256([]byte(content)))}
				tree = append(tree, map[string]any{"type": "file", "path": path, "size": len(content), "lfs": digest})
				pages["/"+id+"/resolve/"+revision+"/"+path] = content
			}
			return err
		}); err != nil {
			t.Fatal(err)
		}
		listing, _ := json.Marshal(tree)
		pages["/api/models/"+id+"/revision/main"], pages["/api/models/"+id+"/tree/"+revision] = `{"sha": "`+revision+`"}`, string(listing)
	}
	return pages
}

func wantOutput(t *testing.T, run *harness.Process, status int, texts ...string) {
	t.Helper()
	got := run.Wait()
	for _, text := range texts {
		if output := run.Stdout() + run.Stderr(); got != status || !strings.Contains(output, text) {
			t.Errorf("want status %d and %q, got %d and:\n%s", status, text, got, output)
		}
	}
}

func TestAKevIsPulledWithItsBaseAndCompletedIfItWasNot(t *testing.T) {
	const name = "jaredpalmer/kev-4b"
	kev, cache, job := familytest.Write(t, "kev"), t.TempDir(), harness.Path("docs/examples/job.json")
	familytest.Edit(t, kev.Adapter, "adapter_config.json", map[string]any{"base_model_name_or_path": "lab/base"})
	pages := hubPages(t, map[string]string{name: kev.Adapter, "lab/base": kev.Checkpoint})
	pull := func() string {
		output, err := pullFrom(t, pages, cache, name)
		if err != nil || !strings.Contains(output, `"base":"`+cache+"/models--lab--base/") {
			t.Fatalf("got %s, %v", output, err)
		}
		return jsonLines[struct{ Model string }](t, output)[0].Model
	}
	folder := pull()
	if err := os.Remove(filepath.Join(folder, "head.pt")); err != nil {
		t.Fatal(err)
	}
	wantOutput(t, harness.Run(t, "decide", "--model", name, job), 1, "lacks head.pt", "s1q pull "+name)
	pull()
	wantOutput(t, harness.Run(t, "decide", "--model", name, job), 0, `"model":"`+name+"@")
	wantOutput(t, harness.Run(t, "doctor", "--nats", harness.StartServer(t), "--device", "cpu", "--model", name), 0, "family kev", "text only")
}

func TestAPullWithoutWeightsIsEnoughForEveryFamilysPrompt(t *testing.T) {
	job, picture := harness.Path("docs/examples/job.json"), harness.Path("tests/testdata/screens/checkout-1280x720.png")
	for name, want := range map[string][]string{
		"decider": {"Family: decider\n", "sees as 1024×576", "<|vision_end|>Context:\nthe image\n"},
		"d3":      {"Family: d3\n", "<|vision_end|>State:\n(empty)\n"},
	} {
		pages := hubPages(t, map[string]string{"lab/" + name: familytest.Write(t, name).Checkpoint})
		if _, err := pullFrom(t, pages, t.TempDir(), "--no-weights", "lab/"+name); err != nil {
			t.Fatal(err)
		}
		wantOutput(t, harness.Run(t, "prompt", "--model", "lab/"+name, "--image", picture, job), 0, want...)
	}
}

func TestAPullKeepsTheFilesOfTheNewerFormats(t *testing.T) {
	job := harness.Path("docs/examples/job.json")
	for _, name := range []string{"template", "jev", "slot", "sieve"} {
		folder := familytest.Write(t, name).Checkpoint
		if _, err := pullFrom(t, hubPages(t, map[string]string{"lab/" + name: folder}), t.TempDir(), "lab/"+name); err != nil {
			t.Fatal(err)
		}
		local := jsonLines[struct{ Model string }](t, harness.Run(t, "decide", "--model", folder, job).Stdout())[0]
		wantOutput(t, harness.Run(t, "decide", "--model", "lab/"+name, job), 0, `"model":"lab/`+local.Model+`"`)
	}

	folder := familytest.Write(t, "knowline").Checkpoint
	familytest.Edit(t, folder, "config.json", map[string]any{"knowline_config": nil})
	saveIn(t, folder, "knowline_server.py", "")
	if _, err := pullFrom(t, hubPages(t, map[string]string{"lab/line": folder}), t.TempDir(), "lab/line"); err != nil {
		t.Fatal(err)
	}
	wantOutput(t, harness.Run(t, "prompt", "--model", "lab/line", job), 1, "no file says which this is")
	wantOutput(t, harness.Run(t, "prompt", "--model", "lab/line", "--family", "knowline", job), 0, "Read the same input again")
}

func TestTheManualsTemplateIsServed(t *testing.T) {
	page, err := os.ReadFile(harness.Path("docs/models.md"))
	harness.Check(err)
	_, template, _ := strings.Cut(string(page), "```jinja\n")
	template, _, _ = strings.Cut(template, "```")
	folder := familytest.Write(t, "template-plain").Checkpoint
	harness.Check(os.Remove(filepath.Join(folder, "decision.json")))
	saveIn(t, folder, "decision_template.jinja", template)
	wantOutput(t, harness.Run(t, "prompt", "--model", folder, harness.Path("docs/examples/job.json")), 0, "Family: template\n", "\nA. ", "\n<|im_end|>\n<|im_start|>assistant\n")
}

func TestAModelThatIsRefusedIsNotDownloaded(t *testing.T) {
	folder, cache := t.TempDir(), t.TempDir()
	saveIn(t, folder, "judge_config.json", "{}")
	saveIn(t, folder, "model.safetensors", "weights")
	_, err := pullFrom(t, hubPages(t, map[string]string{"lab/jev": folder}), cache, "lab/jev")
	if weights, _ := filepath.Glob(cache + "/*/snapshots/*/model.safetensors"); err == nil || !strings.Contains(err.Error(), "a JEV model") || weights != nil {
		t.Errorf("got %v, and fetched %q", err, weights)
	}
}

func TestPromptKnowsTheNamesOfExtraAdapters(t *testing.T) {
	extras, tiny := t.TempDir(), harness.Path("tests/testdata/tiny")
	if err := os.CopyFS(extras+"/forms/text", os.DirFS(tiny+"/adapters/text")); err != nil {
		t.Fatal(err)
	}
	const rest = `,"questions":{"q":{"type":"noul"}}}` + "\n"
	picture := harness.Path("tests/testdata/screens/checkout-333x777.png")
	jobs := saveIn(t, t.TempDir(), "jobs", `{"model":"forms","state":"a"`+rest+`{"state":"a"`+rest+`{"model":"forms","state":{"image":"`+picture+`"}`+rest)
	wantOutput(t, harness.Run(t, "prompt", "--model", tiny+"/base", "--adapters", extras, jobs), 1,
		"for forms, with the text adapter", "for base, with no adapter", "Refused: line 3")
}

func TestAModelsNameFollowsItsHeadAndItsTemperatures(t *testing.T) {
	edit := func(file string, changes map[string]any) func(string) {
		return func(folder string) { familytest.Edit(t, folder, file, changes) }
	}
	replace := func(file, from string) func(string) {
		return func(folder string) { saveIn(t, folder, file, contentOf(t, harness.Path("tests/testdata/"+from))) }
	}
	for name, changes := range map[string][]func(folder string){
		"decider": {
			edit("decider_config.json", map[string]any{"temperature_by_type": map[string]any{"noul": 0.05}}),
			edit("decider_config.json", map[string]any{"isolated_levels": false}),
		},
		"d3": {
			edit("decision_config.json", map[string]any{"temperature": 1}),
			edit("decision_config.json", map[string]any{"attention_mode": "causal"}),
			replace("readout.safetensors", "families/pplx-v1/readout.safetensors"),
		},
		"kev-full": {replace("head.pt", "torch/kev-full.pt")},
	} {
		folder := familytest.Write(t, name).Checkpoint
		names := []string{nameOf(t, folder, "")}
		for i, change := range changes {
			change(folder)
			changed := nameOf(t, folder, "")
			if slices.Contains(names, changed) {
				t.Errorf("change %d of %s leaves it the name %s", i+1, name, changed)
			}
			names = append(names, changed)
		}
	}
}

func TestTheSettingsReachAnotherFamily(t *testing.T) {
	a := &app{settings: configs.Defaults()}
	if err := a.settings.Temperature.Set("noul=2"); err != nil {
		t.Fatal(err)
	}
	if options := a.engineOptions(); options.Confidence != "" || len(options.Temperatures) != 1 || options.Temperatures[messages.TypeNoul] != 2 {
		t.Errorf("the engine gets %q and %v", options.Confidence, options.Temperatures)
	}
}
