package checkpoint

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"github.com/s1q/s1q/engine/device"
)

// Area bounds the pixels of a picture once it is resized. Zero stands for Qwen3.5's own bound.
type Area struct{ Least, Most int }

// fixedProcessor is how the devices prepare pixels.
var fixedProcessor = map[string]any{
	"image_mean":          []float64{0.5, 0.5, 0.5},
	"image_std":           []float64{0.5, 0.5, 0.5},
	"do_normalize":        true,
	"resample":            3, // bicubic
	"patch_size":          device.PatchSide,
	"merge_size":          2,
	"temporal_patch_size": 2,
}

// readPictureArea looks where Transformers does, in its order.
func readPictureArea(fsys fs.FS) (Area, error) {
	file := "processor_config.json"
	settings, err := readOptional(fsys, file, "image_processor")
	if err == nil && !isPresent(settings) {
		file = "preprocessor_config.json"
		settings, err = readOptional(fsys, file, "")
	}
	var area Area
	if err == nil && isPresent(settings) {
		area, err = parsePictureArea(settings)
	}
	if err != nil {
		return Area{}, fmt.Errorf("%s: %w", file, err)
	}
	return area, nil
}

func parsePictureArea(text []byte) (Area, error) {
	const largestArea = 1 << 30
	type pixels struct { // Python may have written 1e6
		Min float64 `json:"min_pixels"`
		Max float64 `json:"max_pixels"`
	}
	var file struct {
		pixels
		Size struct {
			pixels
			Shortest float64 `json:"shortest_edge"` // areas too, despite their names
			Longest  float64 `json:"longest_edge"`
		}
	}
	if err := decodeSettings(text, &file, fixedProcessor); err != nil {
		return Area{}, err
	}
	least, most := cmp.Or(file.Min, file.Size.Shortest, file.Size.Min), cmp.Or(file.Max, file.Size.Longest, file.Size.Max)
	if min(least, most) < 0 || max(least, most) > largestArea {
		return Area{}, fmt.Errorf("a picture cannot have from %.0f to %.0f pixels", least, most)
	}
	return Area{int(least), int(most)}, nil
}

// readOptional returns a file, or with a key that field of its JSON. It is nil if either is absent.
func readOptional(fsys fs.FS, file, key string) ([]byte, error) {
	text, err := fs.ReadFile(fsys, file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil || key == "" {
		return text, err
	}
	var fields map[string]json.RawMessage
	err = json.Unmarshal(text, &fields)
	return fields[key], err
}

// openThought is the end of a template's string that stops right after a thought has opened.
var openThought = regexp.MustCompile(`<think>(\\n|\n)['"]`)

// templateWarning is empty unless the chat template cannot end a prompt as s1q does. Templates
// are programs and s1q runs none, so it goes by the strings in the part that starts the answer.
func templateWarning(fsys fs.FS) string {
	for _, place := range []struct{ file, key string }{
		{"chat_template.jinja", ""}, {"chat_template.json", "chat_template"}, {"tokenizer_config.json", "chat_template"},
	} {
		text, _ := readOptional(fsys, place.file, place.key) // Nothing else depends on the template.
		template := string(text)
		if !isPresent(text) || place.key != "" && json.Unmarshal(text, &template) != nil {
			continue
		}
		ending := template[max(0, strings.LastIndex(template, "add_generation_prompt")):]
		if strings.Contains(ending, "<|im_start|>assistant") && openThought.MatchString(ending) {
			return ""
		}
		return fmt.Sprintf(`the chat template in %s is not used: s1q ends every prompt with an open thought, "<think>\n", `+
			"which that template never does, so a model trained with it may answer badly", place.file)
	}
	return ""
}
