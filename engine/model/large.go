package model

// largeModules are the language model's products that a device may compute in FP8. The delta rule's
// gates, in_proj_a and in_proj_b, are not among them: an error there compounds from token to token.
var largeModules = map[string]bool{
	"q_proj": true, "k_proj": true, "v_proj": true, "self_attn.o_proj": true,
	"in_proj_qkv": true, "in_proj_z": true, "linear_attn.out_proj": true,
	"mlp.gate_proj": true, "mlp.up_proj": true, "mlp.down_proj": true,
}
