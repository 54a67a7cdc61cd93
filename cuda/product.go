//go:build cgo && linux

package cuda

// #include "abi.h"
import "C"

import (
	"slices"

	"github.com/s1q/s1q/engine/device"
)

func isGated(epilogue C.int32_t) bool { return epilogue >= C.S1Q_SWIGLU }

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
	if m.fp8Outputs == 0 || m.bias == 0 {
		p.multiply(product, in, m)
		return
	}
	// A product in FP8 takes no bias, so a kernel of its own adds that.
	product.bias, product.epilogue = 0, C.S1Q_IDENTITY
	if isGated(epilogue) {
		product.out = rowsAt(p.scratch.ungated, m.outputs, m.outputs)
	}
	p.multiply(product, in, m)
	launch(p.Device, &entry.add_bias, &C.S1qAddBias{
		out: out.rows, sums: product.out, bias: m.bias, rows: product.rows, epilogue: epilogue,
	})
}

func (p *pass) multiply(product C.S1qProduct, in *buffer, m *matrix) {
	epilogue := product.epilogue
	// An update comes before the GELU. cuBLASLt's GELU has other bits than ours, so ours is taken
	// even while no adapter has an update, lest the first that does should change the others' answers.
	lateGELU := p.options.Separate && (epilogue == C.S1Q_GELU_TANH || epilogue == C.S1Q_GELU_ERF)
	if lateGELU {
		product.epilogue = C.S1Q_IDENTITY
	}
	products := []C.S1qProduct{product}
	if m.fp8Outputs > 0 {
		products = p.splitByPrecision(product, in, m)
	}
	if p.surveyor != nil {
		// The tower is surveyed under every merged adapter, and runs under one.
		if p.merged == nil || slices.Contains(m.adapters, p.merged) {
			for _, product := range products {
				p.surveyor(in.kind, m, product)
			}
		}
		return
	}
	for i, product := range products {
		algorithm, err := p.algorithms.choose(shapeOf(in.kind, product), int(product.rows))
		p.fail(err)
		products[i].algorithm = algorithm.toC()
	}
	if m.updated || lateGELU {
		p.launchUpdated(products, p.updatesTo(m, in.kind), product.out, epilogue)
	} else {
		p.launchProducts(products)
	}
}

func (p *pass) launchProducts(products []C.S1qProduct) {
	for i := range products {
		launch(p.Device, &entry.product, &products[i])
	}
}

func (p *pass) launchUpdated(products []C.S1qProduct, updates C.S1qUpdates, out C.S1qRows, epilogue C.int32_t) {
	first, sums := &products[0], out
	launch(p.Device, &entry.shrink, &C.S1qShrink{updates: updates, in: first.in})
	if isGated(epilogue) {
		if first.algorithm.tiling.rows > 0 {
			first.updates = updates
			p.launchProducts(products)
			return
		}
		sums = rowsAt(p.scratch.ungated, int(first.outputs), int(first.outputs))
		first.out, first.epilogue = sums, C.S1Q_IDENTITY
	}
	p.launchProducts(products)
	launch(p.Device, &entry.expand, &C.S1qExpand{updates: updates, out: out, product: sums, epilogue: epilogue})
}

func (p *pass) updatesTo(m *matrix, kind device.Rows) C.S1qUpdates {
	updates := m.updates
	updates.segments, updates.bands = p.segments[kind].onCard, C.int32_t(p.padded.Rows(kind)/bandRows)
	updates.slots, updates.slot_values, updates.shrunk = p.slots.pool, C.int64_t(p.slots.bytes/bf16Bytes), p.slots.shrunk
	return updates
}
