package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/s1q/s1q/engine/device"
)

// The folders in which Cua-S1 keeps its two adapters.
const (
	TextAdapter       = "text"
	MultimodalAdapter = "multimodal"
)

const (
	adapterConfigFile  = "adapter_config.json"
	adapterWeightsFile = "adapter_model.safetensors"
	suffixA, suffixB   = ".lora_A.weight", ".lora_B.weight"
)

// Adapter maps the name of each weight that it changes to the update. Nil is the base model.
type Adapter map[string]device.LowRank

// plainLoRA has the PEFT options that would change the arithmetic, with their harmless values.
var plainLoRA = map[string]any{
	"peft_type":               "LORA",
	"bias":                    "none",
	"lora_bias":               false,
	"fan_in_fan_out":          false,
	"use_dora":                false,
	"use_qalora":              false,
	"rank_pattern":            struct{}{},
	"alpha_pattern":           struct{}{},
	"modules_to_save":         []string{},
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
	Rank           int     `json:"r"`
	Alpha          float64 `json:"lora_alpha"`
	RankStabilised bool    `json:"use_rslora"`
	Initialisation any     `json:"init_lora_weights"`
}

func (a adapterConfig) scale() float32 {
	if a.RankStabilised {
		return float32(a.Alpha / math.Sqrt(float64(a.Rank)))
	}
	return float32(a.Alpha / float64(a.Rank))
}

// OpenAdapter opens the PEFT adapter in a folder of fsys. Every one of its tensors must update a
// projection of this checkpoint.
func (c *Checkpoint) OpenAdapter(fsys fs.FS, folder string) (Adapter, error) {
	config, err := readAdapterConfig(fsys, path.Join(folder, adapterConfigFile))
	if err != nil {
		return nil, err
	}
	file := path.Join(folder, adapterWeightsFile)
	tensors, err := c.files.safetensors(fsys, file)
	if err != nil {
		return nil, err
	}
	adapter, err := c.matchUpdates(tensors, config)
	if err != nil {
		return nil, fmt.Errorf("%q: %w", file, err)
	}
	return adapter, nil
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
	return config, nil
}

func (c *Checkpoint) matchUpdates(tensors []device.Tensor, config adapterConfig) (Adapter, error) {
	if len(tensors) == 0 {
		return nil, errors.New("the adapter has no tensors")
	}
	adapter := Adapter{}
	for _, tensor := range tensors {
		module, isA := strings.CutSuffix(tensor.Name, suffixA)
		module, isB := strings.CutSuffix(module, suffixB)
		name := shortName(strings.TrimPrefix(module, "base_model.model.")) + ".weight"
		base := c.Tensors[name].Shape
		if isA == isB || !IsProjection(name, base) {
			return nil, fmt.Errorf("tensor %q matches no projection of the base model", tensor.Name)
		}
		update := adapter[name]
		half, shape := &update.A, []int{config.Rank, base[1]}
		if isB {
			half, shape = &update.B, []int{base[0], config.Rank}
		}
		if half.Data != nil {
			return nil, fmt.Errorf("tensors %q and %q update the same weight", half.Name, tensor.Name)
		}
		if !slices.Equal(tensor.Shape, shape) {
			return nil, fmt.Errorf("tensor %q has the shape %v, but the base model and the rank imply %v", tensor.Name, tensor.Shape, shape)
		}
		*half, update.Scale = tensor, config.scale()
		adapter[name] = update
	}
	return adapter, adapter.checkPairs()
}

// IsProjection says whether a tensor is the weight of a linear layer that an adapter may update.
func IsProjection(name string, shape []int) bool {
	return len(shape) == 2 && name != Embeddings && name != OutputHead && name != "visual.pos_embed.weight"
}

func (a Adapter) checkPairs() error {
	for _, name := range slices.Sorted(maps.Keys(a)) {
		switch update := a[name]; {
		case update.A.Data == nil:
			return fmt.Errorf("tensor %q has no lora_A to go with it", update.B.Name)
		case update.B.Data == nil:
			return fmt.Errorf("tensor %q has no lora_B to go with it", update.A.Name)
		}
	}
	return nil
}
