package architecture

import (
	"cmp"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/jsonconfig"
)

// qwen35 is the dense Qwen3.5. Three layers in four mix by the gated delta rule, and the fourth by
// gated attention. A quarter of each head turns, by a token's place in time, height and width.
var qwen35 = architecture{read: readQwen35, nested: true, decoder: qwen35Decoder, readVision: readQwen35Vision, tower: qwen35Tower}

func readQwen35(text []byte) (Config, error) {
	const headSize, rotaryShare = 256, 0.25
	c, err := form{
		defaults: Config{
			Type: "qwen3_5", HeadSize: headSize, MaxPositions: 32768, Epsilon: 1e-6, Rotary: Rotary{Size: rotaryShare * headSize, Base: 10000},
		},
		attentionEvery: 4,
		fixed: map[string]any{
			"head_dim": headSize, "partial_rotary_factor": rotaryShare, "attention_bias": false, "attn_output_gate": true,
			"linear_key_head_dim": device.DeltaHeadSize, "linear_value_head_dim": device.DeltaHeadSize, "linear_conv_kernel_dim": device.ConvolutionWidth,
		},
		fixedRotary: map[string]any{
			"rope_type": "default", "type": "default", "partial_rotary_factor": rotaryShare, "mrope_interleaved": true, "mrope_section": []int{11, 11, 10},
		},
	}.read(text)
	return c, cmp.Or(err,
		jsonconfig.CheckCount("linear_num_key_heads", c.KeyHeads, 1),
		jsonconfig.CheckCount("linear_num_value_heads", c.ValueHeads, max(c.KeyHeads, 1)))
}

func qwen35Decoder(s scope, c Config, tracks bool) Decoder {
	return newDecoder(s, c, tracks, zeroCentredNorm, func(s scope, at place) *layer {
		l := &layer{mixerNorm: zeroCentredNorm(s, "input_layernorm", c.Hidden)}
		if at.kind == AttentionLayer {
			l.mixer = attention{headNorm: zeroCentredNorm, gated: true}.build(s.within("self_attn"), c, at)
		} else {
			l.mixer = gatedDeltaNet(s.within("linear_attn"), c, at)
		}
		l.mlpNorm, l.mlp = zeroCentredNorm(s, "post_attention_layernorm", c.Hidden), gatedMLP(s.within("mlp"), c, false)
		return l
	})
}

func gatedDeltaNet(s scope, c Config, at place) mixer {
	values := c.ValueHeads * device.DeltaHeadSize
	channels := 2*c.KeyHeads*device.DeltaHeadSize + values
	// The gates are never in FP8: an error there compounds from token to token.
	gate := func(name string) Module { return Module{Name: name, Shape: []int{c.ValueHeads, c.Hidden}} }
	m := newMixer(s, linear("out_proj", c.Hidden, values, false),
		linear("in_proj_qkv", channels, c.Hidden, false), linear("in_proj_z", values, c.Hidden, false), gate("in_proj_a"), gate("in_proj_b"))
	layer := device.DeltaLayer{
		Index:       at.index,
		Convolution: s.vector("conv1d.weight", channels, 1, device.ConvolutionWidth),
		ALog:        s.vector("A_log", c.ValueHeads),
		DtBias:      s.vector("dt_bias", c.ValueHeads),
		Norm:        plainNorm(s, "norm", device.DeltaHeadSize),
	}
	m.mix = func(ops device.Ops, mixed, projected device.Buffer) { ops.DeltaRule(mixed, projected, layer) }
	return m
}
