package architecture

import (
	"fmt"
	"math"

	"github.com/s1q/s1q/engine/device"
)

const (
	gemma4TowerPrefix      = "vision_tower."
	gemma4EmbedderPrefix   = "vision_embedder."
	gemma4ProjectionPrefix = "embed_vision."
)

// gemma4Tower is that of the 31B, E4B and E2B. Its layers are the language model's, over patches that
// see their whole picture. A token is the mean of a 3×3 square of them.
func gemma4Tower(root scope, c Config) *Tower {
	v, s := *c.Vision, scope{root.source, gemma4TowerPrefix}

	embedding := unbiased(s, "patch_embedder.input_proj", v.Width, device.PatchBytes)
	positions := device.PositionTable{
		Kind: device.AxisFirst, Values: s.vector("patch_embedder.position_embedding_table", 2, v.Positions, v.Width), Side: v.Positions,
	}
	pixels := s.buffer("pixels", device.PatchRows, device.PatchBytes)
	steps := []towerStep{func(ops device.Ops, x, _ device.Buffer) {
		ops.CutPatches(pixels, device.Centred)
		ops.Linear(x, pixels, embedding, device.Identity)
		ops.AddPositions(x, positions)
	}}

	var updateNorm device.Vector // for what the step before has left to add
	for i := range v.Depth {
		var layer towerStep
		layer, updateNorm = gemma4TowerLayer(s.within(fmt.Sprint("encoder.layers.", i)), v, updateNorm)
		steps = append(steps, layer)
	}

	pooling := device.Pooling{Scale: float32(math.Sqrt(float64(v.Width)))}
	if v.Standardized {
		pooling.Bias, pooling.Factors = s.vector("std_bias", v.Width), s.vector("std_scale", v.Width)
	}
	project := gemma4Projection(root, c, pooling)
	return newTower(s, v.Width, append(steps, func(ops device.Ops, x, update device.Buffer) {
		ops.SandwichNorm(nil, x, device.Branch{Rows: update, Norm: updateNorm}, nil)
		project(ops, x)
	}))
}

// gemma4TowerLayer leaves its MLP's update for the next step, and returns the norm that goes with that.
func gemma4TowerLayer(s scope, v VisionConfig, pendingNorm device.Vector) (towerStep, device.Vector) {
	norm := func(name string) device.Vector { return plainNorm(s, name+"_layernorm", v.Width) }
	attentionNorm, postAttentionNorm, mlpNorm := norm("input"), norm("post_attention"), norm("pre_feedforward")
	attention, mlp := s.within("self_attn"), s.within("mlp")
	queryNorm, keyNorm := plainNorm(attention, "q_norm", v.HeadSize()), plainNorm(attention, "k_norm", v.HeadSize())

	product := plainProduct
	if v.Clipped {
		product = clippedProduct
	}
	qkv, output := product(attention, v.Width, v.Width, "q_proj", "k_proj", "v_proj"), product(attention, v.Width, v.Width, "o_proj")
	gate, up, down := product(mlp, v.MLP, v.Width, "gate_proj"), product(mlp, v.MLP, v.Width, "up_proj"), product(mlp, v.Width, v.MLP, "down_proj")

	normed, projected := s.buffer("normed", device.PatchRows, v.Width), s.buffer("projected", device.PatchRows, 3*v.Width)
	gates, ups := s.buffer("gates", device.PatchRows, v.MLP), s.buffer("ups", device.PatchRows, v.MLP)
	attended := normed // which is not needed meanwhile
	return func(ops device.Ops, x, update device.Buffer) {
		pending := device.Branch{Rows: update, Norm: pendingNorm}
		if pendingNorm == nil { // in the first layer
			pending = device.Branch{}
		}
		ops.SandwichNorm(normed, x, pending, attentionNorm)
		qkv(ops, projected, normed)
		ops.AxialAttention(attended, projected, queryNorm, keyNorm)
		output(ops, update, attended)

		ops.SandwichNorm(normed, x, device.Branch{Rows: update, Norm: postAttentionNorm}, mlpNorm)
		gate(ops, gates, normed)
		up(ops, ups, normed)
		ops.Gate(gates, ups, 0)
		down(ops, update, gates)
	}, norm("post_feedforward")
}

// towerProduct multiplies by some modules that share an input, and puts their outputs side by side.
type towerProduct func(ops device.Ops, out, in device.Buffer)

func plainProduct(s scope, outputs, inputs int, names ...string) towerProduct {
	var modules []Module
	for _, name := range names {
		modules = append(modules, Module{Name: name + ".linear", Shape: []int{outputs, inputs}})
	}
	weights := s.matrix(device.ForLinear, modules...)
	return func(ops device.Ops, out, in device.Buffer) { ops.Linear(out, in, weights, device.Identity) }
}

// clippedProduct holds each module's input and output within that module's own bounds, so it cannot fuse them.
func clippedProduct(s scope, outputs, inputs int, names ...string) towerProduct {
	type module struct {
		weights       device.Matrix
		input, output device.Bounds
	}
	var modules []module
	for _, name := range names {
		s := s.within(name)
		bounds := func(of string) device.Bounds {
			return device.Bounds{Least: s.scalar(of + "_min"), Most: s.scalar(of + "_max")}
		}
		modules = append(modules, module{unbiased(s, "linear", outputs, inputs), bounds("input"), bounds("output")})
	}
	clipped, sums := s.buffer("clipped", device.PatchRows, inputs), s.buffer("sums", device.PatchRows, outputs)
	return func(ops device.Ops, out, in device.Buffer) {
		for i, m := range modules {
			ops.Clamp(clipped, in, m.input, 0)
			ops.Linear(sums, clipped, m.weights, device.Identity)
			ops.Clamp(out, sums, m.output, i)
		}
	}
}

// gemma4Embedder stands in for a tower in the 12B. It embeds each token's 48×48 pixels alone.
func gemma4Embedder(root scope, c Config) *Tower {
	const epsilon, values = 1e-5, Gemma4Merge * Gemma4Merge * device.PatchBytes
	v, s := *c.Vision, scope{root.source, gemma4EmbedderPrefix}
	// The model takes pixels from 0 to 1. Their levels have the same norm with this ε, and bf16 holds those exactly.
	pixelNorm := layerNorm(s, "patch_ln1", values, epsilon*255*255)
	dense, denseNorm := biased(s, "patch_dense", v.Width, values), layerNorm(s, "patch_ln2", v.Width, epsilon)
	positions := device.PositionTable{Kind: device.AxisSecond, Values: s.vector("pos_embedding", v.Positions, 2, v.Width), Side: v.Positions}
	positionNorm := layerNorm(s, "pos_norm", v.Width, epsilon)
	project := gemma4Projection(root, c, device.Pooling{Scale: 1})

	pixels, x := s.buffer("pixels", device.MergedRows, values), s.buffer("residual", device.MergedRows, v.Width)
	return &Tower{steps: []towerStep{func(ops device.Ops, _, _ device.Buffer) {
		ops.CutPatches(pixels, device.Levels)
		ops.AddLayerNorm(pixels, pixels, nil, pixelNorm)
		ops.Linear(x, pixels, dense, device.Identity)
		ops.AddLayerNorm(x, x, nil, denseNorm)
		ops.AddPositions(x, positions)
		ops.AddLayerNorm(x, x, nil, positionNorm)
		project(ops, x)
	}}}
}

// gemma4Projection makes the language model's embeddings of either one's result.
func gemma4Projection(root scope, c Config, pooling device.Pooling) func(ops device.Ops, x device.Buffer) {
	s := scope{root.source, gemma4ProjectionPrefix}
	weights := unbiased(s, "embedding_projection", c.Hidden, c.Vision.Width)
	pooled, features := s.buffer("pooled", device.MergedRows, c.Vision.Width), s.buffer("features", device.MergedRows, c.Hidden)
	return func(ops device.Ops, x device.Buffer) {
		ops.PoolNorm(pooled, x, pooling)
		ops.Linear(features, pooled, weights, device.Identity)
		ops.StoreFeatures(features)
	}
}
