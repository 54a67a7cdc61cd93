package bench

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/engine/cpu"
)

func TestRunsSpreadOverAdapters(t *testing.T) {
	const tiny = "../../../tests/testdata/tiny/"
	folder := t.TempDir()
	for _, name := range []string{"a", "b", "c"} {
		if err := os.CopyFS(filepath.Join(folder, name), os.DirFS(tiny+"adapters/text")); err != nil {
			t.Fatal(err)
		}
	}
	b := open(t, cpu.New(0), engine.Options{Checkpoint: os.DirFS(tiny + "base"), ExtraAdapters: os.DirFS(folder)})
	for run, want := range map[string]int64{"game:adapters=2,clients=3,jobs=3": 2, "fixed:tokens=300,adapters=3,jobs=4": 3} {
		if measure(t, b, run); b.Engine.Stats().PlacedAdapters != want {
			t.Errorf("%s used %d adapters", run, b.Engine.Stats().PlacedAdapters)
		}
	}
	if _, err := b.Measure(t.Context(), Run{Workload: "game", Adapters: 4}); !errors.Is(err, ErrImpossible) {
		t.Errorf("too few adapters gave %v", err)
	}

	jobs := game(1, Run{Heads: 2})
	head := func(episode int) string { return jobs(episode, 0).Questions[0].Instructions.Text() }
	if head(0) == head(1) || head(0) != head(2) {
		t.Error("the episodes do not take two heads in turn")
	}
}
