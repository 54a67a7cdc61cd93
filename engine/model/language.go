package model

import (
	"fmt"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/device"
)

// language is the decoder. Each block leaves its output in update, and the next norm adds that to
// the residual, so that the sum and the norm are one operation.
type language struct {
	embeddings device.Matrix
	layers     []*layer
	norm       device.Vector
	readOut    device.Vector

	tokens, reads stream
	readsMixed    device.Buffer
	// tracks stand in for tokens in a batch that pauses between layers. All that it needs in order to
	// go on is its residual and its update, so each has its own of those.
	tracks [device.Tracks]stream
}

// stream holds the activations that every layer uses, for one kind of row.
type stream struct {
	residual, normed, update, gated device.Buffer
}

// forward takes the rows through the layers [from, to).
func (l *language) forward(ops device.Ops, rows *stream, from, to int) {
	pending := rows.update
	if from == 0 {
		ops.Embed(rows.residual, l.embeddings)
		pending = nil
	}
	for _, layer := range l.layers[from:to] {
		ops.AddNorm(rows.normed, rows.residual, pending, layer.mixerNorm)
		mixed := layer.mixer.forward(ops, rows.normed)
		if layer.last {
			// No later step looks across tokens, so only the rows that are read go on.
			ops.KeepReads(l.reads.residual, rows.residual)
			ops.KeepReads(l.readsMixed, mixed)
			rows, mixed = &l.reads, l.readsMixed
		}
		ops.Linear(rows.update, mixed, layer.mixerOutput, device.Identity)
		layer.mlp.forward(ops, rows)
		pending = rows.update
	}
	if to == len(l.layers) {
		ops.AddNorm(rows.normed, rows.residual, pending, l.norm)
		ops.ReadOut(rows.normed, l.readOut)
	}
}

type layer struct {
	mixerNorm   device.Vector
	mixer       mixer
	mixerOutput device.Matrix
	mlp         mlp
	last        bool
}

// mixer carries information between tokens. It stops short of its output projection.
type mixer interface {
	forward(ops device.Ops, in device.Buffer) (mixed device.Buffer)
}

type gatedAttention struct {
	projection       device.Matrix
	weights          device.AttentionLayer
	projected, mixed device.Buffer
}

func (a *gatedAttention) forward(ops device.Ops, in device.Buffer) device.Buffer {
	ops.Linear(a.projected, in, a.projection, device.Identity)
	ops.Attention(a.mixed, a.projected, a.weights)
	return a.mixed
}

type gatedDeltaNet struct {
	projection       device.Matrix
	weights          device.DeltaLayer
	projected, mixed device.Buffer
}

func (d *gatedDeltaNet) forward(ops device.Ops, in device.Buffer) device.Buffer {
	ops.Linear(d.projected, in, d.projection, device.Identity)
	ops.DeltaRule(d.mixed, d.projected, d.weights)
	return d.mixed
}

type mlp struct {
	norm         device.Vector
	gateUp, down device.Matrix
}

func (m *mlp) forward(ops device.Ops, rows *stream) {
	ops.AddNorm(rows.normed, rows.residual, rows.update, m.norm)
	ops.GatedLinear(rows.gated, rows.normed, m.gateUp)
	ops.Linear(rows.update, rows.gated, m.down, device.Identity)
}

func newLanguage(s scope, config checkpoint.Config) *language {
	l := &language{}
	s.matrix(&l.embeddings, device.ForLookup, "embed_tokens")
	s.vector(&l.norm, "norm.weight")
	l.tokens.load(s, device.TokenRows, config)
	l.reads.load(s, device.ReadRows, config)
	if s.options.Capacity.BothWays {
		for track := range device.Track(device.Tracks) {
			l.tracks[track].loadTrack(s, track, config)
		}
	}

	seen := map[checkpoint.LayerKind]int{}
	for i, kind := range config.Layers {
		s, layer := s.within(fmt.Sprintf("layers.%d.", i)), &layer{last: i == len(config.Layers)-1}
		s.vector(&layer.mixerNorm, "input_layernorm.weight")
		output := "linear_attn.out_proj"
		if kind == checkpoint.AttentionLayer {
			layer.mixer, output = newGatedAttention(s.within("self_attn."), seen[kind], layer.last), "self_attn.o_proj"
		} else {
			layer.mixer = newGatedDeltaNet(s.within("linear_attn."), seen[kind])
		}
		s.matrix(&layer.mixerOutput, device.ForLinear, output)
		if layer.last {
			s.buffer(&l.readsMixed, "mixed", device.ReadRows, s.inputs(output))
		}
		layer.mlp.load(s)
		l.layers = append(l.layers, layer)
		seen[kind]++
	}
	return l
}

func (r *stream) load(s scope, rows device.Rows, config checkpoint.Config) {
	s.buffer(&r.residual, "residual", rows, config.Hidden)
	s.buffer(&r.normed, "normed", rows, config.Hidden)
	s.buffer(&r.update, "update", rows, config.Hidden)
	s.buffer(&r.gated, "gated", rows, config.MLP)
}

func (r *stream) loadTrack(s scope, track device.Track, config checkpoint.Config) {
	s.trackBuffer(&r.residual, "residual", track, device.TokenRows, config.Hidden)
	s.buffer(&r.normed, "normed", device.TokenRows, config.Hidden)
	s.trackBuffer(&r.update, "update", track, device.TokenRows, config.Hidden)
	s.buffer(&r.gated, "gated", device.TokenRows, config.MLP)
}

func newGatedAttention(s scope, index int, last bool) *gatedAttention {
	a := &gatedAttention{weights: device.AttentionLayer{Index: index, ReadsOnly: last}}
	parts := []string{"q_proj", "k_proj", "v_proj"}
	s.matrix(&a.projection, device.ForLinear, parts...)
	s.vector(&a.weights.QueryNorm, "q_norm.weight")
	s.vector(&a.weights.KeyNorm, "k_norm.weight")
	s.buffer(&a.projected, "projected", device.TokenRows, s.outputs(parts))
	s.buffer(&a.mixed, "mixed", device.TokenRows, s.inputs("o_proj"))
	return a
}

func newGatedDeltaNet(s scope, index int) *gatedDeltaNet {
	d := &gatedDeltaNet{weights: device.DeltaLayer{Index: index}}
	parts := []string{"in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b"}
	s.matrix(&d.projection, device.ForLinear, parts...)
	s.vector(&d.weights.Convolution, "conv1d.weight")
	s.vector(&d.weights.ALog, "A_log")
	s.vector(&d.weights.DtBias, "dt_bias")
	s.vector(&d.weights.Norm, "norm.weight")
	s.buffer(&d.projected, "projected", device.TokenRows, s.outputs(parts))
	s.buffer(&d.mixed, "mixed", device.TokenRows, s.inputs("out_proj"))
	return d
}

func (m *mlp) load(s scope) {
	s.vector(&m.norm, "post_attention_layernorm.weight")
	s.matrix(&m.gateUp, device.ForGatedLinear, "mlp.gate_proj", "mlp.up_proj")
	s.matrix(&m.down, device.ForLinear, "mlp.down_proj")
}
