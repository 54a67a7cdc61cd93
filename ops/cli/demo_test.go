package cli

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/s1q/s1q/ops/internal/demo"
	demomodel "github.com/s1q/s1q/ops/internal/demo/model"
	"github.com/s1q/s1q/ops/internal/hub"
)

// runDemoCommand runs s1q demo on the CPU, as on a machine that has pulled nothing.
func runDemoCommand(t *testing.T, flags ...string) (stdout, stderr string, err error) {
	hubCache, temporary := t.TempDir(), t.TempDir()
	t.Setenv("HF_HUB_CACHE", hubCache)
	t.Setenv("HF_HUB_OFFLINE", "1")
	t.Setenv("TMPDIR", temporary)
	var out, log strings.Builder
	root := (&app{}).rootCommand()
	root.SetOut(&out)
	root.SetErr(zerolog.SyncWriter(&log))
	root.SetArgs(append([]string{"demo", "--device", "cpu"}, flags...))
	err = root.ExecuteContext(t.Context())
	for _, folder := range []string{hubCache, temporary} {
		if left, _ := os.ReadDir(folder); len(left) > 0 {
			t.Errorf("the demo left %v behind", left)
		}
	}
	return out.String(), log.String(), err
}

func TestDemoReachesItsGoalWithTheToy(t *testing.T) {
	out, log, err := runDemoCommand(t)
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for _, want := range []string{`The model is "` + toyName + "@", "with 64 of ", "Goal reached in 8 steps", " pull && "} {
		if !strings.Contains(out, want) {
			t.Errorf("no %q in:\n%s", want, out)
		}
	}
	if strings.Count(log, "\n") != 1 || !strings.Contains(log, "toy") {
		t.Errorf("want one warning about the toy, got:\n%s", log)
	}
}

func TestDemoFailsWhenTheModelDecidesBadly(t *testing.T) {
	withoutAdapters := t.TempDir()
	if err := os.CopyFS(withoutAdapters, demomodel.Checkpoint()); err != nil {
		t.Fatal(err)
	}
	if out, _, err := runDemoCommand(t, "--model", withoutAdapters); !errors.Is(err, demo.ErrGoalMissed) {
		t.Errorf("got %v after:\n%s", err, out)
	}
}

func TestDemoDoesNotPlayTheToyInPlaceOfTheModelAskedFor(t *testing.T) {
	if _, _, err := runDemoCommand(t, "--model", "cua-s1-4b-0.2"); !errors.Is(err, hub.ErrNotPulled) {
		t.Errorf("got %v, want to be told to pull", err)
	}
}

func TestDemoRefusesAWorkerThatTakesOneKindOfJob(t *testing.T) {
	if _, _, err := runDemoCommand(t, "--kinds", "text"); err == nil || !strings.Contains(err.Error(), "only [text]") {
		t.Errorf("got %v, want a refusal that names the kinds", err)
	}
}
