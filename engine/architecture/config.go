package architecture

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/jsonconfig"
)

// widthMultiple is the tile that the matrix kernels need every width to fill.
const widthMultiple = 64

// LayerKind names a layer's mixer, as config.json does.
type LayerKind string

// The mixers.
const (
	DeltaLayer     LayerKind = "linear_attention"
	AttentionLayer LayerKind = "full_attention"
	SlidingLayer   LayerKind = "sliding_attention"
)

// Config is a model's sizes and settings, under the names that config.json gives them.
type Config struct {
	Type         string      `json:"-"` // a key of architectures
	Vocabulary   int         `json:"vocab_size"`
	Hidden       int         `json:"hidden_size"`
	MLP          int         `json:"intermediate_size"`
	Layers       []LayerKind `json:"layer_types"`
	MaxPositions int         `json:"max_position_embeddings"`
	Epsilon      float32     `json:"rms_norm_eps"`
	// Untied says that the output head is a matrix of its own, not the embeddings.
	Untied bool `json:"-"`

	QueryHeads    int    `json:"num_attention_heads"`
	KVHeads       int    `json:"num_key_value_heads"`
	HeadSize      int    `json:"head_dim"`
	Rotary        Rotary `json:"-"`
	AttentionBias bool   `json:"attention_bias"`
	MLPBias       bool   `json:"mlp_bias"`

	// Of the delta rule.
	KeyHeads   int `json:"linear_num_key_heads"`
	ValueHeads int `json:"linear_num_value_heads"`

	Gemma `json:"-"`

	// Vision is nil in a text-only checkpoint, and where UnfitVision says why s1q cannot use the tower.
	Vision      *VisionConfig `json:"-"`
	UnfitVision error         `json:"-"`
}

// Layout is what the language model's operations need. It leaves the vision tower out.
func (c Config) Layout() device.Layout {
	layout := device.Layout{
		Hidden: c.Hidden, Epsilon: c.Epsilon, Steps: c.steps(), LogitCap: c.LogitCap, PicturesBothWays: c.PicturesBothWays,
		FlatPositions: c.isGemma(),
		QueryHeads:    c.QueryHeads, Heads: device.Heads{KVHeads: c.KVHeads, HeadSize: c.HeadSize, Frequencies: c.Rotary.frequencies()},
		KeyHeads: c.KeyHeads, ValueHeads: c.ValueHeads,
	}
	count := map[LayerKind]int{}
	for _, kind := range c.Layers[:c.layersWithKeys()] {
		count[kind]++
	}
	layout.AttentionLayers, layout.DeltaLayers = count[AttentionLayer], count[DeltaLayer]
	if s := c.Sliding; count[SlidingLayer] > 0 {
		heads := device.Heads{KVHeads: s.KVHeads, HeadSize: s.HeadSize, Frequencies: s.Rotary.frequencies()}
		layout.Window = device.Window{Layers: count[SlidingLayer], Tokens: s.Window, Heads: heads}
	}
	return layout
}

// RegularLayers lists count layers, in which each run of attentionEvery ends with attention.
func RegularLayers(count, attentionEvery int) []LayerKind {
	return regularLayers(count, attentionEvery, DeltaLayer)
}

func regularLayers(count, attentionEvery int, other LayerKind) []LayerKind {
	layers := slices.Repeat([]LayerKind{other}, count)
	for i := range layers {
		if (i+1)%attentionEvery == 0 {
			layers[i] = AttentionLayer
		}
	}
	return layers
}

// form is how one architecture reads config.json.
type form struct {
	// defaults are Transformers' values for the settings that may be absent.
	defaults       Config
	attentionEvery int
	// fixed and fixedRotary may each be absent, but may not have another value.
	fixed, fixedRotary map[string]any
}

// fixedForAll are settings by which Transformers would compute any of these models otherwise.
var fixedForAll = map[string]any{"hidden_act": "silu", "is_causal": true, "per_layer_config": map[string]any{}}

func (f form) read(text []byte) (Config, error) {
	file := struct {
		Config
		rotarySettings
		LayerCount     int  `json:"num_hidden_layers"`
		AttentionEvery int  `json:"full_attention_interval"`
		Tied           bool `json:"tie_word_embeddings"`
	}{Config: f.defaults}
	fixed := maps.Clone(fixedForAll)
	maps.Copy(fixed, f.fixed)
	if err := cmp.Or(jsonconfig.Decode(text, &file, fixed), jsonconfig.CheckCount("num_hidden_layers", file.LayerCount, 1)); err != nil {
		return Config{}, err
	}
	c := file.Config
	c.Untied, c.KVHeads = !file.Tied, cmp.Or(c.KVHeads, c.QueryHeads)
	c.HeadSize = cmp.Or(c.HeadSize, c.Hidden/max(c.QueryHeads, 1))
	if c.Layers == nil {
		c.Layers = RegularLayers(file.LayerCount, cmp.Or(file.AttentionEvery, f.attentionEvery, 1))
	}
	other := AttentionLayer
	if f.attentionEvery > 0 {
		other = DeltaLayer
	}
	c.Rotary.Size = cmp.Or(c.Rotary.Size, c.HeadSize)
	return c, cmp.Or(c.checkLayers(file.LayerCount, other), c.Rotary.read(file.rotarySettings, f.fixedRotary))
}

// checkLayers allows attention, and one other kind.
func (c Config) checkLayers(count int, other LayerKind) error {
	if len(c.Layers) != count {
		return fmt.Errorf("layer_types has %d entries, but num_hidden_layers is %d", len(c.Layers), count)
	}
	for _, kind := range c.Layers {
		if kind != AttentionLayer && kind != other {
			return fmt.Errorf("layer_types has the kind %q, which s1q does not run in a %s", kind, c.Type)
		}
	}
	return nil
}

func (c Config) check() error {
	if err := cmp.Or(
		jsonconfig.CheckCount("vocab_size", c.Vocabulary, 1),
		jsonconfig.CheckCount("hidden_size", c.Hidden, widthMultiple),
		jsonconfig.CheckCount("intermediate_size", c.MLP, widthMultiple),
		jsonconfig.CheckCount("num_key_value_heads", c.KVHeads, 1),
		jsonconfig.CheckCount("num_attention_heads", c.QueryHeads, max(c.KVHeads, 1)),
	); err != nil {
		return err
	}
	switch {
	case !slices.Contains(device.HeadSizes, c.HeadSize):
		return fmt.Errorf("head_dim is %d, but the kernels are built for heads of %v", c.HeadSize, device.HeadSizes)
	case c.Epsilon <= 0 || c.MaxPositions <= 0:
		return fmt.Errorf("rms_norm_eps (%g) and max_position_embeddings (%d) must be positive", c.Epsilon, c.MaxPositions)
	}
	return nil
}
