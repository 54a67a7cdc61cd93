package model

import (
	"fmt"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/device"
)

// tower turns pixels into image tokens. It may pause after any step: all that the next one needs
// is the residual, and the update that has yet to be added to it. Each track has its own of those.
type tower struct {
	steps   []towerStep
	tracks  [device.Tracks]towerTrack
	scratch towerScratch
}

type towerStep interface {
	forward(ops device.Ops, b *towerBuffers)
}

type towerBuffers struct {
	towerTrack
	towerScratch
}

type towerTrack struct {
	residual, update device.Buffer // patch rows
}

// towerScratch holds nothing from one step to the next.
type towerScratch struct {
	pixels, normed, projected, attended, hidden device.Buffer // patch rows
	merged, mergedHidden, features              device.Buffer // merged rows
}

type patchEmbedding struct {
	projection device.Matrix
	positions  device.Vector
	side       int
}

func (p *patchEmbedding) forward(ops device.Ops, b *towerBuffers) {
	ops.CutPatches(b.pixels)
	ops.Linear(b.residual, b.pixels, p.projection, device.Identity)
	ops.AddPositions(b.residual, p.positions, p.side)
}

type visionBlock struct {
	first                  bool
	attentionNorm, mlpNorm layerNorm
	qkv, output, up, down  device.Matrix
}

func (v *visionBlock) forward(ops device.Ops, b *towerBuffers) {
	pending := b.update
	if v.first {
		pending = nil
	}
	ops.AddLayerNorm(b.normed, b.residual, pending, v.attentionNorm.weight, v.attentionNorm.bias)
	ops.Linear(b.projected, b.normed, v.qkv, device.Identity)
	ops.VisionAttention(b.attended, b.projected)
	ops.Linear(b.update, b.attended, v.output, device.Identity)

	ops.AddLayerNorm(b.normed, b.residual, b.update, v.mlpNorm.weight, v.mlpNorm.bias)
	ops.Linear(b.hidden, b.normed, v.up, device.GELUTanh)
	ops.Linear(b.update, b.hidden, v.down, device.Identity)
}

type merger struct {
	norm     layerNorm
	up, down device.Matrix
}

func (m *merger) forward(ops device.Ops, b *towerBuffers) {
	ops.AddLayerNorm(b.merged, b.residual, b.update, m.norm.weight, m.norm.bias)
	ops.Linear(b.mergedHidden, b.merged, m.up, device.GELUErf)
	ops.Linear(b.features, b.mergedHidden, m.down, device.Identity)
	ops.StoreFeatures(b.features)
}

type layerNorm struct {
	weight, bias device.Vector
}

func newTower(s scope, config checkpoint.Config) *tower {
	embedding := &patchEmbedding{side: config.Vision.PositionSide()}
	s.matrix(&embedding.projection, device.ForLinear, "patch_embed.proj")
	s.vector(&embedding.positions, "pos_embed.weight")

	t := &tower{steps: []towerStep{embedding}}
	for i := range config.Vision.Depth {
		t.steps = append(t.steps, newVisionBlock(s.within(fmt.Sprintf("blocks.%d.", i)), i == 0))
	}
	t.steps = append(t.steps, newMerger(s.within("merger.")))
	for track := range device.Track(device.Tracks) {
		s.trackBuffer(&t.tracks[track].residual, "residual", track, device.PatchRows, config.Vision.Width)
		s.trackBuffer(&t.tracks[track].update, "update", track, device.PatchRows, config.Vision.Width)
	}
	t.scratch.load(s, config)
	return t
}

func newVisionBlock(s scope, first bool) *visionBlock {
	v := &visionBlock{first: first}
	v.attentionNorm.load(s.within("norm1."))
	s.matrix(&v.qkv, device.ForLinear, "attn.qkv")
	s.matrix(&v.output, device.ForLinear, "attn.proj")
	v.mlpNorm.load(s.within("norm2."))
	s.matrix(&v.up, device.ForLinear, "mlp.linear_fc1")
	s.matrix(&v.down, device.ForLinear, "mlp.linear_fc2")
	return v
}

func newMerger(s scope) *merger {
	m := &merger{}
	m.norm.load(s.within("norm."))
	s.matrix(&m.up, device.ForLinear, "linear_fc1")
	s.matrix(&m.down, device.ForLinear, "linear_fc2")
	return m
}

func (n *layerNorm) load(s scope) {
	s.vector(&n.weight, "weight")
	s.vector(&n.bias, "bias")
}

func (b *towerScratch) load(s scope, config checkpoint.Config) {
	width := config.Vision.Width
	s.buffer(&b.pixels, "pixels", device.PatchRows, device.PatchValues)
	s.buffer(&b.normed, "normed", device.PatchRows, width)
	s.buffer(&b.projected, "projected", device.PatchRows, 3*width)
	s.buffer(&b.attended, "normed", device.PatchRows, width) // the two are never needed at once
	s.buffer(&b.hidden, "hidden", device.PatchRows, config.Vision.MLP)
	s.buffer(&b.merged, "merged", device.MergedRows, device.MergedPatches*width)
	s.buffer(&b.mergedHidden, "hidden", device.MergedRows, device.MergedPatches*width)
	s.buffer(&b.features, "features", device.MergedRows, config.Hidden)
}
