package checkpoint

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/s1q/s1q/engine/device"
)

// This package names tensors as the full layout does, less "model.language_model." or "model.".
const (
	// Embeddings is the table of token embeddings.
	Embeddings = "embed_tokens.weight"
	// OutputHead exists only in an untied checkpoint.
	OutputHead = "lm_head.weight"
	// VisionPrefix starts the name of every tensor in the vision tower.
	VisionPrefix = "visual."
)

// wrappers are the modules that trainers and servers put around the model, in any order and number.
var wrappers = regexp.MustCompile(`^((model|language_model)\.)+`)

// shortName also drops the name that torch.compile gives to whatever it wraps.
func shortName(stored string) string {
	return wrappers.ReplaceAllString(strings.ReplaceAll(stored, "_orig_mod.", ""), "")
}

// Shapes lists every tensor that a model with this configuration has.
func (c Config) Shapes() map[string][]int {
	shapes := inventory{Embeddings: {c.Vocabulary, c.Hidden}, "norm.weight": {c.Hidden}}
	if c.Untied {
		shapes[OutputHead] = shapes[Embeddings]
	}
	for i, kind := range c.Layers {
		layer := fmt.Sprintf("layers.%d.", i)
		shapes.weight(layer+"input_layernorm", c.Hidden)
		shapes.weight(layer+"post_attention_layernorm", c.Hidden)
		shapes.weight(layer+"mlp.gate_proj", c.MLP, c.Hidden)
		shapes.weight(layer+"mlp.up_proj", c.MLP, c.Hidden)
		shapes.weight(layer+"mlp.down_proj", c.Hidden, c.MLP)
		if kind == AttentionLayer {
			shapes.attention(layer+"self_attn.", c)
		} else {
			shapes.deltaRule(layer+"linear_attn.", c)
		}
	}
	if c.Vision != nil {
		shapes.tower(*c.Vision, c.Hidden)
	}
	return shapes
}

type inventory map[string][]int

func (s inventory) weight(module string, shape ...int) {
	s[module+".weight"] = shape
}

func (s inventory) biased(module string, shape ...int) {
	s.weight(module, shape...)
	s[module+".bias"] = shape[:1]
}

func (s inventory) attention(prefix string, c Config) {
	const head = device.AttentionHeadSize
	s.weight(prefix+"q_proj", 2*head*c.QueryHeads, c.Hidden)
	s.weight(prefix+"k_proj", head*c.KVHeads, c.Hidden)
	s.weight(prefix+"v_proj", head*c.KVHeads, c.Hidden)
	s.weight(prefix+"o_proj", c.Hidden, head*c.QueryHeads)
	s.weight(prefix+"q_norm", head)
	s.weight(prefix+"k_norm", head)
}

func (s inventory) deltaRule(prefix string, c Config) {
	channels, values := c.Layout().ConvolutionChannels(), device.DeltaHeadSize*c.ValueHeads
	s.weight(prefix+"in_proj_qkv", channels, c.Hidden)
	s.weight(prefix+"in_proj_z", values, c.Hidden)
	s.weight(prefix+"in_proj_a", c.ValueHeads, c.Hidden)
	s.weight(prefix+"in_proj_b", c.ValueHeads, c.Hidden)
	s.weight(prefix+"conv1d", channels, 1, device.ConvolutionWidth)
	s.weight(prefix+"norm", device.DeltaHeadSize)
	s.weight(prefix+"out_proj", c.Hidden, values)
	s[prefix+"A_log"] = []int{c.ValueHeads}
	s[prefix+"dt_bias"] = []int{c.ValueHeads}
}

func (s inventory) tower(v VisionConfig, hidden int) {
	s.biased("visual.patch_embed.proj", v.Width, 3, 2, device.PatchSide, device.PatchSide)
	s.weight("visual.pos_embed", v.Positions, v.Width)
	for i := range v.Depth {
		block := fmt.Sprintf("visual.blocks.%d.", i)
		s.biased(block+"norm1", v.Width)
		s.biased(block+"norm2", v.Width)
		s.biased(block+"attn.qkv", 3*v.Width, v.Width)
		s.biased(block+"attn.proj", v.Width, v.Width)
		s.biased(block+"mlp.linear_fc1", v.MLP, v.Width)
		s.biased(block+"mlp.linear_fc2", v.Width, v.MLP)
	}
	merged := device.MergedPatches * v.Width
	s.biased("visual.merger.norm", v.Width)
	s.biased("visual.merger.linear_fc1", merged, merged)
	s.biased("visual.merger.linear_fc2", hidden, merged)
}
