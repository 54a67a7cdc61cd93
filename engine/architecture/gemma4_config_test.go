package architecture

import (
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestBothSpellingsOfGemmasHeadsAgree(t *testing.T) {
	const common = `, "attention_k_eq_v": true, "hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 99`
	google, err := parse("gemma4_text", common+`, "global_head_dim": 128, "num_global_key_value_heads": 1`)
	if err != nil || google.HeadSize != 128 || google.KVHeads != 1 || google.Sliding.HeadSize != 256 || google.Sliding.KVHeads != 4 {
		t.Fatalf("got %+v, %v", google, err)
	}
	// Beside per_layer_config, Transformers drops Google's two keys.
	for _, settings := range []string{
		`, "per_layer_config": {"01": {"head_dim": 128, "num_key_value_heads": 1}}`,
		`, "per_layer_config": {"1": {"head_dim": 128, "num_key_value_heads": 1}}, "global_head_dim": 512`,
	} {
		if saved, err := parse("gemma4_text", common+settings); err != nil || !reflect.DeepEqual(saved, google) {
			t.Errorf("%s gave %+v, %v", settings, saved, err)
		}
	}
}

func TestGemmasAbsentSettingsHaveTransformersDefaults(t *testing.T) {
	type settings struct {
		window, layerInput, globalKVHeads int
		bothWays                          bool
	}
	for _, c := range []struct {
		modelType, given string
		want             settings
	}{
		{"gemma4_text", `, "num_global_key_value_heads": 1`, settings{512, 256, 4, false}},
		{"gemma4_unified_text", ``, settings{1024, 0, 4, true}},
		{"gemma4_unified_text", `, "use_bidirectional_attention": null, "hidden_size_per_layer_input": 256`, settings{1024, 0, 4, false}},
	} {
		got, err := parse(c.modelType, `, "vocab_size_per_layer_input": 99`+c.given)
		if err != nil || (settings{got.Sliding.Window, got.LayerInput, got.KVHeads, got.PicturesBothWays}) != c.want || got.Untied {
			t.Fatalf("a %s with %s gave %+v, %v", c.modelType, c.given, got, err)
		}
		turns := got.Layout().Frequencies
		if !slices.Equal(got.Layers, []LayerKind{SlidingLayer, AttentionLayer}) || len(turns) != 256 || slices.Index(turns, 0) != 64 {
			t.Errorf("a %s has the layers %v, and turns by %v", c.modelType, got.Layers, turns)
		}
	}
}

func TestAGemmaSettingThatIsNotFollowedIsRefusedByName(t *testing.T) {
	const rotaries = `"rope_parameters": {"sliding_attention": {"rope_theta": 10000}, "full_attention": `
	for given, want := range map[string]string{
		`"enable_moe_block": true`:                                              "mixture of experts",
		`"use_bidirectional_attention": "all"`:                                  "use_bidirectional_attention",
		`"attention_bias": true`:                                                "attention_bias",
		`"hidden_activation": "silu"`:                                           "hidden_activation",
		`"layer_types": ["linear_attention", "full_attention"]`:                 "linear_attention",
		`"num_kv_shared_layers": 1`:                                             "num_kv_shared_layers",
		`"num_kv_shared_layers": -1`:                                            "num_kv_shared_layers",
		`"sliding_window": 0`:                                                   "sliding_window",
		`"head_dim": 512`:                                                       "head_dim is 512",
		`"global_head_dim": 96`:                                                 "head_dim is 96",
		`"per_layer_config": {"07": {"head_dim": 512}}`:                         `"07"`,
		`"per_layer_config": {"01": {"intermediate_size": 128}}`:                "intermediate_size",
		`"pad_token_id": 3`:                                                     "pad_token_id",
		`"final_logit_softcapping": -30`:                                        "final_logit_softcapping",
		`"rope_scaling": {"rope_type": "linear", "factor": 8}`:                  "rope_scaling",
		rotaries + `{"rope_theta": 1e6, "rope_type": "yarn"}}`:                  "full_attention",
		rotaries + `{"rope_theta": 1e6, "partial_rotary_factor": 0.25}}`:        "partial_rotary_factor",
		`"rope_parameters": {"rope_theta": 10000, "rope_type": "proportional"}`: "sliding_attention",
	} {
		if _, err := parse("gemma4_text", `, "vocab_size_per_layer_input": 99, `+given); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", given, err)
		}
	}
	if _, err := parse("gemma4_assistant", ""); err == nil || !strings.Contains(err.Error(), "gemma4_assistant") {
		t.Errorf("an assistant gave %v", err)
	}
}
