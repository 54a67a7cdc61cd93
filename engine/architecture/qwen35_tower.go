package architecture

import (
	"fmt"

	"github.com/s1q/s1q/engine/device"
)

// qwen35TowerEpsilon is fixed in the reference, whatever the language model's is.
const qwen35TowerEpsilon = 1e-6

// qwen35Tower is a plain vision transformer, whose merger makes one token of each 2×2 square of patches.
func qwen35Tower(s scope, c Config) *Tower {
	v := *c.Vision
	s.prefix = VisionPrefix
	steps := []towerStep{qwen35Patches(s, v)}
	for i := range v.Depth {
		steps = append(steps, qwen35Block(s.within(fmt.Sprint("blocks.", i)), v, i == 0))
	}
	return newTower(s, v.Width, append(steps, qwen35Merger(s.within("merger"), v, c.Hidden)))
}

func qwen35Patches(s scope, v VisionConfig) towerStep {
	projection := biased(s, "patch_embed.proj", v.Width, 3, 2, device.PatchSide, device.PatchSide)
	positions := device.PositionTable{Kind: device.Sampled, Values: s.vector("pos_embed.weight", v.Positions, v.Width), Side: v.positionSide()}
	pixels := s.buffer("pixels", device.PatchRows, 2*device.PatchBytes)
	return func(ops device.Ops, x, _ device.Buffer) {
		ops.CutPatches(pixels, device.TwoFrames)
		ops.Linear(x, pixels, projection, device.Identity)
		ops.AddPositions(x, positions)
	}
}

func qwen35Block(s scope, v VisionConfig, first bool) towerStep {
	attentionNorm, mlpNorm := layerNorm(s, "norm1", v.Width, qwen35TowerEpsilon), layerNorm(s, "norm2", v.Width, qwen35TowerEpsilon)
	qkv, output := biased(s, "attn.qkv", 3*v.Width, v.Width), biased(s, "attn.proj", v.Width, v.Width)
	up, down := biased(s, "mlp.linear_fc1", v.MLP, v.Width), biased(s, "mlp.linear_fc2", v.Width, v.MLP)
	normed, projected := s.buffer("normed", device.PatchRows, v.Width), s.buffer("projected", device.PatchRows, 3*v.Width)
	attended, hidden := normed, s.buffer("hidden", device.PatchRows, v.MLP) // normed is not needed meanwhile
	return func(ops device.Ops, x, update device.Buffer) {
		pending := update
		if first {
			pending = nil
		}
		ops.AddLayerNorm(normed, x, pending, attentionNorm)
		ops.Linear(projected, normed, qkv, device.Identity)
		ops.VisionAttention(attended, projected)
		ops.Linear(update, attended, output, device.Identity)

		ops.AddLayerNorm(normed, x, update, mlpNorm)
		ops.Linear(hidden, normed, up, device.GELUTanh)
		ops.Linear(update, hidden, down, device.Identity)
	}
}

func qwen35Merger(s scope, v VisionConfig, outputs int) towerStep {
	width := 2 * 2 * v.Width
	norm := layerNorm(s, "norm", v.Width, qwen35TowerEpsilon)
	up, down := biased(s, "linear_fc1", width, width), biased(s, "linear_fc2", outputs, width)
	merged, hidden := s.buffer("merged", device.MergedRows, width), s.buffer("hidden", device.MergedRows, width)
	features := s.buffer("features", device.MergedRows, outputs)
	return func(ops device.Ops, x, update device.Buffer) {
		ops.AddLayerNorm(merged, x, update, norm)
		ops.Linear(hidden, merged, up, device.GELUErf)
		ops.Linear(features, hidden, down, device.Identity)
		ops.StoreFeatures(features)
	}
}
