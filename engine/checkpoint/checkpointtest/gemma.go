package checkpointtest

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"math"
	"regexp"
	"strings"
)

// Files makes a checkpoint as Google publishes it, and a plain PEFT folder. It copies in the files of
// the other folders, such as a tokenizer's.
func (g Gemma) Files(seed uint64, others ...fs.FS) (base, adapter fs.FS) {
	files := newFolder()
	for _, other := range others {
		files.addAll(other)
	}
	files.add("config.json", toJSON(g.config()))
	files.add("s1q.json", toJSON(object{"family": "chat"}))

	// Each shard has a source of its own, so its values do not depend on the others.
	shards, index := map[string]inventory{"language": g.languageTensors()}, object{}
	if !g.TextOnly {
		shards["vision"] = g.visionTensors()
		files.add("processor_config.json", toJSON(g.processorConfig()))
	}
	if g.Leftovers {
		shards["unused"] = g.unusedTensors()
	}
	for name, tensors := range shards {
		file := "model-" + name + ".safetensors"
		files.addLarge(file, newSource(seed<<32|uint64(crc32.ChecksumIEEE([]byte(name)))).safetensors(tensors))
		for tensor := range tensors {
			index[tensor] = file
		}
	}
	files.add("model.safetensors.index.json", toJSON(object{"metadata": object{}, "weight_map": index}))
	return files, g.Adapter(16, seed)
}

// loadedNames are what Transformers calls the 12B's modules once it has loaded them. PEFT saves those.
var loadedNames = strings.NewReplacer("vision_embedder.", "embed_vision.", "embed_vision.", "embed_vision.multimodal_embedder.")

// Adapter makes a plain PEFT folder.
func (g Gemma) Adapter(rank int, seed uint64) fs.FS {
	files, tensors := newFolder(), g.languageTensors()
	targets := regexp.QuoteMeta(g.prefix()) + `.*(` + g.Adapted + `)`
	if g.AdaptedTower && !g.TextOnly {
		maps.Copy(tensors, g.visionTensors())
		targets += `|.*\.(linear|input_proj|patch_dense|embedding_projection)`
	}
	shapes := map[string][]int{}
	for name, tensor := range tensors {
		if g.unified() {
			name = loadedNames.Replace(name)
		}
		shapes[name] = tensor.shape
	}
	addUpdates(files, ".", shapes, rank, targets, newSource(seed))
	return files
}

// ReadOut makes a readout.safetensors, as a family with a head of its own has.
func (g Gemma) ReadOut(rows int, seed uint64) fs.FS {
	files := newFolder()
	files.addLarge("readout.safetensors", newSource(seed).safetensors(inventory{
		"weight": {[]int{rows, g.Hidden}, normal(0, 1/math.Sqrt(float64(g.Hidden)))},
	}))
	return files
}

func (g Gemma) unified() bool { return g.Tower.Depth == 0 }

func (g Gemma) global(layer int) bool { return (layer+1)%g.GlobalEvery == 0 }

func (g Gemma) modelType() string {
	if g.unified() {
		return "gemma4_unified"
	}
	return "gemma4"
}

// float keeps its point, without which Transformers refuses a whole number.
func float(value float64) json.Number { return json.Number(fmt.Sprintf("%.1f", value)) }

func (g Gemma) config() object {
	kinds := make([]string, g.Layers)
	for layer := range kinds {
		if kinds[layer] = "sliding_attention"; g.global(layer) {
			kinds[layer] = "full_attention"
		}
	}
	text := object{
		"model_type": g.modelType() + "_text", "vocab_size": g.Vocabulary, "hidden_size": g.Hidden, "intermediate_size": g.MLP,
		"num_hidden_layers": g.Layers, "layer_types": kinds, "sliding_window": g.Window, "max_position_embeddings": 131072,
		"num_attention_heads": g.QueryHeads, "num_key_value_heads": g.KVHeads, "num_global_key_value_heads": nil,
		"head_dim": g.HeadSize, "global_head_dim": g.GlobalHeadSize, "attention_k_eq_v": g.KeysAreValues,
		"hidden_size_per_layer_input": g.PerLayerWidth, "vocab_size_per_layer_input": g.Vocabulary,
		"num_kv_shared_layers": g.SharingLayers, "use_double_wide_mlp": g.DoubleMLP, "use_bidirectional_attention": nil,
		"final_logit_softcapping": float(g.SoftCap), "rms_norm_eps": 1e-6, "hidden_activation": "gelu_pytorch_tanh",
		"attention_bias": false, "enable_moe_block": false, "tie_word_embeddings": true, "pad_token_id": 0,
		"rope_parameters": object{
			"full_attention":    object{"rope_type": "proportional", "rope_theta": float(1e6), "partial_rotary_factor": 0.25},
			"sliding_attention": object{"rope_type": "default", "rope_theta": float(1e4)},
		},
	}
	if g.KeysAreValues {
		text["num_global_key_value_heads"] = g.GlobalKVHeads
	}
	if g.OpenPictures {
		text["use_bidirectional_attention"] = "vision"
	}
	if g.TextOnly {
		return text
	}
	return object{
		"model_type": g.modelType(), "tie_word_embeddings": true, "vision_soft_tokens_per_image": g.PictureTokens,
		"boi_token_id": g.PictureIDs[0], "image_token_id": g.PictureIDs[1], "eoi_token_id": g.PictureIDs[2],
		"text_config": text, "vision_config": g.visionConfig(), "audio_config": nil,
	}
}

func (g Gemma) visionConfig() object {
	t := g.Tower
	if g.unified() {
		return object{
			"model_type": "gemma4_unified_vision", "patch_size": 16, "pooling_kernel_size": 3, "rms_norm_eps": 1e-6,
			"mm_embed_dim": t.Width, "output_proj_dims": t.Width, "mm_posemb_size": t.Positions,
		}
	}
	return object{
		"model_type": "gemma4_vision", "patch_size": 16, "pooling_kernel_size": 3, "rms_norm_eps": 1e-6,
		"hidden_size": t.Width, "intermediate_size": t.MLP, "num_hidden_layers": t.Depth, "position_embedding_size": t.Positions,
		"num_attention_heads": t.Heads, "num_key_value_heads": t.Heads, "head_dim": t.Width / t.Heads,
		"standardize": t.Standardized, "use_clipped_linears": t.Clipped, "hidden_activation": "gelu_pytorch_tanh",
		"rope_parameters": object{"rope_type": "default", "rope_theta": float(100)},
	}
}

func (g Gemma) processorConfig() object {
	class := "Gemma4"
	if g.unified() {
		class += "Unified"
	}
	return object{"processor_class": class + "Processor", "image_processor": object{
		"image_processor_type": class + "ImageProcessor", "max_soft_tokens": g.PictureTokens, "patch_size": 16, "pooling_kernel_size": 3,
	}}
}
