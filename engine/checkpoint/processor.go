package checkpoint

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/s1q/s1q/engine/architecture"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/jsonconfig"
)

// Area bounds a picture once it is resized.
type Area struct {
	Least, Most int // pixels; zero stands for Qwen3.5's own bound
	// Tokens is Gemma's budget, which takes their place. Only Gemma has one.
	Tokens int
}

// over gives the bounds of a where it has them, and otherwise those of b. Only b's kind of bound counts.
func (a Area) over(b Area) Area {
	if b.Tokens > 0 {
		return Area{Tokens: cmp.Or(a.Tokens, b.Tokens)}
	}
	return Area{Least: cmp.Or(a.Least, b.Least), Most: cmp.Or(a.Most, b.Most)}
}

const (
	processorFile      = "processor_config.json"
	imageProcessorFile = "preprocessor_config.json"
)

// fixedProcessor is how the devices prepare pixels, with what one model adds to that.
func fixedProcessor(own map[string]any) map[string]any {
	const bicubic = 3
	maps.Copy(own, map[string]any{"do_resize": true, "resample": bicubic, "do_rescale": true, "rescale_factor": 1.0 / 255, "patch_size": device.PatchSide})
	return own
}

// AdaptedArea gives the bounds of the processor that a trainer has saved with an adapter for images.
// Without one, they are those of the base. The error says why s1q cannot prepare pixels as it does.
func (f Form) AdaptedArea(base Area, adapters fs.FS) (Area, error) {
	if adapters == nil {
		return base, nil
	}
	_, multimodal := AdapterFolders(adapters)
	for _, folder := range []string{cmp.Or(multimodal, "."), "."} {
		if area, found, err := readPictureArea(adapters, folder, base); found || err != nil {
			return f.Area.over(area.over(base)), err
		}
	}
	return base, nil
}

// readPictureArea looks where Transformers does, in its order, for a processor of the same kind as base's.
func readPictureArea(fsys fs.FS, folder string, base Area) (area Area, found bool, _ error) {
	parse := parseQwenProcessor
	if base.Tokens > 0 {
		parse = parseGemmaProcessor
	}
	file := path.Join(folder, processorFile)
	settings, err := readOptional(fsys, file, "image_processor")
	if err == nil && !jsonconfig.IsPresent(settings) {
		file = path.Join(folder, imageProcessorFile)
		settings, err = readOptional(fsys, file, "")
	}
	if found = jsonconfig.IsPresent(settings); err == nil && found {
		area, err = parse(settings)
	}
	if err != nil {
		return Area{}, found, fmt.Errorf("%s: %w", file, err)
	}
	return area, found, nil
}

func parseQwenProcessor(text []byte) (Area, error) {
	const largestArea = 1 << 30
	type pixels struct { // Python may have written 1e6
		Min float64 `json:"min_pixels"`
		Max float64 `json:"max_pixels"`
	}
	var file struct {
		pixels
		Class string    `json:"image_processor_type"`
		Mean  []float64 `json:"image_mean"`
		Std   []float64 `json:"image_std"`
		Size  struct {
			pixels
			Shortest float64 `json:"shortest_edge"` // areas too, despite their names
			Longest  float64 `json:"longest_edge"`
		}
	}
	half := []float64{0.5, 0.5, 0.5}
	fixed := fixedProcessor(map[string]any{"do_normalize": true, "image_mean": half, "image_std": half, "merge_size": 2, "temporal_patch_size": 2})
	if err := jsonconfig.Decode(text, &file, fixed); err != nil {
		return Area{}, err
	}
	if file.Class != "" && !strings.HasPrefix(file.Class, "Qwen") {
		return Area{}, fmt.Errorf("image_processor_type is %q, but s1q resizes for this model only as Qwen's does", file.Class)
	}
	if file.Class != "" && (file.Mean == nil || file.Std == nil) {
		return Area{}, fmt.Errorf("image_mean or image_std is missing, so %s takes CLIP's, but s1q supports only 0.5", file.Class)
	}
	least, most := cmp.Or(file.Min, file.Size.Shortest, file.Size.Min), cmp.Or(file.Max, file.Size.Longest, file.Size.Max)
	if min(least, most) < 0 || max(least, most) > largestArea {
		return Area{}, fmt.Errorf("a picture cannot have from %.0f to %.0f pixels", least, most)
	}
	return Area{Least: int(least), Most: int(most)}, nil
}

func parseGemmaProcessor(text []byte) (Area, error) {
	file := struct {
		Class  string `json:"image_processor_type"`
		Tokens int    `json:"max_soft_tokens"`
	}{Class: "Gemma4", Tokens: architecture.Gemma4PictureTokens}
	// With this mean and deviation, do_normalize changes nothing.
	fixed := fixedProcessor(map[string]any{"image_mean": []int{0, 0, 0}, "image_std": []int{1, 1, 1}, "pooling_kernel_size": architecture.Gemma4Merge})
	switch err := jsonconfig.Decode(text, &file, fixed); {
	case err != nil:
		return Area{}, err
	case !strings.HasPrefix(file.Class, "Gemma4"):
		return Area{}, fmt.Errorf("image_processor_type is %q, but s1q resizes for this model only as Gemma 4's does", file.Class)
	case !slices.Contains(architecture.Gemma4Budgets, file.Tokens):
		return Area{}, fmt.Errorf("max_soft_tokens is %d, but must be one of %v", file.Tokens, architecture.Gemma4Budgets)
	}
	return Area{Tokens: file.Tokens}, nil
}

// readOptional returns a file, or with a key that field of its JSON. It is nil if either is absent.
func readOptional(fsys fs.FS, file, key string) ([]byte, error) {
	text, err := ReadText(fsys, file)
	if errors.Is(err, fs.ErrNotExist) && !exists(fsys, file) {
		return nil, nil
	}
	if err != nil || key == "" {
		return text, err
	}
	var fields map[string]json.RawMessage
	err = json.Unmarshal(text, &fields)
	return fields[key], err
}
