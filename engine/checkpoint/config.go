package checkpoint

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"

	"github.com/s1q/s1q/engine/device"
)

const (
	configFile = "config.json"
	// widthMultiple is the tile that the matrix kernels need every width to fill.
	widthMultiple = 64
	// visionMLPMultiple is smaller, since no gated kernel reads that width.
	visionMLPMultiple = 16
	// largestCount keeps a corrupt size from overflowing a tensor's length.
	largestCount = 1 << 20
)

// LayerKind names a layer's mixer, as config.json does.
type LayerKind string

// The two mixers.
const (
	DeltaLayer     LayerKind = "linear_attention"
	AttentionLayer LayerKind = "full_attention"
)

// Config holds what differs between dense Qwen3.5 models.
type Config struct {
	Vocabulary   int         `json:"vocab_size"`
	Hidden       int         `json:"hidden_size"`
	MLP          int         `json:"intermediate_size"`
	Layers       []LayerKind `json:"layer_types"`
	QueryHeads   int         `json:"num_attention_heads"`
	KVHeads      int         `json:"num_key_value_heads"`
	KeyHeads     int         `json:"linear_num_key_heads"`
	ValueHeads   int         `json:"linear_num_value_heads"`
	MaxPositions int         `json:"max_position_embeddings"`
	Epsilon      float32     `json:"rms_norm_eps"`
	RopeBase     float64     `json:"-"`
	// Untied says that the output head is a matrix of its own, not the embeddings.
	Untied bool `json:"-"`
	// Vision is nil in a text-only checkpoint, and where UnfitVision says why s1q cannot use the tower.
	Vision      *VisionConfig `json:"-"`
	UnfitVision error         `json:"-"`
	PictureArea Area          `json:"-"`

	fp8Block [2]int // zero unless the checkpoint is quantised
}

// VisionConfig holds the sizes of the vision tower.
type VisionConfig struct {
	Depth     int `json:"depth"`
	Width     int `json:"hidden_size"`
	MLP       int `json:"intermediate_size"`
	Heads     int `json:"num_heads"`
	Positions int `json:"num_position_embeddings"`
}

// PositionSide is the side of the square table of learned positions.
func (v VisionConfig) PositionSide() int {
	return int(math.Sqrt(float64(v.Positions)))
}

// Layout is what the language model's operations need. It leaves the vision tower out.
func (c Config) Layout() device.Layout {
	layout := device.Layout{
		Hidden: c.Hidden, Epsilon: c.Epsilon,
		QueryHeads: c.QueryHeads, KVHeads: c.KVHeads, RopeBase: c.RopeBase,
		KeyHeads: c.KeyHeads, ValueHeads: c.ValueHeads,
	}
	for _, kind := range c.Layers {
		if kind == AttentionLayer {
			layout.AttentionLayers++
		} else {
			layout.DeltaLayers++
		}
	}
	return layout
}

// Settings that the kernels are built for. Each may be absent, but may not have another value.
var (
	fixedText = map[string]any{
		"head_dim":               device.AttentionHeadSize,
		"linear_key_head_dim":    device.DeltaHeadSize,
		"linear_value_head_dim":  device.DeltaHeadSize,
		"linear_conv_kernel_dim": device.ConvolutionWidth,
		"partial_rotary_factor":  rotaryShare,
		"hidden_act":             "silu",
		"attention_bias":         false,
		"attn_output_gate":       true,
	}
	fixedRope = map[string]any{
		"rope_type":             "default",
		"partial_rotary_factor": rotaryShare,
		"mrope_interleaved":     true,
		"mrope_section":         []int{11, 11, 10},
	}
	fixedVision = map[string]any{
		"hidden_act":               "gelu_pytorch_tanh",
		"in_channels":              3,
		"patch_size":               device.PatchSide,
		"spatial_merge_size":       2,
		"temporal_patch_size":      2,
		"deepstack_visual_indexes": []int{},
	}
)

const rotaryShare = float64(device.RotarySize) / device.AttentionHeadSize

// ReadConfig reads what a checkpoint says of itself, and needs none of its weights.
func (f Form) ReadConfig(fsys fs.FS) (Config, error) {
	config, err := readConfigFile(fsys)
	if err != nil {
		return Config{}, err
	}
	if config.UnfitVision = f.readTower(fsys, &config); config.UnfitVision != nil {
		config.Vision = nil
	}
	config.Untied = config.Untied && !f.OwnHead
	return config, nil
}

func readConfigFile(fsys fs.FS) (Config, error) {
	text, err := fs.ReadFile(fsys, configFile)
	if err != nil {
		return Config{}, err
	}
	config, err := parseConfig(text)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", configFile, err)
	}
	return config, nil
}

func parseConfig(text []byte) (Config, error) {
	var file struct {
		ModelType     string          `json:"model_type"`
		Architectures []string        `json:"architectures"`
		Quantization  json.RawMessage `json:"quantization_config"`
		Tied          *bool           `json:"tie_word_embeddings"`
		Text          json.RawMessage `json:"text_config"`
		Vision        json.RawMessage `json:"vision_config"`
	}
	if err := json.Unmarshal(text, &file); err != nil {
		return Config{}, err
	}
	if file.ModelType != "qwen3_5" && file.ModelType != "qwen3_5_text" {
		return Config{}, fmt.Errorf("the architecture is %q (model_type %q), but s1q runs only dense Qwen3.5 models",
			file.Architectures, file.ModelType)
	}
	if isPresent(file.Text) {
		text = file.Text
	}
	config, err := parseText(text)
	if err != nil {
		return Config{}, err
	}
	if file.Tied != nil {
		config.Untied = !*file.Tied
	}
	if isPresent(file.Quantization) {
		if config.fp8Block, err = parseQuantization(file.Quantization); err != nil {
			return Config{}, fmt.Errorf("quantization_config: %w", err)
		}
	}
	if isPresent(file.Vision) {
		if config.Vision, err = parseVision(file.Vision); err != nil {
			config.UnfitVision = fmt.Errorf("%s: vision_config: %w", configFile, err)
		}
	}
	return config, nil
}

func isPresent(value json.RawMessage) bool {
	return value != nil && string(value) != "null"
}

func parseText(text []byte) (Config, error) {
	var file struct {
		Config
		LayerCount     int             `json:"num_hidden_layers"`
		AttentionEvery int             `json:"full_attention_interval"`
		Tied           bool            `json:"tie_word_embeddings"`
		Rope           json.RawMessage `json:"rope_parameters"`
	}
	if err := decodeSettings(text, &file, fixedText); err != nil {
		return Config{}, err
	}
	if !isPresent(file.Rope) {
		return Config{}, errors.New("rope_parameters is missing")
	}
	var rope struct {
		Base float64 `json:"rope_theta"`
	}
	if err := decodeSettings(file.Rope, &rope, fixedRope); err != nil {
		return Config{}, fmt.Errorf("rope_parameters: %w", err)
	}
	if err := checkCount("num_hidden_layers", file.LayerCount, 1); err != nil {
		return Config{}, err
	}
	config := file.Config
	config.RopeBase, config.Untied = rope.Base, !file.Tied
	if config.Layers == nil {
		config.Layers = RegularLayers(file.LayerCount, cmp.Or(file.AttentionEvery, 4))
	}
	if len(config.Layers) != file.LayerCount {
		return Config{}, fmt.Errorf("layer_types has %d entries, but num_hidden_layers is %d", len(config.Layers), file.LayerCount)
	}
	return config, config.check()
}

// RegularLayers lists count layers, in which each run of attentionEvery ends with attention.
func RegularLayers(count, attentionEvery int) []LayerKind {
	layers := slices.Repeat([]LayerKind{DeltaLayer}, count)
	for i := range layers {
		if (i+1)%attentionEvery == 0 {
			layers[i] = AttentionLayer
		}
	}
	return layers
}

func (c Config) check() error {
	for _, kind := range c.Layers {
		if kind != DeltaLayer && kind != AttentionLayer {
			return fmt.Errorf("layer_types has the unknown kind %q", kind)
		}
	}
	if c.Epsilon <= 0 || c.RopeBase <= 0 {
		return fmt.Errorf("rms_norm_eps (%g) and rope_theta (%g) must be positive", c.Epsilon, c.RopeBase)
	}
	return cmp.Or(
		checkCount("vocab_size", c.Vocabulary, 1),
		checkCount("hidden_size", c.Hidden, widthMultiple),
		checkCount("intermediate_size", c.MLP, widthMultiple),
		checkCount("num_key_value_heads", c.KVHeads, 1),
		checkCount("num_attention_heads", c.QueryHeads, max(c.KVHeads, 1)),
		checkCount("linear_num_key_heads", c.KeyHeads, 1),
		checkCount("linear_num_value_heads", c.ValueHeads, max(c.KeyHeads, 1)),
	)
}

func parseVision(text []byte) (*VisionConfig, error) {
	var vision VisionConfig
	if err := decodeSettings(text, &vision, fixedVision); err != nil {
		return nil, err
	}
	if err := cmp.Or(
		checkCount("depth", vision.Depth, 1),
		checkCount("hidden_size", vision.Width, widthMultiple),
		checkCount("intermediate_size", vision.MLP, visionMLPMultiple),
		checkCount("num_heads", vision.Heads, 1),
		checkCount("num_position_embeddings", vision.Positions, 1),
	); err != nil {
		return nil, err
	}
	if vision.Width%vision.Heads != 0 || !slices.Contains(device.VisionHeadSizes, vision.Width/vision.Heads) {
		return nil, fmt.Errorf("num_heads is %d for a hidden_size of %d, but the kernels are built for heads of %d or %d",
			vision.Heads, vision.Width, device.VisionHeadSizes[0], device.VisionHeadSizes[1])
	}
	if side := vision.PositionSide(); side*side != vision.Positions {
		return nil, fmt.Errorf("num_position_embeddings is %d, which is not a square", vision.Positions)
	}
	return &vision, nil
}

func checkCount(name string, value, multiple int) error {
	if value < 1 || value > largestCount {
		return fmt.Errorf("%s is %d, but must be from 1 to %d", name, value, largestCount)
	}
	if value%multiple != 0 {
		return fmt.Errorf("%s is %d, but must be a multiple of %d", name, value, multiple)
	}
	return nil
}
