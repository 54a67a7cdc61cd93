package checkpointtest

import (
	"fmt"
	"math"
)

// inventory has a file's tensors by their stored names.
type inventory map[string]tensor

func (all inventory) add(name string, values distribution, shape ...int) {
	all[name] = tensor{append([]int{}, shape...), values}
}

func (all inventory) matrix(module string, outputs, inputs int) {
	all.add(module+".weight", normal(0, 1/math.Sqrt(float64(inputs))), outputs, inputs)
}

func (all inventory) norm(module string, width int, scale float64) {
	all.add(module+".weight", normal(scale, scale/10), width)
}

// layerNorms has those around a layer's two branches. Together the branches of all layers outweigh the embedding.
func (all inventory) layerNorms(layer string, width, depth int) {
	all.norm(layer+"input_layernorm", width, 1)
	all.norm(layer+"pre_feedforward_layernorm", width, 1)
	all.norm(layer+"post_attention_layernorm", width, branchScale(depth))
	all.norm(layer+"post_feedforward_layernorm", width, branchScale(depth))
}

func branchScale(depth int) float64 { return 1.2 / math.Sqrt(float64(depth)) }

// headScale is for the norms of queries and keys. Nothing else scales Gemma's scores, and this gives
// them a deviation of 2, so that attention is neither flat nor on one key.
func headScale(headSize int) float64 { return math.Sqrt(2 / math.Sqrt(float64(headSize))) }

func (g Gemma) prefix() string {
	if g.TextOnly {
		return "model."
	}
	return "model.language_model."
}

func (g Gemma) layerPrefix(layer int) string { return fmt.Sprintf("%slayers.%d.", g.prefix(), layer) }

func (g Gemma) heads(layer int) (size, kvHeads int) {
	if g.global(layer) {
		return g.GlobalHeadSize, g.GlobalKVHeads
	}
	return g.HeadSize, g.KVHeads
}

func (g Gemma) languageTensors() inventory {
	all, depth := inventory{}, float64(g.Layers)
	all.matrix(g.prefix()+"embed_tokens", g.Vocabulary, g.Hidden)
	all.norm(g.prefix()+"norm", g.Hidden, 2) // the deviation of the logits
	if width := g.PerLayerWidth; width > 0 {
		all.add(g.prefix()+"embed_tokens_per_layer.weight", normal(0, 1/math.Sqrt(float64(width))), g.Vocabulary, g.Layers*width)
		all.matrix(g.prefix()+"per_layer_model_projection", g.Layers*width, g.Hidden)
		all.norm(g.prefix()+"per_layer_projection_norm", width, 1)
	}
	for layer := range g.Layers {
		in, mlp := g.layerPrefix(layer), g.MLP
		headSize, _ := g.heads(layer)
		all.layerNorms(in, g.Hidden, g.Layers)
		all.add(in+"layer_scalar", uniform(1-2/depth, 1-1/depth), 1)
		all.matrix(in+"self_attn.q_proj", g.QueryHeads*headSize, g.Hidden)
		all.norm(in+"self_attn.q_norm", headSize, headScale(headSize))
		all.matrix(in+"self_attn.o_proj", g.Hidden, g.QueryHeads*headSize)
		if layer < g.Layers-g.SharingLayers {
			g.addKeysAndValues(all, layer)
		} else if g.DoubleMLP {
			mlp *= 2
		}
		all.matrix(in+"mlp.gate_proj", mlp, g.Hidden)
		all.matrix(in+"mlp.up_proj", mlp, g.Hidden)
		all.matrix(in+"mlp.down_proj", g.Hidden, mlp)
		if g.PerLayerWidth > 0 {
			all.matrix(in+"per_layer_input_gate", g.PerLayerWidth, g.Hidden)
			all.matrix(in+"per_layer_projection", g.Hidden, g.PerLayerWidth)
			all.norm(in+"post_per_layer_input_norm", g.Hidden, branchScale(g.Layers))
		}
	}
	return all
}

func (g Gemma) addKeysAndValues(all inventory, layer int) {
	in := g.layerPrefix(layer) + "self_attn."
	headSize, heads := g.heads(layer)
	all.matrix(in+"k_proj", heads*headSize, g.Hidden)
	all.norm(in+"k_norm", headSize, headScale(headSize))
	if !g.KeysAreValues || !g.global(layer) {
		all.matrix(in+"v_proj", heads*headSize, g.Hidden)
	}
}

func (g Gemma) unusedTensors() inventory {
	all := inventory{}
	all.matrix("model.embed_audio.embedding_projection", g.Hidden, 64)
	all.matrix("model.audio_tower.output_proj", 64, 64)
	for layer := g.Layers - g.SharingLayers; layer < g.Layers; layer++ {
		g.addKeysAndValues(all, layer)
	}
	return all
}

func (g Gemma) visionTensors() inventory {
	all, t := inventory{}, g.Tower
	all.matrix("model.embed_vision.embedding_projection", g.Hidden, t.Width)
	if g.unified() {
		t.addEmbedder(all, "model.vision_embedder.")
	} else {
		t.addTower(all, "model.vision_tower.")
	}
	return all
}

func (t GemmaTower) addEmbedder(all inventory, in string) {
	const patchValues = 48 * 48 * 3
	for norm, width := range map[string]int{"patch_ln1": patchValues, "patch_ln2": t.Width, "pos_norm": t.Width} {
		all.norm(in+norm, width, 1)
		all.add(in+norm+".bias", normal(0, 0.1), width)
	}
	all.matrix(in+"patch_dense", t.Width, patchValues)
	all.add(in+"patch_dense.bias", normal(0, 0.1), t.Width)
	all.add(in+"pos_embedding", normal(0, 0.5), t.Positions, 2, t.Width)
}

func (t GemmaTower) addTower(all inventory, in string) {
	all.matrix(in+"patch_embedder.input_proj", t.Width, 16*16*3)
	all.add(in+"patch_embedder.position_embedding_table", normal(0, 0.5), 2, t.Positions, t.Width)
	if t.Standardized {
		all.add(in+"std_bias", normal(0, 0.3*math.Sqrt(float64(t.Width))), t.Width)
		all.add(in+"std_scale", uniform(0.5, 1.5), t.Width)
	}
	for layer := range t.Depth {
		in, headSize := fmt.Sprintf("%sencoder.layers.%d.", in, layer), t.Width/t.Heads
		all.layerNorms(in, t.Width, t.Depth)
		all.norm(in+"self_attn.q_norm", headSize, headScale(headSize))
		all.norm(in+"self_attn.k_norm", headSize, headScale(headSize))
		for _, name := range []string{"q", "k", "v", "o"} {
			t.addLinear(all, in+"self_attn."+name+"_proj", t.Width, t.Width)
		}
		t.addLinear(all, in+"mlp.gate_proj", t.MLP, t.Width)
		t.addLinear(all, in+"mlp.up_proj", t.MLP, t.Width)
		t.addLinear(all, in+"mlp.down_proj", t.Width, t.MLP)
	}
}

// addLinear clips, if it does, where values of deviation 1 often lie.
func (t GemmaTower) addLinear(all inventory, module string, outputs, inputs int) {
	if all.matrix(module+".linear", outputs, inputs); t.Clipped {
		for _, side := range []string{".input", ".output"} {
			all.add(module+side+"_min", uniform(-2, -1))
			all.add(module+side+"_max", uniform(1, 2))
		}
	}
}
