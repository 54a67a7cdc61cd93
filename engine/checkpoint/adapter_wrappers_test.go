package checkpoint_test

import (
	"encoding/binary"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
)

func TestUpdatesReachTheProductsInGemmasWrappers(t *testing.T) {
	const weight = "vision_tower.encoder.layers.1.self_attn.q_proj.linear.weight"
	underTheWrapper := func(f files) {
		f.editHeader(checkpoint.AdapterWeightsFile, func(header object) {
			for name, entry := range maps.Clone(header) {
				delete(header, name)
				header[strings.Replace(name, ".linear.", ".", 1)] = entry
			}
		})
	}
	untrained := func(f files) {
		underTheWrapper(f)
		data := f.MapFS[checkpoint.AdapterWeightsFile].Data
		clear(data[8+binary.LittleEndian.Uint64(data):])
	}
	for name, test := range map[string]struct {
		size    string
		targets any
		save    func(files)
		updated bool
		refusal string
	}{
		"the product by name":          {size: "e2b", targets: []string{"q_proj.linear"}, updated: true},
		"the wrapper in a list":        {size: "e2b", targets: []string{"q_proj"}, updated: true},
		"the wrapper in a pattern":     {size: "e2b", targets: `.*(vision|language).*\.(q|v)_proj`, updated: true},
		"another wrapper":              {size: "e2b", targets: []string{"v_proj"}},
		"stored under the wrapper":     {size: "31b", targets: []string{"q_proj"}, save: underTheWrapper, updated: true},
		"under one that clips":         {size: "e2b", targets: []string{"q_proj"}, save: underTheWrapper, refusal: "inside or outside its bounds"},
		"under one that clips, but 0s": {size: "e2b", targets: []string{"q_proj"}, save: untrained, updated: true},
	} {
		t.Run(name, func(t *testing.T) {
			base, adapter := checkpointtest.SmallGemma()[test.size].Files(1)
			f := inMemory(t, adapter)
			if f.set(checkpoint.AdapterConfigFile, "target_modules", test.targets); test.save != nil {
				test.save(f)
			}
			opened, err := checkpoint.Form{}.Open(base)
			must(t, err)
			changes, err := opened.OpenAdapter(f, ".")
			if test.refusal != "" {
				requireError(t, err, test.refusal)
			} else if must(t, err); (changes[weight].Rank() > 0) != test.updated {
				t.Errorf("these are updated: %q", slices.Sorted(maps.Keys(changes)))
			}
		})
	}
}
