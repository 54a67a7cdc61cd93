package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/tests/harness"
)

// labelledChoice has the options o0, o1 and so on.
func labelledChoice(options int, label string) string {
	var criteria []string
	for i := range options {
		criteria = append(criteria, fmt.Sprintf(`"o%d":"Open %d"`, i, i))
	}
	return fmt.Sprintf(`{"state":"a","questions":{"done":{"type":"noul"},"q":{"type":"choice","criteria":{%s}}},"expected":{"q":%s}}`+"\n",
		strings.Join(criteria, ","), label)
}

func TestATrainingSetHasThePromptsThatShowTheRightOption(t *testing.T) {
	folder := t.TempDir()
	set := filepath.Join(folder, "set")
	rows := saveIn(t, folder, "rows", labelledChoice(9, `"o7"`)+labelledChoice(9, "null")+labelledChoice(9, `"o2"`)+labelledChoice(60, `"o31"`))
	if run := harness.Run(t, "prompt", "--training", set, "--model", "demo", rows); run.Wait() != 0 {
		t.Fatal(run.Stderr())
	}
	got := jsonLines[trainingRow](t, contentOf(t, filepath.Join(set, "rows.jsonl")))
	shown := jsonLines[shownJob](t, harness.Run(t, "prompt", "--json", "--model", "demo", rows).Stdout())
	if len(got) != 3 || len(got[0].Examples) != 1 || len(got[1].Examples) != 1 || len(got[2].Examples) != 2 {
		t.Fatalf("want one example in each small row, and a group and a final in the large one; got %+v", got)
	}
	first, second, group, final := got[0].Examples[0], got[1].Examples[0], got[2].Examples[0], got[2].Examples[1]
	if !slices.Equal(first.IDs, shown[0].Prompts[1].IDs) || !slices.Equal(group.IDs, shown[3].Prompts[2].IDs) {
		t.Error("the tokens are not those that s1q prompt shows")
	}
	if !slices.Equal(final.Options, []string{"o0", "o31", "o40"}) {
		t.Errorf("the final is among %v, want the right option and the other groups' first", final.Options)
	}
	if len(second.Reordered) != 3 || len(final.Reordered) != 3 {
		t.Errorf("got %d and %d other orders, want 3", len(second.Reordered), len(final.Reordered))
	}
	for _, other := range second.Reordered {
		if slices.Equal(other.IDs, second.IDs) {
			t.Errorf("%v has the tokens of the given order", other.Options)
		}
	}
	var tokenizer struct {
		Model struct{ Vocab map[string]int32 }
	}
	harness.Check(json.Unmarshal([]byte(contentOf(t, filepath.Join(set, "base", "tokenizer.json"))), &tokenizer))
	for right, examples := range map[string][]engine.Example{"o7": {first}, "o2": append(second.Reordered, second), "o31": slices.Concat([]engine.Example{group, final}, group.Reordered, final.Reordered)} {
		for _, e := range examples {
			if e.Options[e.Expected] != right || e.LabelIDs[e.Expected] != tokenizer.Model.Vocab[string(rune('A'+e.Expected))] {
				t.Errorf("want %s with its letter, got place %d of %v, with %v", right, e.Expected, e.Options, e.LabelIDs)
			}
		}
	}
}

func TestATrainingSetIsRefusedByItsCause(t *testing.T) {
	folder, good := t.TempDir(), labelledChoice(2, `"o1"`)
	set, tiny := filepath.Join(folder, "set"), harness.Path("tests/testdata/tiny/base")
	dora := filepath.Join(folder, "dora")
	harness.Check(os.CopyFS(dora, os.DirFS(harness.Path("tests/testdata/tiny/adapters/text"))))
	saveIn(t, dora, "adapter_config.json", strings.Replace(contentOf(t, filepath.Join(dora, "adapter_config.json")), `"use_dora": false`, `"use_dora": true`, 1))
	for _, test := range []struct {
		rows, want string
		flags      []string
	}{
		{good + labelledChoice(2, `"o2"`), `line 2 of `, []string{"--model", "demo"}},
		{good + "{\n", `line 2 of `, []string{"--model", "demo"}},
		{labelledChoice(2, "null"), "no row has a label", []string{"--model", "demo"}},
		{good, "use_dora", []string{"--model", tiny, "--adapter", dora}},
		{good, "model.safetensors", []string{"--model", tinyWithoutWeights(t)}},
		{good, "it is of the family knowline, and only", []string{"--model", tiny, "--family", "knowline"}},
	} {
		run := harness.Run(t, slices.Concat([]string{"prompt", "--training", set, saveIn(t, folder, "rows", test.rows)}, test.flags)...)
		status := run.Wait()
		if _, err := os.Stat(set); status == 0 || !strings.Contains(run.Stderr(), test.want) || err == nil {
			t.Errorf("want a failure with %q and no folder, got %v and:\n%s", test.want, err, run.Stderr())
		}
	}
}

func TestAnAdapterLoadsOverTheBaseThatItsTrainingSetNames(t *testing.T) {
	tiny := harness.Path("tests/testdata/tiny")
	for _, flags := range [][]string{{"--model", "demo"}, {"--model", tiny + "/base", "--adapter", tiny + "/adapters"}} {
		folder := t.TempDir()
		set, rows := filepath.Join(folder, "set"), saveIn(t, folder, "rows", labelledChoice(2, `"o1"`))
		if run := harness.Run(t, append([]string{"prompt", "--training", set, rows}, flags...)...); run.Wait() != 0 {
			t.Fatal(run.Stderr())
		}
		model, adapter := jsonLines[trainingModel](t, contentOf(t, filepath.Join(set, "model.json")))[0], filepath.Join(set, "adapter")
		saveIn(t, adapter, "s1q.json", fmt.Sprintf(`{"family": %q, "base": %q}`, model.Family, model.Base))
		if run := harness.Run(t, "prompt", "--training", set+"-again", "--model", adapter, rows); run.Wait() != 0 {
			t.Errorf("%v: %s", flags, run.Stderr())
		}
	}
}
