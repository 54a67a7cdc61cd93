// Package families tells from a model's files which family of decision models it belongs to. A model
// that is put to another family's prompt answers with confident nonsense, so one that s1q does not
// know is refused. It is not a public API.
package families

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/internal/family"
	"github.com/s1q/s1q/engine/internal/family/cuas1"
	"github.com/s1q/s1q/engine/internal/family/decider"
	"github.com/s1q/s1q/engine/internal/family/kev"
	"github.com/s1q/s1q/engine/internal/family/readout"
)

// Family is what a model's own files say about its prompt and its read-out.
type Family = family.Family

// Default is the name of the family of a model that has no marker.
const Default = cuas1.Name

// kind is a family, known by any of its markers.
type kind struct {
	markers []string
	read    func(folder fs.FS) (*Family, error)
}

// The refused ones come first, since they may have another's marker too.
var kinds = []kind{
	refused("joint_head_config.json", "Clef"),
	refused("judge_config.json", "JEV"),
	{[]string{decider.ConfigFile}, decider.Read},
	{[]string{kev.HeadFile}, kev.Read},
	{[]string{readout.ConfigFile, readout.MatrixFile}, readout.Read},
}

func refused(marker, name string) kind {
	return kind{[]string{marker}, func(fs.FS) (*Family, error) {
		return nil, fmt.Errorf("%s marks this as a %s model, whose prompt and read-out s1q does not have", marker, name)
	}}
}

// Markers lists the files by which families are known. A download must keep them.
func Markers() (files []string) {
	for _, k := range kinds {
		files = append(files, k.markers...)
	}
	return files
}

// Recognise takes a checkpoint and its adapters, which may be nil. If both have a family's files,
// the adapters' are the model's.
func Recognise(base, adapters fs.FS) (*Family, error) {
	ofBase, err := Of(base)
	if err != nil {
		return nil, err
	}
	if ofBase != nil && ofBase.Base != "" {
		return nil, fmt.Errorf("it is a %s adapter, to be loaded over %s, but it was given as the weights", ofBase.Name, ofBase.Base)
	}
	ofAdapters, err := Of(adapters)
	if err != nil {
		return nil, err
	}
	if ofBase != nil && ofAdapters != nil && ofBase.Name != ofAdapters.Name {
		return nil, fmt.Errorf("the adapter is of the family %s, and the weights of the family %s", ofAdapters.Name, ofBase.Name)
	}
	if ofBase != nil && ofAdapters != nil && ofAdapters.Base != "" {
		return nil, fmt.Errorf("the adapter is for %s, but the weights are a whole %s already", ofAdapters.Base, ofBase.Name)
	}
	return cmp.Or(ofAdapters, ofBase, cuas1.New()), nil
}

// Of looks at one folder, of weights or of adapters. It returns nil if that has no marker.
func Of(fsys fs.FS) (*Family, error) {
	if fsys == nil {
		return nil, nil
	}
	for _, folder := range []string{checkpoint.TextAdapter, checkpoint.MultimodalAdapter} {
		for _, marker := range Markers() {
			if _, err := fs.Stat(fsys, path.Join(folder, marker)); err == nil {
				return nil, fmt.Errorf("%s/%s marks a family of its own: give that folder itself as the adapter", folder, marker)
			}
		}
	}
	return inFolder(fsys)
}

func inFolder(folder fs.FS) (found *Family, _ error) {
	entries, err := fs.ReadDir(folder, ".") // a marker counts even as a broken link
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, k := range kinds {
		if !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return slices.Contains(k.markers, e.Name()) }) {
			continue
		}
		if found != nil {
			return nil, fmt.Errorf("it has the files of the family %s, and also another's, %s", found.Name, k.markers[0])
		}
		if found, err = k.read(folder); err != nil {
			return nil, err
		}
	}
	return found, nil
}

// BaseOf names the base model of a folder that holds adapters and no weights of its own, as
// NAME[@REVISION]. It is empty for any other folder.
func BaseOf(folder fs.FS) (string, error) {
	if !checkpoint.OnlyAdapters(folder) {
		return "", nil
	}
	f, err := Of(folder)
	if err != nil {
		return "", err
	}
	if f != nil && f.Base != "" {
		return f.Base, nil
	}
	return checkpoint.BaseOf(folder)
}
