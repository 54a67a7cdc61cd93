package architecture

// qwen3 is the dense Qwen3: a Llama that normalises each head's query and key.
var qwen3 = architecture{
	read: form{
		defaults:    Config{Type: "qwen3", HeadSize: 128, MaxPositions: 32768, Epsilon: 1e-6, Rotary: Rotary{Base: 10000}},
		fixed:       map[string]any{"partial_rotary_factor": 1, "use_sliding_window": false},
		fixedRotary: wholeHeadTurns,
	}.read,
	decoder: func(s scope, c Config, tracks bool) Decoder {
		return llamaDecoder(s, c, tracks, attention{inputBias: c.AttentionBias, outputBias: c.AttentionBias, headNorm: plainNorm}, false)
	},
}
