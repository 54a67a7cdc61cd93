package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
)

type family struct{ marker, name string }

// otherFamilies are decision models that would load as Qwen3.5, and answer Cua-S1's prompt with
// confident nonsense. Each is known by a file.
var otherFamilies = []family{
	{"decider_config.json", "a Decider model"},
	{"head.pt", "a Kev model"},
	{"readout.safetensors", "a code read-out model, such as d3 or pplx-decider"},
	{"decision_config.json", "a decision model, such as d3, pplx-decider or JEMM"},
	{"joint_head_config.json", "a Clef model"},
	{"judge_config.json", "a JEV model"},
}

// MarksFamily says whether a file is one by which CheckFamily knows a model. A download must keep it.
func MarksFamily(file string) bool {
	return slices.ContainsFunc(otherFamilies, func(f family) bool { return f.marker == path.Base(file) })
}

// CheckFamily refuses a folder of weights or adapters that were trained for another prompt.
func CheckFamily(fsys fs.FS, folder string) error {
	for _, f := range otherFamilies {
		file := path.Join(folder, f.marker)
		if _, err := fs.Stat(fsys, file); err == nil {
			return fmt.Errorf("%s marks this as %s, which has its own prompt and read-out; s1q has only Cua-S1's, and would answer wrongly", file, f.name)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
