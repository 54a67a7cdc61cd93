//go:build cgo && linux

package cuda

// #include "abi.h"
import "C"

import (
	"math"

	"github.com/s1q/s1q/engine/device"
)

// pass turns a model's operations into kernel launches, for one padded size.
type pass struct {
	*Device
	merged device.Adapter // nil when adapters are separate
	padded device.Capacity
	text   C.S1qBatch
	images C.S1qImageBatch
	// surveyor, when set, is told of each product in place of running it.
	surveyor surveyor
	// quantized is the buffer that the FP8 scratch holds for the next product.
	quantized *buffer
	// rotated says that the tower's rotary table has been made.
	rotated bool
}

func (d *Device) languagePass(merged device.Adapter, size textSize) *pass {
	padded := device.Capacity{Tokens: size.tokens, Reads: paddedCapacity(d.capacity).Reads}
	return &pass{Device: d, merged: merged, padded: padded, text: d.text.sized(size)}
}

func (d *Device) towerPass(merged device.Adapter, patches int) *pass {
	padded := device.Capacity{Patches: patches, Merge: d.capacity.Merge}
	return &pass{Device: d, merged: merged, padded: padded, images: d.images.sized(patches, d.capacity.Images)}
}

// run issues the model's operations, after the rotary tables that the language model's layers share.
func (p *pass) run(model func(device.Ops)) {
	if p.rotated = false; p.padded.Patches == 0 {
		launch(p.Device, &entry.rotations, new(p.text))
		if p.layout.Window.Layers > 0 {
			launch(p.Device, &entry.rotations, new(p.window.batch(p.text)))
		}
	}
	model(p)
}

func rowsOf(b device.Buffer) C.S1qRows {
	if b == nil {
		return C.S1qRows{}
	}
	return b.(*buffer).rows
}

func (p *pass) rowCount(b device.Buffer) C.int32_t { return C.int32_t(p.padded.Rows(b.(*buffer).kind)) }

func vectorOf(v device.Vector) address {
	at, _ := v.(address)
	return at
}

// rounded is a scale as a model in bf16 holds it.
func rounded(scale float32) C.float { return C.float(device.FromBF16(device.ToBF16(scale))) }

func (p *pass) Embed(out device.Buffer, table device.Matrix, scale float32) {
	launch(p.Device, &entry.embed, &C.S1qEmbed{
		batch: p.text, out: rowsOf(out), table: table.(*matrix).base, features: p.pools.features, scale: rounded(scale),
	})
}

func (p *pass) EmbedLayerInputs(rows device.Buffer, inputs device.LayerInputs) {
	launch(p.Device, &entry.embed_layer_inputs, &C.S1qEmbedLayerInputs{
		batch: p.text, rows: rowsOf(rows), table: inputs.Table.(*matrix).base, norm: vectorOf(inputs.Norm), width: C.int32_t(inputs.Width),
		projection_scale: C.float(1 / math.Sqrt(float64(p.layout.Hidden))), table_scale: rounded(float32(math.Sqrt(float64(inputs.Width)))),
		epsilon: C.float(p.layout.Epsilon),
	})
}

func (p *pass) Gate(gates, inputs device.Buffer, piece int) {
	width := int(rowsOf(gates).width)
	launch(p.Device, &entry.gate, &C.S1qGate{
		gates: rowsOf(gates), inputs: window(rowsOf(inputs), 0, piece*width, width), rows: p.rowCount(gates),
	})
}

func (p *pass) AddNorm(out, residual, update device.Buffer, weight device.Vector) {
	launch(p.Device, &entry.add_norm, &C.S1qAddNorm{
		out: rowsOf(out), residual: rowsOf(residual), update: rowsOf(update), rows: p.rowCount(residual),
		weight: weight.(address), epsilon: C.float(p.layout.Epsilon), fp8_out: p.fp8Rows(out.(*buffer)),
	})
}

func (p *pass) SandwichNorm(out, residual device.Buffer, branch device.Branch, weight device.Vector) {
	args := &C.S1qAddNorm{
		out: rowsOf(out), residual: rowsOf(residual), update: rowsOf(branch.Rows), rows: p.rowCount(residual),
		weight: vectorOf(weight), update_weight: vectorOf(branch.Norm), scalar: vectorOf(branch.Scalar), epsilon: C.float(p.layout.Epsilon),
	}
	if out != nil && p.padded.Patches == 0 { // the tower has no FP8
		args.fp8_out = p.fp8Rows(out.(*buffer))
	}
	launch(p.Device, &entry.sandwich_norm, args)
}

var gatedEpilogues = map[device.Activation]C.int32_t{device.SiLU: C.S1Q_SWIGLU, device.GELUTanh: C.S1Q_GEGLU}

var epilogues = map[device.Activation]C.int32_t{
	device.Identity: C.S1Q_IDENTITY, device.GELUTanh: C.S1Q_GELU_TANH, device.GELUErf: C.S1Q_GELU_ERF,
}

func (p *pass) Linear(out, in device.Buffer, weights device.Matrix, activation device.Activation) {
	p.project(out.(*buffer), in.(*buffer), weights.(*matrix), epilogues[activation])
}

func (p *pass) GatedLinear(out, in device.Buffer, weights device.Matrix, activation device.Activation) {
	p.project(out.(*buffer), in.(*buffer), weights.(*matrix), gatedEpilogues[activation])
}

func (p *pass) DeltaRule(out, projected device.Buffer, layer device.DeltaLayer) {
	args := &C.S1qDeltaRule{
		batch: p.text, out: rowsOf(out), projected: rowsOf(projected),
		convolution: layer.Convolution.(address), a_log: layer.ALog.(address), dt_bias: layer.DtBias.(address), norm: layer.Norm.(address),
		key_scratch: p.scratch.deltaKeys, value_scratch: p.scratch.deltaValues,
		states: p.stateAddress(0, layer.Index), state_bytes: C.int64_t(p.Footprint(p.layout).State),
		key_heads: C.int32_t(p.layout.KeyHeads), value_heads: C.int32_t(p.layout.ValueHeads), epsilon: C.float(p.layout.Epsilon),
	}
	launch(p.Device, &entry.delta_solve, args)
	launch(p.Device, &entry.delta_scan, args)
}

var projections = map[device.Projection]C.int32_t{
	device.KeysAndValues: C.S1Q_KEYS_AND_VALUES, device.KeysAsValues: C.S1Q_KEYS_AS_VALUES, device.QueriesOnly: C.S1Q_QUERIES_ONLY,
}

func (p *pass) Attention(out, projected device.Buffer, layer device.AttentionLayer) {
	heads := p.layout.HeadsOf(layer)
	args := &C.S1qAttention{
		batch: p.text, out: rowsOf(out), projected: rowsOf(projected), projects: projections[layer.Projects],
		query_norm: vectorOf(layer.QueryNorm), key_norm: vectorOf(layer.KeyNorm), norms_values: flag(layer.NormsValues),
		queries: p.scratch.queries, scale: C.float(layer.Scale), gated: flag(layer.Gated),
		keys:        C.S1qKeys{pages: p.pageAddress(0, layer.Index), page_bytes: C.int64_t(p.Footprint(p.layout).Page)},
		query_heads: C.int32_t(p.layout.QueryHeads), kv_heads: C.int32_t(heads.KVHeads), head_size: C.int32_t(heads.HeadSize),
		reads_only: flag(layer.ReadsOnly), epsilon: C.float(p.layout.Epsilon),
	}
	switch {
	case layer.Sliding:
		args.batch, args.keys, args.reach = p.window.batch(p.text), p.windowKeys(layer.Index), p.window.reachOnCard
	case p.capacity.BothWays:
		args.keys = C.S1qKeys{pages: p.scratch.wholeKeys, page_bytes: C.int64_t(layerPageBytes(p.layout.Heads))}
	}
	launch(p.Device, &entry.attention_prepare, args)
	if layer.Sliding && layer.Projects != device.QueriesOnly {
		launch(p.Device, &entry.save_windows, &C.S1qSaveWindows{keys: args.keys, count: p.window.countOnCard, copies: p.window.copiesOnCard})
	}
	launch(p.Device, &entry.attention, args)
}

func (p *pass) KeepReads(out, in device.Buffer) {
	launch(p.Device, &entry.keep_reads, &C.S1qKeepReads{batch: p.text, out: rowsOf(out), in: rowsOf(in), rows: p.rowCount(out)})
}

func (p *pass) SpreadReads(out, in device.Buffer) {
	launch(p.Device, &entry.spread_reads, &C.S1qKeepReads{batch: p.text, out: rowsOf(out), in: rowsOf(in), rows: p.rowCount(in)})
}

func (p *pass) ReadOut(in device.Buffer, matrix device.Vector) {
	launch(p.Device, &entry.read_out, &C.S1qReadOut{
		batch: p.text, in: rowsOf(in), matrix: matrix.(address), own_matrices: p.Device.text.ownReadOutsOnCard,
		out: p.Device.text.outputs.address(), outputs: C.int32_t(p.layout.Outputs),
	})
}
