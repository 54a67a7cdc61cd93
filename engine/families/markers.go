package families

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/internal/family/decider"
	"github.com/s1q/s1q/engine/internal/family/kev"
	"github.com/s1q/s1q/engine/internal/family/knowline"
	"github.com/s1q/s1q/engine/internal/family/readout"
	"github.com/s1q/s1q/engine/internal/family/templated"
	"github.com/s1q/s1q/engine/internal/torchfile"
)

// kind is a layout of files, known by any of its markers or by its config.json.
type kind struct {
	families []string
	markers  []string
	inConfig func(config map[string]any) bool
	read     func(folder fs.FS) (*Family, error)
}

// The refused ones come first, since they may have another's marker too.
var kinds = []kind{
	refused("joint_head_config.json", "Clef"),
	refused("judge_config.json", "JEV"),
	{[]string{"decider"}, []string{decider.ConfigFile}, nil, decider.Read},
	{[]string{"kev", "sieve"}, []string{kev.HeadFile}, nil, readHeadFile},
	{[]string{"d3", "pplx-decider", "karpo"}, []string{readout.ConfigFile, readout.MatrixFile}, nil, readDecisionConfig},
	{[]string{templated.Name}, []string{templated.SettingsFile, templated.TemplateFile}, templated.HasJEVHead, templated.Read},
	{[]string{"slot"}, nil, templated.IsSlot, templated.ReadSlot},
	{nil, nil, knowline.InConfig, knowline.Read},
}

func readHeadFile(folder fs.FS) (*Family, error) {
	saved, err := torchfile.Read(folder, kev.HeadFile)
	if err != nil {
		return nil, err
	}
	if saved["readout"] == "letters" {
		return templated.ReadSieve(saved)
	}
	return kev.Read(folder, saved)
}

func readDecisionConfig(folder fs.FS) (*Family, error) {
	var keys map[string]any
	if checkpoint.ReadSettings(folder, readout.ConfigFile, &keys, nil) == nil && keys["template"] != nil && keys["format_id"] == nil {
		return templated.ReadKarpo(folder)
	}
	return readout.Read(folder)
}

func refused(marker, name string) kind {
	return kind{markers: []string{marker}, read: func(fs.FS) (*Family, error) {
		return nil, fmt.Errorf("%s marks this as a %s model, whose prompt and read-out s1q does not have", marker, name)
	}}
}

// Markers lists the files by which families are known. A download must keep them.
func Markers() (files []string) {
	for _, k := range kinds {
		files = append(files, k.markers...)
	}
	return append(files, knowline.ServerFile)
}

// markOf says what a model of the family has.
func markOf(family string) string {
	markers := kinds[slices.IndexFunc(kinds, func(k kind) bool { return slices.Contains(k.families, family) })].markers
	return cmp.Or(strings.Join(markers, " and "), "modeling_overrides in its "+checkpoint.ConfigFile)
}

// checkName lets the empty name pass.
func checkName(name string) error {
	names := slices.Sorted(maps.Keys(unmarked))
	for _, k := range kinds {
		names = append(names, k.families...)
	}
	if name != "" && !slices.Contains(names, name) {
		return fmt.Errorf("there is no family %q: give one of %s", name, strings.Join(names, ", "))
	}
	return nil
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
	var config map[string]any
	_ = checkpoint.ReadSettings(folder, checkpoint.ConfigFile, &config, nil) // Loading the weights reports a bad one.
	for _, k := range kinds {
		marker := checkpoint.ConfigFile
		if at := slices.IndexFunc(entries, func(e fs.DirEntry) bool { return slices.Contains(k.markers, e.Name()) }); at >= 0 {
			marker = entries[at].Name()
		} else if k.inConfig == nil || !k.inConfig(config) {
			continue
		}
		if found != nil {
			return nil, fmt.Errorf("it has the files of the family %s, and also another's, %s", found.Name, marker)
		}
		if found, err = k.read(folder); err != nil {
			return nil, err
		}
	}
	return found, nil
}
