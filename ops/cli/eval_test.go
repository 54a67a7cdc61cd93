package cli

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
	demomodel "github.com/s1q/s1q/ops/internal/demo/model"
	"github.com/s1q/s1q/ops/internal/eval"
	"github.com/s1q/s1q/tests/harness"
)

func saveIn(t *testing.T, folder, name, content string) string {
	t.Helper()
	path := filepath.Join(folder, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func contentOf(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func runEvalCommand(t *testing.T, status int, args ...string) (summary eval.Summary) {
	t.Helper()
	run := harness.Run(t, append([]string{"S1Q_DEVICE=cpu", "eval", "--json"}, args...)...)
	if err := json.Unmarshal([]byte(run.Stdout()), &summary); err != nil || run.Wait() != status {
		t.Fatalf("%q: got status %d and %v, want %d", args, run.Wait(), err, status)
	}
	return summary
}

func TestEvalTellsTheToyFromADamagedCopy(t *testing.T) {
	folder, damaged := t.TempDir(), t.TempDir()
	if err := os.CopyFS(damaged, demomodel.Adapters()); err != nil {
		t.Fatal(err)
	}
	for _, file := range []string{"text/adapter_model.safetensors", "multimodal/adapter_model.safetensors"} {
		weights := []byte(contentOf(t, filepath.Join(damaged, file)))
		clear(weights[len(weights)/4:])
		saveIn(t, damaged, file, string(weights))
	}
	tasks := saveIn(t, folder, "tasks.jsonl", harness.Run(t, "demo", "--labelled", "30").Stdout())
	good, bad, report := filepath.Join(folder, "good"), filepath.Join(folder, "bad"), filepath.Join(folder, "report.html")

	if trained := runEvalCommand(t, 0, tasks, "--model", "demo", "--output", good, "--min-accuracy", "1"); trained.Overall().Right != 30 {
		t.Errorf("the toy got %+v", trained.Overall())
	}
	broken := runEvalCommand(t, 1, tasks, "--model", "demo", "--adapter", damaged, "--output", bad, "--baseline", good, "--min-accuracy", "0.9", "--report", report)
	if d := broken.Comparison.Accuracy; !d.BeyondChance || d.Gain >= 0 || d.Fixed != 0 || d.Broken != broken.Comparison.Changed {
		t.Errorf("the damaged copy differs by %+v", d)
	}
	if !strings.Contains(contentOf(t, report), `<img src="data:image/png;base64,`) {
		t.Error("the report shows no mistake with its screenshot")
	}
	if info := harness.Must(os.Stat(report)); info.Mode().Perm() != 0o600 {
		t.Errorf("the report, with its screens, has the mode %v", info.Mode())
	}
	if again := runEvalCommand(t, 0, tasks, "--results", bad, "--baseline", good); *again.Comparison.Accuracy != *broken.Comparison.Accuracy {
		t.Errorf("the saved results differ by %+v", again.Comparison.Accuracy)
	}

	half := saveIn(t, folder, "half", strings.Join(strings.SplitAfter(contentOf(t, good), "\n")[:15], ""))
	if resumed := runEvalCommand(t, 0, tasks, "--model", "demo", "--output", half, "--resume", "--baseline", good); resumed.Comparison.Identical != 30 {
		t.Errorf("a resumed run gave %+v", resumed.Comparison)
	}
}

func TestEvalThroughAFleetEqualsDecide(t *testing.T) {
	folder := t.TempDir()
	saveIn(t, folder, "shot.png", contentOf(t, harness.Path("tests/testdata/screens/checkout-333x777.png")))
	rows := saveIn(t, folder, "rows.jsonl", `{"request":{"state":{"image":"shot.png"},"questions":{"q":{"type":"noul"}}},"expected":{"q":true}}
{"model":"jev-latest","state":"s","questions":{"q":{"type":"score","criteria":["a","b"]}},"x_expected":{"q":1}}
{"request":{"state":{"image":"absent.png"},"questions":{"q":{"type":"noul"}}},"expected":{"q":true}}`)
	decided := saveIn(t, folder, "decided", harness.Run(t, append([]string{"decide", rows}, harness.TinyModel()...)...).Stdout())
	url := harness.StartServer(t)
	harness.StartWorker(t, url, "w")

	summary := runEvalCommand(t, 1, rows, "--nats", url, "--baseline", decided)
	if all := summary.Overall(); summary.Comparison.Identical != 2 || summary.Failed != 1 || all.Questions != 3 || all.Failed != 1 {
		t.Errorf("got %+v and %+v", summary.Comparison, all)
	}
	q := harness.Connect(t, url)
	for _, kind := range queue.Kinds {
		if stream, err := q.JetStream.Stream(t.Context(), q.At(messages.Bulk).JobStream(kind)); err != nil || stream.CachedInfo().State.LastSeq != 1 {
			t.Errorf("the %s job did not go as bulk work (%v)", kind, err)
		}
	}
}

func TestEvalRefusesBeforeItLoadsAModel(t *testing.T) {
	const row = `{"state":"s","questions":{"q":{"type":"choice","criteria":{"a":null}}},"x_expected":{"q":"a"}}` + "\n"
	rows := saveIn(t, t.TempDir(), "rows.jsonl", row+strings.Replace(row, `"a"}}`, `"\u001bb"}}`, 1))
	for flags, want := range map[string]string{
		"":                         "line 2 of " + rows + `: expected."q": "\x1bb" is not among the options: "a"`,
		"--report " + rows:         "--report would overwrite",
		"--report absent/out.html": "--report: open absent/out.html",
		"--min-accuracy 90":        "from 0 to 1",
		"--baseline absent":        "cannot read absent",
	} {
		run := harness.Run(t, append([]string{"eval", "--model", "absent", rows}, strings.Fields(flags)...)...)
		if run.Wait() == 0 || !strings.Contains(run.Stderr(), want) {
			t.Errorf("%q: got status %d, want a failure with %q", flags, run.Wait(), want)
		}
	}
}

func TestEvalScoresATableAndComparesItsOutput(t *testing.T) {
	folder := t.TempDir()
	out, table := filepath.Join(folder, "out.csv"), []string{
		saveIn(t, folder, "in.csv", "screen;Next\n- Edit Name: empty;Fill Name\n- Edit Name: Ana;Submit\n"), "--state", "screen", "--questions",
		saveIn(t, folder, "questions.json", `{"next":{"type":"choice","instructions":"Complete the form","criteria":{"Fill Name":null,"Submit":null}}}`),
	}
	if got := runEvalCommand(t, 0, append(table, "--model", "demo", "--output", out)...); got.Overall().Right != 2 {
		t.Errorf("got %+v", got)
	}
	table[0] = out
	if got := runEvalCommand(t, 0, append(table, "--label", "next_answer", "--results", out, "--baseline", out)...); got.Overall().Right != 2 || got.Comparison.Identical != 2 {
		t.Errorf("its own output gave %+v", got)
	}
}
