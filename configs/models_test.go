package configs

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
)

func TestAModelIsFoundByItsNameOrItsRepository(t *testing.T) {
	const want = "cua-ai/cua-s1-4b-0.2@16818868b0cc7813808aae4e87b417657046ab79"
	for _, name := range []string{Defaults().Model, "Cua-AI/cua-s1-4b-0.2"} {
		if model, ok := PinnedModel(name); !ok || model.Weights() != want {
			t.Errorf("%s gives %s", name, model.Weights())
		}
	}
	if model, ok := PinnedModel("Qwen/Qwen3.5-4B"); !ok || model.Adapters != nil {
		t.Errorf("the base gives %+v", model)
	}
}

func TestManifestsAgreeWithCuasLockFile(t *testing.T) {
	folder := os.Getenv("S1Q_TEST_DATA")
	if folder == "" {
		t.Skip("skipped: S1Q_TEST_DATA does not name the folder with the lock file")
	}
	data, err := os.ReadFile(filepath.Join(folder, "models/cua-s1-weights.lock.json"))
	if err != nil {
		t.Fatal(err)
	}
	var lock struct {
		Artifacts [2]struct {
			ID       string `json:"repo_id"`
			Revision string
			Files    map[string]struct {
				Size   int64
				SHA256 string
			}
		}
	}
	if err := json.Unmarshal(data, &lock); err != nil {
		t.Fatal(err)
	}
	for i, got := range []Repository{qwenBase, cuaAdapters} {
		want := lock.Artifacts[i]
		if got.ID != want.ID || got.Revision != want.Revision {
			t.Errorf("got %s@%s, want %s@%s", got.ID, got.Revision, want.ID, want.Revision)
		}
		for _, file := range got.Files {
			if locked := want.Files[file.Path]; file.Size != locked.Size || file.Digest != locked.SHA256 {
				t.Errorf("got %v, want %v", file, locked)
			}
		}
	}
}
