package architecture

// qwen2 is Qwen2 and Qwen2.5: a Llama whose queries, keys and values have a bias.
var qwen2 = architecture{
	read: form{
		defaults:    Config{Type: "qwen2", MaxPositions: 32768, Epsilon: 1e-6, Rotary: Rotary{Base: 10000}},
		fixed:       map[string]any{"partial_rotary_factor": 1, "use_sliding_window": false},
		fixedRotary: wholeHeadTurns,
	}.read,
	decoder: func(s scope, c Config, tracks bool) Decoder {
		return llamaDecoder(s, c, tracks, attention{inputBias: true}, false)
	},
}
