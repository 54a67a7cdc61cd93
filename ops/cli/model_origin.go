package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/s1q/s1q/configs"
	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/families"
)

// findBase finds the base that the adapter in a folder names. A relative path may start from there.
func findBase(named, adapterFolder string, withoutWeights bool) (modelFiles, error) {
	if beside := filepath.Join(adapterFolder, named); !filepath.IsAbs(named) && isFolder(beside) {
		named = beside
	}
	base, err := findCheckpoint(named, withoutWeights)
	if err != nil || named == demoModel { // the toy's base has no other name
		return base, err
	}
	unmerged, err := families.Unmerged(base.checkpoint)
	if unmerged || base.adapters != nil {
		err = errors.New("that has adapters of its own")
	}
	return base, err
}

var repositoryName = regexp.MustCompile(`^\w[\w.-]*/\w[\w.-]*$`)

// checkBase refuses an adapter that names another base than this model's. Where that base is on this
// machine, the weights tell, and otherwise the names of two repositories do.
func (m modelFiles) checkBase(named string) error {
	if strings.EqualFold(named, m.origin.Repository) {
		return nil
	}
	wanted, _, _ := strings.Cut(named, "@")
	differs := repositoryName.MatchString(wanted) && m.origin.Repository != "" && !strings.EqualFold(wanted, m.origin.Repository)
	if base, err := findCheckpoint(named, false); err == nil {
		if sameFolder(base.folder, m.folder) {
			return nil
		}
		if same, err := checkpoint.SameWeights(base.checkpoint, m.checkpoint); err == nil {
			differs = !same
		}
	}
	if !differs {
		return nil
	}
	given := m.origin.Repository
	if given == "" {
		given, _ = filepath.Abs(m.folder)
	}
	return fmt.Errorf(`the adapter was trained on %s, and these are other weights. Give that as the model; `+
		`or, if the adapter is meant for these, add "base": %q to a file %s beside it`, named, given, families.DeclarationFile)
}

// isCopyOf knows a preset with adapters in folders that were given by their paths.
func (m modelFiles) isCopyOf(pinned configs.Model) bool {
	if m.adapters == nil || !m.isAsPinned(pinned) {
		return false
	}
	// Any fine-tune of the same rank has files of the same sizes.
	same := make([]bool, len(pinned.Adapters.Files))
	var hashing sync.WaitGroup
	for i, file := range pinned.Adapters.Files {
		hashing.Go(func() { same[i] = families.HasDigest(m.adapters, file.Path, file.Digest) })
	}
	hashing.Wait()
	return !slices.Contains(same, false)
}

// isAsPinned takes weights on trust if they have their sizes: `s1q pull` is what verifies them.
func (m modelFiles) isAsPinned(pinned configs.Model) bool {
	return (pinned.Adapters == nil || holdsOnly(m.adapters, *pinned.Adapters)) && holdsOnly(m.checkpoint, pinned.Base)
}

// holdsOnly says whether a folder has a repository's files, and no other that would shape an answer.
func holdsOnly(folder fs.FS, repository configs.Repository) bool {
	others := engine.SettingFiles(checkpoint.Form{})
	for _, file := range repository.Files {
		if info, err := fs.Stat(folder, file.Path); err != nil || info.Size() != file.Size {
			return false
		}
		if path.Ext(file.Path) != ".safetensors" && !families.HasDigest(folder, file.Path, file.Digest) {
			return false
		}
		others = slices.DeleteFunc(others, func(other string) bool { return other == file.Path || path.Base(other) == "config.json" })
	}
	return !slices.ContainsFunc(append(others, "model.safetensors"), func(other string) bool {
		_, err := fs.Stat(folder, other)
		return err == nil
	})
}
