package checkpoint

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"math"
	"regexp"
	"slices"
)

// plainLoRA has the PEFT options that would change the arithmetic, with their harmless values.
var plainLoRA = map[string]any{
	"peft_type":               "LORA",
	"bias":                    "none",
	"lora_bias":               false,
	"fan_in_fan_out":          false,
	"use_dora":                false,
	"use_qalora":              false,
	"target_parameters":       []string{},
	"layer_replication":       nil,
	"trainable_token_indices": nil,
	"alora_invocation_tokens": nil,
	"arrow_config":            nil,
	"kasa_config":             nil,
	"use_bdlora":              nil,
}

// plainInitialisations leave the base weights as they are. The others, such as PiSSA, train
// against a base that they have altered.
var plainInitialisations = []string{"null", "true", "false", `"gaussian"`, `"eva"`, `"orthogonal"`}

type adapterConfig struct {
	Rank           int            `json:"r"`
	Alpha          float64        `json:"lora_alpha"`
	Ranks          modulePatterns `json:"rank_pattern"`
	Alphas         modulePatterns `json:"alpha_pattern"`
	RankStabilised bool           `json:"use_rslora"`
	Initialisation any            `json:"init_lora_weights"`
	SavedModules   []string       `json:"modules_to_save"`
}

func readAdapterConfig(fsys fs.FS, file string) (adapterConfig, error) {
	var config adapterConfig
	text, err := fs.ReadFile(fsys, file)
	if err != nil {
		return config, err
	}
	if err := decodeSettings(text, &config, plainLoRA); err != nil {
		return config, fmt.Errorf("%s: %w", file, err)
	}
	if config.Rank < 1 || config.Alpha <= 0 {
		return config, fmt.Errorf("%s: r (%d) and lora_alpha (%g) must be positive", file, config.Rank, config.Alpha)
	}
	if how := asJSON(config.Initialisation); !slices.Contains(plainInitialisations, how) {
		return config, fmt.Errorf("%s: init_lora_weights is %s, which needs altered base weights; convert the adapter to plain LoRA", file, how)
	}
	if slices.ContainsFunc(config.SavedModules, func(module string) bool { return module+".weight" != OutputHead }) {
		return config, fmt.Errorf("%s: modules_to_save is %s, but s1q supports only lm_head there; merge the adapter into its base", file, asJSON(config.SavedModules))
	}
	return config, nil
}

// of gives the rank and the scale of a module, which is named as it is in Transformers' model.
func (a adapterConfig) of(module string) (rank int, scale float32) {
	ranks := a.Ranks.find(module, float64(a.Rank))
	divisor := ranks
	if a.RankStabilised {
		divisor = math.Sqrt(ranks)
	}
	return int(ranks), float32(a.Alphas.find(module, a.Alpha) / divisor)
}

// modulePatterns gives some modules their own value. As in PEFT, a key is a regular expression for
// the last parts of a module's name, and the first key that matches wins.
type modulePatterns []modulePattern

type modulePattern struct {
	name  *regexp.Regexp
	value float64
}

func (p *modulePatterns) UnmarshalJSON(text []byte) error {
	var values map[string]float64
	if err := json.Unmarshal(text, &values); err != nil {
		return err
	}
	// The map has lost the keys' order.
	tokens := json.NewDecoder(bytes.NewReader(text))
	for token, err := tokens.Token(); err == nil; token, err = tokens.Token() {
		key, isKey := token.(string)
		if !isKey {
			continue
		}
		name, err := regexp.Compile(`^(.*\.)?(` + key + `)$`)
		if err != nil {
			return fmt.Errorf("the module pattern %q: %w", key, err)
		}
		if values[key] <= 0 {
			return fmt.Errorf("the module pattern %q has the value %g, which must be positive", key, values[key])
		}
		*p = append(*p, modulePattern{name, values[key]})
	}
	return nil
}

func (p modulePatterns) find(module string, otherwise float64) float64 {
	for _, pattern := range p {
		if pattern.name.MatchString(module) {
			return pattern.value
		}
	}
	return otherwise
}
