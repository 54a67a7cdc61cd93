package architecture

// llama is Llama 2 and 3, and the many models of their shape, such as SmolLM2.
var llama = architecture{
	read: form{
		defaults:    Config{Type: "llama", MaxPositions: 2048, Epsilon: 1e-6, Rotary: Rotary{Base: 10000}},
		fixed:       map[string]any{"partial_rotary_factor": 1, "rope_interleaved": false},
		fixedRotary: wholeHeadTurns,
	}.read,
	decoder: func(s scope, c Config, tracks bool) Decoder {
		return llamaDecoder(s, c, tracks, attention{inputBias: c.AttentionBias, outputBias: c.AttentionBias}, c.MLPBias)
	},
}

var wholeHeadTurns = map[string]any{"partial_rotary_factor": 1}

func llamaDecoder(s scope, c Config, tracks bool, attention attention, mlpBias bool) Decoder {
	return newDecoder(s, c, tracks, plainNorm, func(s scope, at place) *layer {
		return &layer{
			mixerNorm: plainNorm(s, "input_layernorm", c.Hidden),
			mixer:     attention.build(s.within("self_attn"), c, at),
			mlpNorm:   plainNorm(s, "post_attention_layernorm", c.Hidden),
			mlp:       gatedMLP(s.within("mlp"), c, mlpBias),
		}
	})
}
