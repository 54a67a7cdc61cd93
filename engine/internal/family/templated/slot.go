package templated

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/internal/family"
)

//go:embed slot.jinja
var slotTemplate string

var (
	overrideKeys = []string{"modeling_overrides", "baseten_modeling_overrides"}
	slotKeys     = regexp.MustCompile(`^(attention|readout|n_slots|head_dim)$`)
	// Slot's codes are those that are one token for Qwen3.5, whatever its tokenizer.
	splitCodes = strings.Fields("BQ BZ CJ CQ CZ DQ DZ EJ EY FJ FQ FV FZ GJ GK GQ GZ HJ IY JF JG JH JL JN JQ")
)

// IsSlot takes a config.json.
func IsSlot(config map[string]any) bool {
	return slices.ContainsFunc(overrideKeys, func(key string) bool { return config[key] != nil })
}

// ReadSlot reads a checkpoint whose config.json IsSlot.
func ReadSlot(folder fs.FS) (*family.Family, error) {
	config := readConfig(folder)
	key := overrideKeys[slices.IndexFunc(overrideKeys, func(key string) bool { return config[key] != nil })]
	overrides, _ := config[key].(map[string]any)
	slots, err := checkOverrides(overrides)
	if err != nil {
		return nil, fmt.Errorf("%s: %s: %w", checkpoint.ConfigFile, key, err)
	}
	if _, err := fs.Lstat(folder, "calibration.json"); err == nil {
		return nil, errors.New("s1q does not follow a Slot model's calibration.json; give its temperatures in s1q.json, and remove it")
	}
	codes := slices.DeleteFunc(family.Codes(), func(code string) bool { return slices.Contains(splitCodes, code) })
	s := &spec{name: "slot", file: "s1q itself", source: slotTemplate, builtIn: true, labels: forEveryType(codes[:slots])}
	return s.complete(family.Family{Form: checkpoint.Form{TextOnly: true}, BlockMask: true, Temperature: family.Constant(1)})
}

func checkOverrides(overrides map[string]any) (slots int, _ error) {
	attention, _ := overrides["attention"].(map[string]any)
	if overrides["readout"] != "slot_lm" {
		return 0, fmt.Errorf("readout is %v, but s1q has only slot_lm", overrides["readout"])
	}
	for _, layers := range append(slices.Sorted(maps.Keys(attention)), "full_attention") {
		want := map[string]string{"full_attention": "block_bidirectional", "linear_attention": "causal", "sliding_attention": "causal"}[layers]
		if want == "" || attention[layers] != want {
			return 0, fmt.Errorf("attention.%s is %v, but s1q has only block_bidirectional for full_attention, and causal for the other layers", layers, attention[layers])
		}
	}
	count, isNumber := cmp.Or(overrides["n_slots"], any(float64(family.MostOptions))).(float64)
	if !isNumber || count < 2 {
		return 0, fmt.Errorf("n_slots is %v, but must be at least 2", overrides["n_slots"])
	}
	return int(min(count, family.MostOptions)), family.CheckKeys(overrides, slotKeys)
}
