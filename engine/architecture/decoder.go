package architecture

import (
	"fmt"

	"github.com/s1q/s1q/engine/device"
)

// preNormDecoder has a norm before each block. A block leaves its output in update, and the next norm adds that to
// the residual, so that the sum and the norm are one operation.
type preNormDecoder struct {
	tables
	layers []*layer
	norm   device.Vector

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

// layer is x += mixer(norm(x)), and then x += mlp(norm(x)).
type layer struct {
	mixerNorm device.Vector
	mixer     mixer
	mlpNorm   device.Vector
	mlp       mlp
}

// mixer carries information between tokens.
type mixer struct {
	projection, output device.Matrix
	// mix goes from the projection to the input of output, which is so many values wide.
	mix              func(ops device.Ops, mixed, projected device.Buffer)
	width            int
	projected, mixed device.Buffer
}

func (d *preNormDecoder) Forward(ops device.Ops, steps device.Steps, readOut device.Vector) {
	rows := &d.tracks[steps.Track]
	if steps.To == 0 {
		rows, steps.To = &d.tokens, len(d.layers)
	}
	pending := rows.update
	if steps.From == 0 {
		ops.Embed(rows.residual, d.embeddings, 1)
		pending = nil
	}
	for _, layer := range d.layers[steps.From:steps.To] {
		mixer, mixed := &layer.mixer, layer.mixer.mixed
		ops.AddNorm(rows.normed, rows.residual, pending, layer.mixerNorm)
		ops.Linear(mixer.projected, rows.normed, mixer.projection, device.Identity)
		mixer.mix(ops, mixed, mixer.projected)
		if layer == d.layers[len(d.layers)-1] {
			// No later step looks across tokens, so only the rows that are read go on.
			ops.KeepReads(d.reads.residual, rows.residual)
			ops.KeepReads(d.readsMixed, mixed)
			rows, mixed = &d.reads, d.readsMixed
		}
		ops.Linear(rows.update, mixed, mixer.output, device.Identity)

		ops.AddNorm(rows.normed, rows.residual, rows.update, layer.mlpNorm)
		ops.GatedLinear(rows.gated, rows.normed, layer.mlp.gateUp, device.SiLU)
		ops.Linear(rows.update, rows.gated, layer.mlp.down, device.Identity)
		pending = rows.update
	}
	if steps.To == len(d.layers) {
		ops.AddNorm(rows.normed, rows.residual, pending, d.norm)
		ops.ReadOut(rows.normed, readOut)
	}
}

func (d *preNormDecoder) Head() (device.Matrix, device.Buffer) {
	return d.head, d.reads.normed
}

// place is where a layer stands.
type place struct {
	kind  LayerKind
	index int // among the layers of its kind
	last  bool
}

func newDecoder(s scope, c Config, tracks bool, norm normKind, newLayer func(s scope, at place) *layer) Decoder {
	d := &preNormDecoder{
		tables: newTables(s, c), norm: norm(s, "norm", c.Hidden),
		tokens: newStream(s, device.TokenRows, c), reads: newStream(s, device.ReadRows, c),
	}
	seen := map[LayerKind]int{}
	for i, kind := range c.Layers {
		d.layers = append(d.layers, newLayer(s.within(fmt.Sprint("layers.", i)), place{kind, seen[kind], i == len(c.Layers)-1}))
		seen[kind]++
	}
	d.readsMixed = s.buffer("mixed", device.ReadRows, d.layers[len(d.layers)-1].mixer.width)
	if tracks {
		d.addTracks(s, c)
	}
	return d
}

func newStream(s scope, rows device.Rows, c Config) stream {
	return stream{
		residual: s.buffer("residual", rows, c.Hidden), normed: s.buffer("normed", rows, c.Hidden),
		update: s.buffer("update", rows, c.Hidden), gated: s.buffer("gated", rows, c.MLP),
	}
}

func (d *preNormDecoder) addTracks(s scope, c Config) {
	for track := range device.Track(device.Tracks) {
		d.tracks[track] = d.tokens
		d.tracks[track].residual, d.tracks[track].update = s.pausedRows(track, c)
	}
}

func (s scope) pausedRows(track device.Track, c Config) (residual, update device.Buffer) {
	return s.trackBuffer("residual", track, device.TokenRows, c.Hidden), s.trackBuffer("update", track, device.TokenRows, c.Hidden)
}

// newMixer fuses the modules that project a mixer's input. The caller sets mix.
func newMixer(s scope, output Module, projections ...Module) mixer {
	projected, width := 0, output.Shape[1]
	for _, module := range projections {
		projected += module.Shape[0]
	}
	return mixer{
		projection: s.matrix(device.ForLinear, projections...), output: s.matrix(device.ForLinear, output), width: width,
		projected: s.buffer("projected", device.TokenRows, projected), mixed: s.buffer("mixed", device.TokenRows, width),
	}
}
