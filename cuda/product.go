//go:build cgo && linux

package cuda

// #include "abi.h"
import "C"

import (
	"slices"

	"github.com/s1q/s1q/engine/device"
)

// project is out = epilogue(weights·in + bias + updates). The updates of separate adapters are
// computed around the large product, which knows nothing of them unless it is our gated kernel.
func (p *pass) project(out, in *buffer, m *matrix, epilogue C.int32_t) {
	weights, merged := m.merged[p.merged]
	if !merged {
		weights = m.base
	}
	product := C.S1qProduct{
		out: out.rows, in: in.rows, weights: weights, bias: m.bias, rows: p.rowCount(in), outputs: C.int32_t(m.outputs),
		epilogue: epilogue, ungated: p.scratch.ungated,
	}
	// An update comes before the GELU. cuBLASLt's GELU has other bits than ours, so ours is taken
	// even while no adapter has an update, lest the first that does should change the others' answers.
	lateGELU := p.options.Separate && (epilogue == C.S1Q_GELU_TANH || epilogue == C.S1Q_GELU_ERF)
	if lateGELU {
		product.epilogue = C.S1Q_IDENTITY
	}
	if p.surveyor != nil {
		// The tower is surveyed under every merged adapter, and runs under one.
		if p.merged == nil || slices.Contains(m.adapters, p.merged) {
			p.surveyor(in.kind, m, product)
		}
		return
	}
	algorithm, err := p.algorithms.choose(shapeOf(in.kind, product), int(product.rows))
	p.fail(err)
	product.algorithm = algorithm.toC()
	if !m.updated && !lateGELU {
		launch(p.Device, &entry.product, &product)
		return
	}

	updates := p.updatesTo(m, in.kind)
	launch(p.Device, &entry.shrink, &C.S1qShrink{updates: updates, in: in.rows})
	if algorithm.GatedTileRows > 0 {
		product.updates = updates
		launch(p.Device, &entry.product, &product)
		return
	}
	if epilogue == C.S1Q_SWIGLU {
		product.out, product.epilogue = rowsAt(p.scratch.ungated, m.outputs, m.outputs), C.S1Q_IDENTITY
	}
	launch(p.Device, &entry.product, &product)
	launch(p.Device, &entry.expand, &C.S1qExpand{updates: updates, out: out.rows, product: product.out, epilogue: epilogue})
}

func (p *pass) updatesTo(m *matrix, kind device.Rows) C.S1qUpdates {
	updates := m.updates
	updates.segments, updates.bands = p.segments[kind].onCard, C.int32_t(p.padded.Rows(kind)/bandRows)
	updates.slots, updates.slot_values, updates.shrunk = p.slots.pool, C.int64_t(p.slots.bytes/bf16Bytes), p.slots.shrunk
	return updates
}
