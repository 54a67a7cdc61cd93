package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/s1q/s1q/configs"
	demomodel "github.com/s1q/s1q/ops/internal/demo/model"
	"github.com/s1q/s1q/ops/internal/hub"
	"github.com/s1q/s1q/ops/internal/weights"
)

const (
	// demoModel asks for the embedded toy, and toyName is what its results call it.
	demoModel = "demo"
	toyName   = "demo-toy"
)

// modelFiles is what --model and --adapter came to.
type modelFiles struct {
	checkpoint fs.FS
	adapters   fs.FS  // nil runs the base model
	name       string // without the revision
	revision   string // empty unless the hub vouches for all the files
	alias      string // the name that it was asked for by, unless that is a path
}

// findModel reads no weights and makes no request. A name wins over a folder of the same name,
// which ./NAME reaches.
func (a *app) findModel() (modelFiles, error) {
	model, err := findCheckpoint(a.settings.Model)
	if err != nil || a.settings.Adapter == "" {
		return model, err
	}
	if !isFolder(a.settings.Adapter) {
		return model, wrongCall("the adapter %q is not a folder", a.settings.Adapter)
	}
	model.adapters, model.revision = os.DirFS(a.settings.Adapter), ""
	if pinned, isPinned := configs.PinnedModel(a.settings.Model); isPinned {
		model.name = pinned.Base.ID
	}
	model.name += "+" + folderName(a.settings.Adapter)
	return model, nil
}

func findCheckpoint(asked string) (modelFiles, error) {
	if asked == demoModel {
		return modelFiles{checkpoint: demomodel.Checkpoint(), adapters: demomodel.Adapters(), name: toyName, alias: asked}, nil
	}
	if pinned, isPinned := configs.PinnedModel(asked); isPinned {
		return findPinned(pinned)
	}
	if !isFolder(asked) {
		return modelFiles{}, wrongCall("the model %q is not a folder, %s, or a pinned name (%s); for another repository, give the folder that `s1q pull OWNER/REPOSITORY` prints",
			asked, demoModel, strings.Join(configs.ModelNames(), ", "))
	}
	return modelFiles{checkpoint: os.DirFS(asked), name: folderName(asked)}, nil
}

func findPinned(pinned configs.Model) (modelFiles, error) {
	folders, err := hub.FromEnvironment().Find(pinned)
	if errors.Is(err, hub.ErrNotPulled) {
		err = fmt.Errorf("%w; download it with `s1q pull %s`, or give --model DIR, or try the embedded toy with --model %s", err, pinned.Name, demoModel)
	}
	if err != nil {
		return modelFiles{}, err
	}
	model := modelFiles{checkpoint: os.DirFS(folders.Base), alias: pinned.Name}
	model.name, model.revision, _ = strings.Cut(pinned.Weights(), "@")
	if folders.Adapters != "" {
		model.adapters = os.DirFS(folders.Adapters)
	}
	return model, nil
}

// fullName names the model in results, so that two sets of weights never go by one name.
func (m modelFiles) fullName() (string, error) {
	if m.revision != "" {
		return m.named(weights.Summary{}), nil
	}
	summary, err := weights.Summarize(m.checkpoint, m.adapters)
	return m.named(summary), err
}

func (m modelFiles) named(summary weights.Summary) string {
	return m.name + "@" + cmp.Or(m.revision, summary.Fingerprint)
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

var hubSnapshot = regexp.MustCompile(`/models--([^/]+?)--([^/]+)/snapshots/[^/]+$`)

// folderName keeps the rest of the path out of results. A snapshot in the hub's cache goes by
// its repository.
func folderName(path string) string {
	absolute, _ := filepath.Abs(path) // empty only if the working folder is gone
	path = cmp.Or(absolute, path)
	if parts := hubSnapshot.FindStringSubmatch(filepath.ToSlash(path)); parts != nil {
		return parts[1] + "/" + parts[2]
	}
	return strings.ToValidUTF8(filepath.Base(path), "?")
}
