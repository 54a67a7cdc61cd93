package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/s1q/s1q/configs"
	"github.com/s1q/s1q/engine/families"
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
	checkpoint  fs.FS
	adapters    fs.FS  // nil runs the base model
	name        string // without the revision
	revision    string // empty unless the hub vouches for all the files
	alias       string // the name that it was asked for by, unless that is a path
	adapterName string // the last part of name, if the adapters were found apart from the weights
	family      string
}

// findModel reads no weights and makes no request. A name wins over a folder of the same name,
// which ./NAME reaches.
func (a *app) findModel() (modelFiles, error) { return a.locateModel(false) }

// findTokenizer also accepts what `s1q pull --no-weights` has fetched.
func (a *app) findTokenizer() (modelFiles, error) { return a.locateModel(true) }

func (a *app) locateModel(withoutWeights bool) (modelFiles, error) {
	model, err := a.locateFiles(withoutWeights)
	if err != nil {
		return model, err
	}
	family, err := families.Recognise(model.checkpoint, model.adapters)
	if err == nil {
		err = a.checkOrigin(model, family)
	}
	if err != nil {
		return model, a.modelError(err)
	}
	if model.family = family.Name; family.Base != "" && a.settings.Adapter == "" {
		model.name = model.adapterName // It is published as a model, and has only the one base.
	}
	return model, nil
}

// checkOrigin goes by the names of repositories, where the files cannot show a mistake.
func (a *app) checkOrigin(model modelFiles, family *families.Family) error {
	repository := cmp.Or(model.adapterName, model.name)
	if family.Name == families.Default && strings.HasPrefix(strings.ToLower(repository), "jaredpalmer/kev-") {
		return fmt.Errorf("%s lacks head.pt, which earlier versions did not fetch; complete it with `s1q pull %[1]s`", repository)
	}
	if a.settings.Adapter == "" {
		return nil
	}
	base, _ := families.BaseOf(model.adapters) // an adapter need not name one
	given, _, _ := strings.Cut(model.name, "+")
	wanted, _, _ := strings.Cut(base, "@")
	if strings.Count(wanted, "/") != 1 || !strings.Contains(given, "/") || strings.EqualFold(given, wanted) {
		return nil
	}
	err := fmt.Errorf("the adapter was trained on %s, not on %s; give its folder as --model, without --adapter", base, given)
	if _, isPinned := configs.PinnedModel(a.settings.Model); isPinned && family.Base != "" {
		return err
	}
	a.log.Warn().Err(err).Msg("the model may be the wrong base") // or a copy of the right one
	return nil
}

// aliasesOf lets no other family answer to Cua-S1's name, unless the setting was given so.
func (a *app) aliasesOf(model modelFiles) []string {
	aliases := slices.DeleteFunc(slices.Clone(a.settings.Aliases), func(alias string) bool {
		return alias == configs.Defaults().Model && model.family != families.Default && !a.settings.Given("aliases")
	})
	if model.alias != "" && !slices.Contains(aliases, model.alias) {
		aliases = append(aliases, model.alias)
	}
	return aliases
}

func (a *app) locateFiles(withoutWeights bool) (modelFiles, error) {
	asked, adapter := a.settings.Model, a.settings.Adapter
	model, err := findCheckpoint(asked, withoutWeights)
	if err != nil {
		return model, err
	}
	base, err := families.BaseOf(model.checkpoint)
	switch {
	case err != nil:
		return model, a.modelError(err)
	case base != "" && adapter != "":
		return model, wrongCall("the model %q is an adapter itself; with --adapter, give its base, %s, as the model", asked, base)
	case base != "":
		over, err := findCheckpoint(base, withoutWeights)
		if err == nil && over.adapters != nil {
			err = errors.New("that has adapters of its own")
		}
		if err != nil {
			return model, wrongCall("the model %q is an adapter for %s. Fetch that with `s1q pull %[2]s`, or give its folder as --model and this one as --adapter (%v)", asked, base, err)
		}
		over.alias = "" // The base's name must not lead to other weights.
		return over.with(model.checkpoint, model.name), nil
	case adapter == "":
		return model, nil
	case !isFolder(adapter):
		return model, wrongCall("the adapter %q is not a folder", adapter)
	}
	if pinned, isPinned := configs.PinnedModel(asked); isPinned {
		model.name = pinned.Base.ID
	}
	return model.with(os.DirFS(adapter), folderName(adapter)), nil
}

func (m modelFiles) with(adapters fs.FS, name string) modelFiles {
	m.adapters, m.adapterName, m.name, m.revision = adapters, name, m.name+"+"+name, ""
	return m
}

func findCheckpoint(asked string, withoutWeights bool) (modelFiles, error) {
	if asked == demoModel {
		return modelFiles{checkpoint: demomodel.Checkpoint(), adapters: demomodel.Adapters(), name: toyName, alias: asked}, nil
	}
	if pinned, isPinned := configs.PinnedModel(asked); isPinned {
		if withoutWeights {
			pinned = hub.WithoutWeights(pinned)
		}
		return findPinned(pinned)
	}
	if isFolder(asked) {
		return modelFiles{checkpoint: os.DirFS(asked), name: folderName(asked)}, nil
	}
	folder, err := hub.FromEnvironment().FindNamed(asked)
	if err != nil {
		return modelFiles{}, wrongCall("the model %q is not a folder, %s, a pinned name (%s), or a repository that `s1q pull OWNER/REPOSITORY` has fetched",
			asked, demoModel, strings.Join(configs.ModelNames(), ", "))
	}
	return modelFiles{checkpoint: os.DirFS(folder), name: folderName(folder)}, nil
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
