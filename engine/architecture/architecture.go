// Package architecture has the models that s1q runs, each written once against device.Ops. It is
// not a public API.
//
// An architecture is one file. It reads the model's settings from config.json, and builds its layers
// from the blocks in decoder.go and blocks.go. A block names each tensor once, where it
// asks its Source for it, so the same code lists what a checkpoint must hold and loads it.
package architecture

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/jsonconfig"
)

type architecture struct {
	// read takes the language model's part of config.json.
	read func(text []byte) (Config, error)
	// nested says that this part may be config.json's text_config.
	nested  bool
	decoder func(s scope, c Config, tracks bool) Decoder

	// These are nil for a model that sees no pictures.
	readVision func(text []byte, c Config) (*VisionConfig, error)
	tower      func(s scope, c Config) *Tower
}

// architectures goes by config.json's model_type.
var architectures = map[string]architecture{
	"gemma4":              gemma4,
	"gemma4_text":         gemma4,
	"gemma4_unified":      gemma4Unified,
	"gemma4_unified_text": gemma4Unified,
	"llama":               llama,
	"qwen2":               qwen2,
	"qwen3":               qwen3,
	"qwen3_5":             qwen35,
	"qwen3_5_text":        qwen35,
}

// Decoder is a language model.
type Decoder interface {
	// Forward takes a batch through some of its steps, or through all if steps is zero. After the last,
	// it multiplies the read rows by readOut.
	Forward(ops device.Ops, steps device.Steps, readOut device.Vector)
	// Head is the whole output head, and the read rows that the last layer has left for it.
	Head() (device.Matrix, device.Buffer)
}

// Parse reads a config.json.
func Parse(text []byte) (Config, error) {
	var file struct {
		Type    string          `json:"model_type"`
		Classes []string        `json:"architectures"`
		Tied    *bool           `json:"tie_word_embeddings"`
		Weights string          `json:"transformers_weights"`
		Text    json.RawMessage `json:"text_config"`
		Vision  json.RawMessage `json:"vision_config"`
	}
	if err := json.Unmarshal(text, &file); err != nil {
		return Config{}, err
	}
	if file.Weights != "" && !strings.HasPrefix(file.Weights, "model.safetensors") {
		return Config{}, fmt.Errorf("transformers_weights is %q, but s1q reads only model.safetensors or its index", file.Weights)
	}
	a, known := architectures[file.Type]
	if !known {
		return Config{}, fmt.Errorf("the architecture is %q (model_type %q), but s1q runs only these: %s",
			file.Classes, file.Type, strings.Join(slices.Sorted(maps.Keys(architectures)), ", "))
	}
	if a.nested && jsonconfig.IsPresent(file.Text) {
		text = file.Text
	}
	c, err := a.read(text)
	if err == nil {
		err = c.check()
	}
	if err != nil {
		return Config{}, err
	}
	if file.Tied != nil {
		c.Untied = !*file.Tied
	}
	if a.tower != nil && jsonconfig.IsPresent(file.Vision) {
		if c.Vision, err = a.readVision(file.Vision, c); err != nil {
			c.UnfitVision = fmt.Errorf("config.json: vision_config: %w", err)
		}
	}
	return c, nil
}

// Decoder builds the language model. With tracks, a batch can pause between two layers.
func (c Config) Decoder(source Source, tracks bool) Decoder {
	return architectures[c.Type].decoder(scope{source: source}, c, tracks)
}

// Tower builds the vision tower of a model that has Vision.
func (c Config) Tower(source Source) *Tower {
	return architectures[c.Type].tower(scope{source: source}, c)
}

// Shapes lists every tensor that a model with this configuration has.
func (c Config) Shapes() map[string][]int {
	shapes := inventory{}
	if c.Decoder(shapes, false); c.Vision != nil {
		c.Tower(shapes)
	}
	return shapes
}
