package architecture

import (
	"fmt"
	"math"

	"github.com/s1q/s1q/engine/device"
)

// Gemma 4 is dense here, in four sizes. Most layers attend within a sliding window, and the rest to the
// whole prompt with larger heads. Each block has a norm on both sides:
//
//	x ← x + norm(attention(norm(x)))
//	x ← x + norm(down·(gelu(gate·norm(x)) ⊙ up·norm(x)))
//	x ← x + norm(projection·(gelu(gate·x) ⊙ this layer's input))     in E2B and E4B
//	x ← x · the layer's scalar
//
// The last layers of E2B and E4B have no keys or values, and use those of the last layer of their kind that has.
var (
	gemma4        = architecture{read: gemma4Form.read, decoder: newGemma4, nested: true, readVision: readGemma4Vision, tower: gemma4Tower}
	gemma4Unified = architecture{read: gemma4UnifiedForm.read, decoder: newGemma4, nested: true, readVision: readGemma4UnifiedVision, tower: gemma4Embedder}
)

type gemmaDecoder struct {
	tables
	scale  float32 // of the embeddings
	inputs *layerInputs
	layers []*gemmaLayer
	norm   device.Vector
	// lastKeys is the last layer that has keys. No later one looks across tokens but through those, so
	// only the rows that are read go on from its attention.
	lastKeys int
	pauses   bool

	tokens, reads gemmaStream
	tracks        [device.Tracks]gemmaStream
}

type gemmaStream struct {
	residual, normed, update device.Buffer
	inputs, inputGates       device.Buffer
}

type gemmaLayer struct {
	attentionNorm, postAttentionNorm device.Vector
	attention                        gemmaAttention
	mlpNorm, postMLPNorm             device.Vector
	mlp                              mlp
	gated                            device.Buffer
	input                            *inputBlock
	scalar                           device.Vector
}

type gemmaAttention struct {
	mixer
	// These are read rows, from lastKeys on.
	readQueries, readsMixed device.Buffer
}

// layerInputs gives every layer an embedding of its own: (norm(projection·x / √hidden) + table[token]·√width) / √2.
type layerInputs struct {
	projection device.Matrix
	device.LayerInputs
}

type inputBlock struct {
	gate, projection device.Matrix
	norm             device.Vector
}

func (d *gemmaDecoder) Forward(ops device.Ops, steps device.Steps, readOut device.Vector) {
	rows := &d.tracks[steps.Track]
	if steps.To == 0 || !d.pauses {
		rows, steps.To = &d.tokens, len(d.layers)
	}
	var pending device.Branch
	if steps.From == 0 {
		d.embed(ops, rows)
	} else {
		pending = d.layers[steps.From-1].lastBranch(rows)
	}
	for i := steps.From; i < steps.To; i++ {
		layer := d.layers[i]
		ops.SandwichNorm(rows.normed, rows.residual, pending, layer.attentionNorm)
		mixed := layer.attention.forward(ops, rows.normed)
		if i == d.lastKeys {
			rows = rows.keepReads(ops, &d.reads)
		}
		ops.Linear(rows.update, mixed, layer.attention.output, device.Identity)

		ops.SandwichNorm(rows.normed, rows.residual, device.Branch{Rows: rows.update, Norm: layer.postAttentionNorm}, layer.mlpNorm)
		ops.GatedLinear(layer.gated, rows.normed, layer.mlp.gateUp, device.GELUTanh)
		ops.Linear(rows.update, layer.gated, layer.mlp.down, device.Identity)

		if layer.input != nil {
			ops.SandwichNorm(nil, rows.residual, device.Branch{Rows: rows.update, Norm: layer.postMLPNorm}, nil)
			ops.Linear(rows.inputGates, rows.residual, layer.input.gate, device.Identity)
			ops.Gate(rows.inputGates, rows.inputs, i)
			ops.Linear(rows.update, rows.inputGates, layer.input.projection, device.Identity)
		}
		pending = layer.lastBranch(rows)
	}
	if steps.To == len(d.layers) {
		ops.SandwichNorm(rows.normed, rows.residual, pending, d.norm)
		ops.ReadOut(rows.normed, readOut)
	}
}

func (d *gemmaDecoder) Head() (device.Matrix, device.Buffer) { return d.head, d.reads.normed }

func (d *gemmaDecoder) embed(ops device.Ops, rows *gemmaStream) {
	ops.Embed(rows.residual, d.embeddings, d.scale)
	if d.inputs != nil {
		ops.Linear(rows.inputs, rows.residual, d.inputs.projection, device.Identity)
		ops.EmbedLayerInputs(rows.inputs, d.inputs.LayerInputs)
	}
}

// forward returns the rows that go on: the tokens, or from lastKeys on those that are read.
func (a *gemmaAttention) forward(ops device.Ops, normed device.Buffer) device.Buffer {
	if a.readQueries == nil {
		ops.Linear(a.projected, normed, a.projection, device.Identity)
	} else {
		ops.Linear(a.readQueries, normed, a.projection, device.Identity)
		ops.SpreadReads(a.projected, a.readQueries)
	}
	if a.mix(ops, a.mixed, a.projected); a.readsMixed == nil {
		return a.mixed
	}
	ops.KeepReads(a.readsMixed, a.mixed)
	return a.readsMixed
}

// lastBranch is what the layer leaves for the next norm to add.
func (l *gemmaLayer) lastBranch(rows *gemmaStream) device.Branch {
	if l.input != nil {
		return device.Branch{Rows: rows.update, Norm: l.input.norm, Scalar: l.scalar}
	}
	return device.Branch{Rows: rows.update, Norm: l.postMLPNorm, Scalar: l.scalar}
}

func (s *gemmaStream) keepReads(ops device.Ops, reads *gemmaStream) *gemmaStream {
	if ops.KeepReads(reads.residual, s.residual); s.inputs != nil {
		ops.KeepReads(reads.inputs, s.inputs)
	}
	return reads
}

func newGemma4(s scope, c Config, tracks bool) Decoder {
	d := &gemmaDecoder{
		tables: newTables(s, c), scale: root(c.Hidden), norm: plainNorm(s, "norm", c.Hidden),
		lastKeys: c.layersWithKeys() - 1, pauses: c.steps() > 1,
		tokens: newGemmaStream(s, device.TokenRows, c), reads: newGemmaStream(s, device.ReadRows, c),
	}
	if width := c.LayerInput * len(c.Layers); width > 0 {
		d.inputs = &layerInputs{
			projection: s.matrix(device.ForLinear, Module{Name: "per_layer_model_projection", Shape: []int{width, c.Hidden}}),
			LayerInputs: device.LayerInputs{
				Table: s.matrix(device.ForLookup, Module{Name: "embed_tokens_per_layer", Shape: []int{c.Vocabulary, width}}),
				Norm:  plainNorm(s, "per_layer_projection_norm", c.LayerInput), Width: c.LayerInput,
			},
		}
	}
	seen := map[LayerKind]int{}
	for i, kind := range c.Layers {
		if i <= d.lastKeys {
			seen[kind]++
		}
		d.layers = append(d.layers, newGemmaLayer(s.within(fmt.Sprint("layers.", i)), c, i, seen[kind]-1))
	}
	for track := device.Track(0); tracks && d.pauses && track < device.Tracks; track++ {
		d.tracks[track] = d.tokens
		d.tracks[track].residual, d.tracks[track].update = s.pausedRows(track, c)
	}
	return d
}

func newGemmaStream(s scope, rows device.Rows, c Config) gemmaStream {
	stream := gemmaStream{residual: s.buffer("residual", rows, c.Hidden), normed: s.buffer("normed", rows, c.Hidden), update: s.buffer("update", rows, c.Hidden)}
	if c.LayerInput > 0 {
		stream.inputs, stream.inputGates = s.buffer("inputs", rows, len(c.Layers)*c.LayerInput), s.buffer("input gates", rows, c.LayerInput)
	}
	return stream
}

// newGemmaLayer makes layer i. keys counts the layers of its kind before the one whose keys it uses.
func newGemmaLayer(s scope, c Config, i, keys int) *gemmaLayer {
	norm := func(name string) device.Vector { return plainNorm(s, name, c.Hidden) }
	attention, rows := newGemmaAttention(s.within("self_attn"), c, i, keys), device.TokenRows
	if i >= c.layersWithKeys()-1 {
		rows = device.ReadRows
	}
	if i >= c.layersWithKeys() && c.DoubleMLP {
		c.MLP *= 2
	}
	l := &gemmaLayer{
		attentionNorm: norm("input_layernorm"), attention: attention, postAttentionNorm: norm("post_attention_layernorm"),
		mlpNorm: norm("pre_feedforward_layernorm"), mlp: gatedMLP(s.within("mlp"), c, false), postMLPNorm: norm("post_feedforward_layernorm"),
		gated: s.buffer("gated", rows, c.MLP), scalar: s.vector("layer_scalar", 1),
	}
	if c.LayerInput > 0 {
		l.input = &inputBlock{
			gate:       s.matrix(device.ForLinear, Module{Name: "per_layer_input_gate", Shape: []int{c.LayerInput, c.Hidden}}),
			projection: s.matrix(device.ForLinear, Module{Name: "per_layer_projection", Shape: []int{c.Hidden, c.LayerInput}}),
			norm:       norm("post_per_layer_input_norm"),
		}
	}
	return l
}

// newGemmaAttention norms queries, keys and values alike, and leaves the scores unscaled.
func newGemmaAttention(s scope, c Config, i, keys int) (a gemmaAttention) {
	layer := device.AttentionLayer{
		Index: keys, Sliding: c.Layers[i] == SlidingLayer, Scale: 1, NormsValues: true, ReadsOnly: i >= c.layersWithKeys()-1,
	}
	kvHeads, size := c.KVHeads, c.HeadSize
	if layer.Sliding {
		kvHeads, size = c.Sliding.KVHeads, c.Sliding.HeadSize
	}
	width := c.QueryHeads * size
	projections := []Module{linear("q_proj", width, c.Hidden, false), linear("k_proj", kvHeads*size, c.Hidden, false), linear("v_proj", kvHeads*size, c.Hidden, false)}
	switch {
	case i >= c.layersWithKeys():
		layer.Projects, projections, a.readQueries = device.QueriesOnly, projections[:1], s.buffer("projected", device.ReadRows, width)
	case c.KeysAreValues && !layer.Sliding:
		layer.Projects, projections = device.KeysAsValues, projections[:2]
	}
	if layer.QueryNorm = plainNorm(s, "q_norm", size); layer.Projects != device.QueriesOnly {
		layer.KeyNorm = plainNorm(s, "k_norm", size)
	}
	if a.mixer = newMixer(s, linear("o_proj", c.Hidden, width, false), projections...); layer.ReadsOnly {
		a.readsMixed = s.buffer("mixed", device.ReadRows, width)
	}
	a.mix = func(ops device.Ops, mixed, projected device.Buffer) { ops.Attention(mixed, projected, layer) }
	return a
}

func root(n int) float32 { return float32(math.Sqrt(float64(n))) }
