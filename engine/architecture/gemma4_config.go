package architecture

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/jsonconfig"
)

// Gemma holds the settings that only Gemma 4 has. Config's own heads and Rotary are its global layers'.
type Gemma struct {
	Sliding       SlidingAttention `json:"-"`
	KeysAreValues bool             `json:"attention_k_eq_v"`
	// The last SharedLayers have no keys or values. DoubleMLP makes theirs twice as wide.
	SharedLayers int  `json:"num_kv_shared_layers"`
	DoubleMLP    bool `json:"use_double_wide_mlp"`
	// LayerInput is the width of the embedding that each layer gets, or 0.
	LayerInput       int     `json:"hidden_size_per_layer_input"`
	LogitCap         float32 `json:"final_logit_softcapping"`
	PicturesBothWays bool    `json:"-"`
}

// SlidingAttention is the shape of the layers that see only a window of tokens.
type SlidingAttention struct {
	Window, KVHeads, HeadSize int
	Rotary                    Rotary
}

// gemmaForm has Transformers' defaults where its two model types differ.
type gemmaForm struct {
	name                          string
	positions, window, layerInput int
	bothWays                      string
}

var (
	gemma4Form        = gemmaForm{name: "gemma4", positions: 131072, window: 512, layerInput: 256}
	gemma4UnifiedForm = gemmaForm{name: "gemma4_unified", positions: 262144, window: 1024, bothWays: "vision"}
)

type gemmaFile struct {
	Config
	Gemma
	LayerCount      int     `json:"num_hidden_layers"`
	Window          int     `json:"sliding_window"`
	Tied            bool    `json:"tie_word_embeddings"`
	Experts         bool    `json:"enable_moe_block"`
	BothWays        *string `json:"use_bidirectional_attention"`
	InputVocabulary int     `json:"vocab_size_per_layer_input"`
	Padding         int     `json:"pad_token_id"`

	Rotaries map[LayerKind]json.RawMessage `json:"rope_parameters"`
	// Google gives the global layers' heads in the first two, and Transformers saves them in the third.
	GlobalHeadSize int                       `json:"global_head_dim"`
	GlobalKVHeads  int                       `json:"num_global_key_value_heads"`
	PerLayer       map[string]map[string]any `json:"per_layer_config"`
}

var fixedForGemma = map[string]any{"hidden_activation": "gelu_pytorch_tanh", "attention_bias": false, "is_causal": true, "rope_scaling": nil}

func (f gemmaForm) read(text []byte) (Config, error) {
	const vocabulary = 262144
	file := gemmaFile{
		Config: Config{
			Type: f.name, Vocabulary: vocabulary, Hidden: 2304, MLP: 9216, MaxPositions: f.positions, Epsilon: 1e-6,
			QueryHeads: 8, KVHeads: 4, HeadSize: 256,
		},
		Gemma:      Gemma{LayerInput: f.layerInput},
		LayerCount: 30, Window: f.window, Tied: true, BothWays: &f.bothWays, InputVocabulary: vocabulary, GlobalHeadSize: 512,
	}
	if err := jsonconfig.Decode(text, &file, fixedForGemma); err != nil {
		return Config{}, err
	}
	if f.layerInput == 0 {
		file.LayerInput = 0 // Transformers' unified model has none, whatever its config says
	}
	c := file.Config
	c.Gemma, c.Untied = file.Gemma, !file.Tied
	c.PicturesBothWays = file.BothWays != nil && *file.BothWays == "vision"
	switch {
	case file.Experts:
		return Config{}, errors.New("enable_moe_block is true, but s1q runs only the dense Gemma 4 models, not a mixture of experts")
	case file.BothWays != nil && *file.BothWays != "" && !c.PicturesBothWays:
		return Config{}, fmt.Errorf(`use_bidirectional_attention is %q, but s1q supports only "vision" and null`, *file.BothWays)
	case c.LayerInput > 0 && (file.InputVocabulary != c.Vocabulary || file.Padding != 0):
		return Config{}, errors.New("with hidden_size_per_layer_input, vocab_size_per_layer_input must equal vocab_size, and pad_token_id must be 0")
	case c.LogitCap < 0:
		return Config{}, fmt.Errorf("final_logit_softcapping is %g, but must be positive", c.LogitCap)
	}
	for _, step := range []func(*Config) error{file.readLayers, file.readHeads, file.readRotaries, file.checkSizes} {
		if err := step(&c); err != nil {
			return Config{}, err
		}
	}
	return c, nil
}

func (file *gemmaFile) readLayers(c *Config) error {
	const globalEvery = 6
	if err := jsonconfig.CheckCount("num_hidden_layers", file.LayerCount, 1); err != nil {
		return err
	}
	if c.Layers == nil {
		c.Layers = regularLayers(file.LayerCount, globalEvery, SlidingLayer)
	}
	if err := c.checkLayers(file.LayerCount, SlidingLayer); err != nil {
		return err
	}
	c.Layers[len(c.Layers)-1] = AttentionLayer // as Transformers insists
	for _, kind := range c.Layers {
		if c.SharedLayers < 0 || !slices.Contains(c.Layers[:max(c.layersWithKeys(), 0)], kind) {
			return fmt.Errorf("num_kv_shared_layers is %d, which leaves no %s layer with keys", c.SharedLayers, kind)
		}
	}
	return nil
}

func (file *gemmaFile) readHeads(c *Config) error {
	type heads struct {
		Keys int `json:"num_key_value_heads"`
		Size int `json:"head_dim"`
	}
	layers := slices.Repeat([]heads{{c.KVHeads, c.HeadSize}}, len(c.Layers))
	for i, kind := range c.Layers {
		if kind == AttentionLayer && file.PerLayer == nil {
			if layers[i].Size = file.GlobalHeadSize; c.KeysAreValues {
				layers[i].Keys = cmp.Or(file.GlobalKVHeads, c.KVHeads)
			}
		}
	}
	for _, number := range slices.Sorted(maps.Keys(file.PerLayer)) {
		settings := file.PerLayer[number]
		i, err := strconv.Atoi(number)
		if err != nil || i < 0 || i >= len(layers) {
			return fmt.Errorf("per_layer_config names the layer %q, which the model does not have", number)
		}
		for name := range settings {
			if name != "head_dim" && name != "num_key_value_heads" {
				return fmt.Errorf("per_layer_config sets %s, but s1q supports only head_dim and num_key_value_heads there", name)
			}
		}
		text, _ := json.Marshal(settings) // it came from JSON
		if err := json.Unmarshal(text, &layers[i]); err != nil {
			return fmt.Errorf("per_layer_config: %w", err)
		}
	}
	byKind := map[LayerKind]heads{}
	for i, kind := range c.Layers {
		if earlier, seen := byKind[kind]; seen && earlier != layers[i] {
			return fmt.Errorf("per_layer_config gives layer %d other heads than the %s layers before it", i, kind)
		}
		byKind[kind] = layers[i]
	}
	sliding := cmp.Or(byKind[SlidingLayer], heads{c.KVHeads, c.HeadSize})
	c.Sliding = SlidingAttention{Window: file.Window, KVHeads: sliding.Keys, HeadSize: sliding.Size}
	c.KVHeads, c.HeadSize = byKind[AttentionLayer].Keys, byKind[AttentionLayer].Size
	return nil
}

func (file *gemmaFile) readRotaries(c *Config) error {
	if file.Rotaries == nil {
		c.Sliding.Rotary = Rotary{Size: c.Sliding.HeadSize, Base: 1e4}
		c.Rotary = Rotary{Size: c.HeadSize, Base: 1e6, Scaling: proportional, Share: 0.25, Factor: 1}
		return nil
	}
	read := func(r *Rotary, kind LayerKind, size int) error {
		*r = Rotary{Size: size, Scaling: "default", Share: 1, Factor: 1}
		if settings := file.Rotaries[kind]; settings != nil {
			if err := json.Unmarshal(settings, r); err != nil {
				return fmt.Errorf("rope_parameters: %s: %w", kind, err)
			}
		}
		if r.Base <= 0 || r.Factor <= 0 || r.Share <= 0 || r.Share > 1 || r.Scaling != proportional && (r.Scaling != "default" || r.Share != 1) {
			return fmt.Errorf(`rope_parameters must give %s a rope_theta, and the rope_type "default", or "proportional" with a partial_rotary_factor of at most 1`, kind)
		}
		return nil
	}
	return cmp.Or(read(&c.Sliding.Rotary, SlidingLayer, c.Sliding.HeadSize), read(&c.Rotary, AttentionLayer, c.HeadSize))
}

func (*gemmaFile) checkSizes(c *Config) error {
	if size := c.Sliding.HeadSize; !slices.Contains(device.SlidingHeadSizes, size) {
		return fmt.Errorf("head_dim is %d, but the kernels are built for sliding heads of %v", size, device.SlidingHeadSizes)
	}
	return cmp.Or(
		jsonconfig.CheckCount("sliding_window", c.Sliding.Window, 1),
		jsonconfig.CheckCount("num_key_value_heads", c.Sliding.KVHeads, 1),
		jsonconfig.CheckCount("num_attention_heads", c.QueryHeads, max(c.Sliding.KVHeads, 1)),
		jsonconfig.CheckCount("hidden_size_per_layer_input", cmp.Or(c.LayerInput, layerInputMultiple), layerInputMultiple))
}

// layerInputMultiple is what the products with a layer's input need.
const layerInputMultiple = 16

func (c Config) isGemma() bool { return c.Sliding.Window > 0 }

func (c Config) layersWithKeys() int { return len(c.Layers) - c.SharedLayers }

// steps counts the parts between which a batch may pause. Layers that hand on more than their residual
// are one part.
func (c Config) steps() int {
	if c.SharedLayers > 0 || c.LayerInput > 0 {
		return 1
	}
	return len(c.Layers)
}

var (
	audioTensor = regexp.MustCompile(`^(audio_tower|embed_audio)\.`)
	keyTensor   = regexp.MustCompile(`^layers\.(\d+)\.self_attn\.(k_proj|v_proj|k_norm|v_norm)\.`)
)

// Ignores reports whether a checkpoint may hold a tensor that no job can reach: one for audio, or for the
// keys of a layer that shares another's.
func (c Config) Ignores(name string) bool {
	if parts := keyTensor.FindStringSubmatch(name); parts != nil {
		layer, _ := strconv.Atoi(parts[1])
		return layer >= c.layersWithKeys() && layer < len(c.Layers)
	}
	return c.isGemma() && audioTensor.MatchString(name)
}
