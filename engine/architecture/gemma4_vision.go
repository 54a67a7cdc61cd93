package architecture

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/jsonconfig"
)

const (
	// Gemma4Merge is the patches along the side of one image token.
	Gemma4Merge = 3
	// Gemma4PictureTokens is the usual one of Gemma4Budgets.
	Gemma4PictureTokens = 280
)

// Gemma4Budgets are the most tokens that Gemma 4's processor can be told to give a picture.
var Gemma4Budgets = []int{70, 140, Gemma4PictureTokens, 560, 1120}

func readGemma4Vision(text []byte, c Config) (*VisionConfig, error) {
	file := struct {
		Depth        int             `json:"num_hidden_layers"`
		Width        int             `json:"hidden_size"`
		MLP          int             `json:"intermediate_size"`
		Heads        int             `json:"num_attention_heads"`
		KVHeads      int             `json:"num_key_value_heads"`
		HeadSize     int             `json:"head_dim"`
		Positions    int             `json:"position_embedding_size"`
		Epsilon      float32         `json:"rms_norm_eps"`
		Clipped      bool            `json:"use_clipped_linears"`
		Standardized bool            `json:"standardize"`
		Rotary       json.RawMessage `json:"rope_parameters"`
	}{Depth: 16, Width: 768, MLP: 3072, Heads: 12, KVHeads: 12, HeadSize: 64, Positions: 10240, Epsilon: 1e-6} // Transformers' defaults
	if err := jsonconfig.Decode(text, &file, map[string]any{
		"hidden_activation": "gelu_pytorch_tanh", "attention_bias": false, "rope_theta": device.AxialBase,
		"patch_size": device.PatchSide, "pooling_kernel_size": Gemma4Merge,
	}); err != nil {
		return nil, err
	}
	v := &VisionConfig{
		Depth: file.Depth, Width: file.Width, MLP: file.MLP, Heads: file.Heads, Positions: file.Positions,
		Merge: Gemma4Merge, Tokens: Gemma4PictureTokens, Clipped: file.Clipped, Standardized: file.Standardized,
	}
	if err := cmp.Or(
		jsonconfig.CheckCount("num_hidden_layers", v.Depth, 1),
		jsonconfig.CheckCount("hidden_size", v.Width, visionMultiple),
		jsonconfig.CheckCount("intermediate_size", v.MLP, visionMultiple),
		jsonconfig.CheckCount("num_attention_heads", v.Heads, 1),
		v.checkHeads("num_attention_heads"),
		checkGemma4Positions("position_embedding_size", v.Positions, Gemma4Merge),
		checkAxialRotary(file.Rotary),
		checkSameEpsilon(file.Epsilon, c),
	); err != nil {
		return nil, err
	}
	if file.KVHeads != v.Heads || file.HeadSize != v.HeadSize() {
		return nil, fmt.Errorf("num_key_value_heads is %d and head_dim is %d, but s1q supports only %d and %d in this tower",
			file.KVHeads, file.HeadSize, v.Heads, v.HeadSize())
	}
	return v, nil
}

func checkAxialRotary(text json.RawMessage) error {
	if !jsonconfig.IsPresent(text) {
		return nil
	}
	var rotary struct {
		Type string `json:"rope_type"`
	}
	if err := jsonconfig.Decode(text, &rotary, map[string]any{"rope_theta": device.AxialBase}); err != nil {
		return err
	}
	// Google writes the first, and Transformers saves the second.
	if !slices.Contains([]string{"default", "axial", ""}, rotary.Type) {
		return fmt.Errorf("rope_type is %q, but s1q supports only \"axial\"", rotary.Type)
	}
	return nil
}

// readGemma4UnifiedVision reads the 12B's, which has a patch embedder and no layers.
func readGemma4UnifiedVision(text []byte, c Config) (*VisionConfig, error) {
	file := struct {
		Width     int     `json:"mm_embed_dim"`
		Outputs   int     `json:"output_proj_dims"`
		Positions int     `json:"mm_posemb_size"`
		Epsilon   float32 `json:"rms_norm_eps"`
	}{Width: 3840, Outputs: 3840, Positions: 1120, Epsilon: 1e-6} // Transformers' defaults
	if err := jsonconfig.Decode(text, &file, map[string]any{
		"patch_size": device.PatchSide, "pooling_kernel_size": Gemma4Merge, "model_patch_size": Gemma4Merge * device.PatchSide,
	}); err != nil {
		return nil, err
	}
	if err := cmp.Or(
		jsonconfig.CheckCount("mm_embed_dim", file.Width, visionMultiple),
		checkGemma4Positions("mm_posemb_size", file.Positions, 1),
		checkSameEpsilon(file.Epsilon, c),
	); err != nil {
		return nil, err
	}
	if file.Outputs != file.Width {
		return nil, fmt.Errorf("output_proj_dims is %d, but must equal mm_embed_dim, %d", file.Outputs, file.Width)
	}
	return &VisionConfig{Width: file.Width, Positions: file.Positions, Merge: Gemma4Merge, Tokens: Gemma4PictureTokens}, nil
}

func checkSameEpsilon(epsilon float32, c Config) error {
	if epsilon != c.Epsilon {
		return fmt.Errorf("rms_norm_eps is %g, but s1q supports only the language model's, %g", epsilon, c.Epsilon)
	}
	return nil
}

// checkGemma4Positions wants a table that reaches along any picture, even one that is a single row of tokens.
func checkGemma4Positions(setting string, positions, perToken int) error {
	if least := perToken * slices.Max(Gemma4Budgets); positions < least {
		return fmt.Errorf("%s is %d, but the longest picture needs %d", setting, positions, least)
	}
	return jsonconfig.CheckCount(setting, positions, 1)
}
