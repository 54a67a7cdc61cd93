// Package checkpointtest makes seeded random checkpoints of any size for tests and benchmarks.
// They are served from a few megabytes of memory, about as fast as memory can be copied.
// It is not a public API.
package checkpointtest

import (
	"encoding/json"
	"io/fs"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/model"
)

// The modules that an adapter updates, as patterns.
const (
	// Usual is those that Cua-S1's adapters do.
	Usual = `self_attn\.[qkvo]_proj|mlp\.(gate|up|down)_proj|linear_fc[12]`
	// AllLinear is PEFT's all-linear.
	AllLinear = Usual + `|_proj(_[a-z]+)?|attn\.(qkv|proj)`
)

// Letters reads out the ids that A to Z have in Qwen3.5's vocabulary.
func Letters() (model.ReadOut, error) {
	letters := make([]int32, 26)
	for i := range letters {
		letters[i] = int32(32 + i)
	}
	return model.ReadOut{Tokens: letters}, nil
}

// Random is a checkpoint and its adapters, opened.
type Random struct {
	*checkpoint.Checkpoint
	Text, Multimodal checkpoint.Adapter // Multimodal is nil without a vision tower
}

// Open opens what Files makes.
func Open(tb testing.TB, config checkpoint.Config, seed uint64) Random {
	tb.Helper()
	base, adapters := Files(config, seed)
	var random Random
	var err error
	if random.Checkpoint, err = (checkpoint.Form{}).Open(base); err != nil {
		tb.Fatal(err)
	}
	if random.Text, err = random.OpenAdapter(adapters, checkpoint.TextAdapter); err != nil {
		tb.Fatal(err)
	}
	if config.Vision != nil {
		if random.Multimodal, err = random.OpenAdapter(adapters, checkpoint.MultimodalAdapter); err != nil {
			tb.Fatal(err)
		}
	}
	return random
}

// Files makes a checkpoint, without a tokenizer, and a folder of adapters, laid out as on the hub.
// Without a vision tower it uses the text-only layout. os.CopyFS saves either to disk.
func Files(config checkpoint.Config, seed uint64) (base, adapters fs.FS) {
	source := newSource(seed)
	weights := map[string]tensor{}
	for name, shape := range config.Shapes() {
		weights[storedName(name, config.Vision != nil)] = tensor{shape, recipe(name, shape, config)}
	}
	baseFiles := newFolder()
	baseFiles.add("config.json", configJSON(config))
	family := "chat"
	if config.Type == "qwen3_5" {
		family = "cua-s1"
	}
	baseFiles.add("s1q.json", toJSON(object{"family": family}))
	baseFiles.addLarge("model.safetensors", source.safetensors(weights))

	adapterFiles := newFolder()
	textOnly := config
	textOnly.Vision = nil
	addAdapter(adapterFiles, checkpoint.TextAdapter, textOnly, 16, Usual, source)
	if config.Vision != nil {
		addAdapter(adapterFiles, checkpoint.MultimodalAdapter, config, 16, Usual, source)
	}
	return baseFiles, adapterFiles
}

func storedName(name string, fullLayout bool) string {
	switch {
	case name == checkpoint.OutputHead:
		return name
	case fullLayout && !strings.HasPrefix(name, checkpoint.VisionPrefix):
		return "model.language_model." + name
	default:
		return "model." + name
	}
}

// Adapter makes a plain PEFT folder. It updates the vision tower if the configuration has one.
func Adapter(config checkpoint.Config, rank int, targets string, seed uint64) fs.FS {
	files := newFolder()
	addAdapter(files, ".", config, rank, targets, newSource(seed))
	return files
}

func addAdapter(files folder, name string, config checkpoint.Config, rank int, targets string, source *source) {
	shapes := map[string][]int{}
	for weight, shape := range config.Shapes() {
		shapes[storedName(weight, config.Vision != nil)] = shape
	}
	addUpdates(files, name, shapes, rank, ".*("+targets+")", source)
}

// addUpdates takes weights by their stored names, and a pattern for the whole names of their modules.
func addUpdates(files folder, name string, shapes map[string][]int, rank int, targets string, source *source) {
	adapted, updates := regexp.MustCompile(`^(`+targets+`)\.weight$`), map[string]tensor{}
	for weight, shape := range shapes {
		if adapted.MatchString(weight) {
			module := "base_model.model." + strings.TrimSuffix(weight, ".weight")
			a, b := lowRankRecipe(weight, shape[1], rank)
			updates[module+".lora_A.weight"] = tensor{[]int{rank, shape[1]}, a}
			updates[module+".lora_B.weight"] = tensor{[]int{shape[0], rank}, b}
		}
	}
	files.addLarge(path.Join(name, "adapter_model.safetensors"), source.safetensors(updates))
	files.add(path.Join(name, "adapter_config.json"), toJSON(object{
		"peft_type": "LORA", "r": rank, "lora_alpha": 2 * rank, "target_modules": targets,
	}))
}

type object = map[string]any

func configJSON(config checkpoint.Config) []byte {
	rotary := object{"rope_type": config.Rotary.Scaling, "rope_theta": config.Rotary.Base}
	if config.Rotary.Scaling != "default" {
		rotary = withFields(config.Rotary, rotary)
	}
	text := withFields(config, object{
		"model_type": config.Type, "num_hidden_layers": len(config.Layers), "tie_word_embeddings": !config.Untied, "rope_parameters": rotary,
	})
	if config.Type == "qwen3_5" {
		text["model_type"] = "qwen3_5_text"
		rotary["partial_rotary_factor"], rotary["mrope_interleaved"], rotary["mrope_section"] = 0.25, true, []int{11, 11, 10}
	}
	if config.Vision == nil {
		return toJSON(text)
	}
	return toJSON(object{
		"model_type":          "qwen3_5",
		"tie_word_embeddings": !config.Untied,
		"text_config":         text,
		"vision_config":       withFields(config.Vision, object{"out_hidden_size": config.Hidden}),
	})
}

// withFields adds a struct's fields to an object.
func withFields(value any, fields object) object {
	if err := json.Unmarshal(toJSON(value), &fields); err != nil {
		panic(err)
	}
	return fields
}

func toJSON(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}
