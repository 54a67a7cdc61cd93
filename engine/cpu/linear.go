package cpu

import (
	"fmt"
	"math"

	"github.com/s1q/s1q/engine/cpu/internal/kernel"
	"github.com/s1q/s1q/engine/device"
)

// tileRows is the most rows that share one reading of a panel from memory.
const tileRows = 384

// operand is one part of a matrix, with its input and what each row's adapter has shrunk that to.
type operand struct {
	part
	in, shrunk kernel.Rows
	segments   []segment
}

// tile is one task: a panel of outputs for a run of rows.
type tile struct {
	panel, firstRow, rows int
}

func (p *pass) Linear(out, in device.Buffer, weights device.Matrix, activation device.Activation) {
	m, outputs := weights.(*matrix), out.(*buffer)
	type place struct {
		operand       *operand
		panel, column int
	}
	var places []place
	column := 0
	for _, operand := range p.operands(outputs, in.(*buffer), m) {
		for panel := range operand.weight.count() {
			places = append(places, place{&operand, panel, column + panel*panelWidth})
		}
		column += operand.weight.outputs
	}
	p.eachTile(p.rows[outputs.kind], len(places), func(t *thread, tile tile) {
		place, sums := places[tile.panel], t.tiles[0]
		tile.panel = place.panel
		width := p.project(t, sums, place.operand, tile)
		p.activate(sums.Values[:tile.rows*panelWidth], t.tiles[1].Values, activation)
		for row := range tile.rows {
			copy(outputs.row(tile.firstRow + row)[place.column:], sums.Row(row, width))
		}
	})
}

func (p *pass) GatedLinear(out, in device.Buffer, weights device.Matrix, activation device.Activation) {
	outputs := out.(*buffer)
	operands := p.operands(outputs, in.(*buffer), weights.(*matrix))
	p.eachTile(p.rows[outputs.kind], operands[0].weight.count(), func(t *thread, tile tile) {
		gates, ups := t.tiles[0], t.tiles[1]
		width := p.project(t, gates, &operands[0], tile)
		p.activate(gates.Values[:tile.rows*panelWidth], ups.Values, activation)
		p.project(t, ups, &operands[1], tile)
		for row := range tile.rows {
			gated, up := outputs.row(tile.firstRow + row)[tile.panel*panelWidth:][:width], ups.Row(row, width)
			for i, gate := range gates.Row(row, width) {
				gated[i] = gate * up[i]
			}
		}
	})
}

// operands applies the first half of each part's update, which all its panels then share.
func (p *pass) operands(out, in *buffer, m *matrix) []operand {
	if in.Stride != m.inputs || out.Stride != m.outputs || in.kind != out.kind {
		panic(fmt.Sprintf("a matrix from %d to %d does not fit buffers of %d and %d", m.inputs, m.outputs, in.Stride, out.Stride))
	}
	operands := make([]operand, len(m.parts))
	rows, used := p.rows[in.kind], 0
	for i, part := range m.parts {
		operands[i] = operand{part: part, in: in.Rows, segments: p.segments[in.kind]}
		o := &operands[i]
		o.eachUpdate(tile{rows: rows}, func(update lowRank, _ tile) {
			if update.a.inputs != m.inputs || update.b.outputs != part.weight.outputs {
				panic("an adapter's update does not fit " + part.name)
			}
			o.shrunk.Stride = max(o.shrunk.Stride, update.a.paddedOutputs())
		})
		o.shrunk.Values = p.scratch.shrunk[used:][:rows*o.shrunk.Stride]
		used += len(o.shrunk.Values)
	}
	if used > 0 {
		p.each(ceilDiv(rows, block), func(t *thread, i int) {
			for _, o := range operands {
				o.eachUpdate(tile{0, i * block, block}, func(update lowRank, rows tile) {
					for rows.panel = range update.a.count() {
						p.multiply(t, o.shrunk.From(rows.firstRow, rows.panel*panelWidth), in.Rows, update.a, rows, false)
					}
				})
			}
		})
	}
	return operands
}

func (p *pass) eachTile(rows, panels int, task func(t *thread, tile tile)) {
	// A narrow matrix has too few panels for many threads, so its rows are cut more finely.
	const tasksForEach, leastRows = 3, 48
	cuts := max(ceilDiv(rows, tileRows), min(ceilDiv(tasksForEach*len(p.threads), panels), rows/leastRows), 1)
	size := max(roundUp(ceilDiv(rows, cuts), kernel.TileRows), 1)
	p.each(ceilDiv(rows, size)*panels, func(t *thread, i int) {
		first := i / panels * size
		task(t, tile{i % panels, first, min(size, rows-first)})
	})
}

// project computes one tile, with its update and its bias, and returns how many of its columns are outputs.
func (p *pass) project(t *thread, sums kernel.Rows, o *operand, whole tile) int {
	p.multiply(t, sums, o.in, o.weight, whole, false)
	o.eachUpdate(whole, func(update lowRank, rows tile) {
		p.multiply(t, sums.From(rows.firstRow-whole.firstRow, 0), o.shrunk, update.b, rows, true)
	})
	width := min(panelWidth, o.weight.outputs-whole.panel*panelWidth)
	if o.bias != nil {
		for row := range whole.rows {
			add(sums.Row(row, width), o.bias[whole.panel*panelWidth:])
		}
	}
	return width
}

func (p *pass) activate(values, scratch []float32, activation device.Activation) {
	switch activation {
	case device.Identity:
	case device.SiLU:
		p.silu(values)
	case device.GELUTanh:
		// ½(1 + tanh u) = σ(2u)
		const twiceRootTwoOverPi = 2 * math.Sqrt2 / math.SqrtPi
		for i, x := range values {
			scratch[i] = twiceRootTwoOverPi * (x + 0.044715*x*x*x)
		}
		p.kernels.Gate(values, values, scratch)
	case device.GELUErf:
		for i, x := range values {
			values[i] = 0.5 * x * float32(1+math.Erf(float64(x)/math.Sqrt2))
		}
	}
}

func (p *pass) silu(values []float32) {
	p.kernels.Gate(values, values, values)
}
