package cpu

import (
	"math"

	"github.com/s1q/s1q/engine/cpu/internal/kernel"
	"github.com/s1q/s1q/engine/device"
)

// This file has what the language model's attention and the tower's have in common.

// keyBlock is one head's keys, [size][block], and then its values, [block][size]: the right-hand
// sides of attention's two products. Unused places hold zeros.
type keyBlock []float32

func (b keyBlock) headSize() int {
	return len(b) / (2 * block)
}

func (b keyBlock) keys() kernel.Rows {
	return kernel.Rows{Values: b[:len(b)/2], Stride: block}
}

func (b keyBlock) values() kernel.Rows {
	return kernel.Rows{Values: b[len(b)/2:], Stride: b.headSize()}
}

func (b keyBlock) set(place int, key, value []float32) {
	for i, x := range key {
		b[i*block+place] = x
	}
	copy(b.values().Row(place, len(key)), value)
}

// attention is one head's work for up to a block of queries, which are already scaled. out may be
// the same rows.
type attention struct {
	out, queries kernel.Rows
	rows         int
	blocks       int
	block        func(i int) keyBlock
	visible      func(row int) int // how many places, from the first, a row sees
	hidden       func(row int) int // unless it is nil, how many of those have left its window
	gap          device.TokenRange // the places that a short block among them leaves empty
}

// scoreStride staggers the rows of scores, which would otherwise compete for the same cache sets.
func scoreStride(keys int) int {
	return roundUp(keys, block) + kernel.Lanes
}

// attend gives a hidden key a weight of exactly zero, so a row does not depend on what follows it.
func (p *pass) attend(t *thread, a attention) {
	keys, size := a.blocks*block, a.block(0).headSize()
	scores := kernel.Rows{Values: t.scores, Stride: scoreStride(keys)}
	for i := range a.blocks {
		p.kernels.Multiply(kernel.Product{
			Out: scores.From(0, i*block), Left: a.queries, Right: a.block(i).keys(),
			Rows: a.rows, Columns: block, Depth: size,
		})
	}
	var sums [block]float32
	for row := range a.rows {
		weights := scores.Row(row, keys)
		fill(weights[a.visible(row):], float32(math.Inf(-1)))
		fill(weights[a.gap.From:a.gap.To], float32(math.Inf(-1)))
		if a.hidden != nil {
			fill(weights[:a.hidden(row)], float32(math.Inf(-1)))
		}
		sums[row] = p.kernels.Exponentiate(weights)
	}
	for i := range a.blocks {
		p.kernels.Multiply(kernel.Product{
			Out: a.out, Left: scores.From(0, i*block), Right: a.block(i).values(),
			Rows: a.rows, Columns: size, Depth: block, Accumulate: i > 0,
		})
	}
	for row := range a.rows {
		scale(a.out.Row(row, size), 1/sums[row])
	}
}

// rotation turns a head's dimension j with dimension j+len(rotation).
type rotation []struct{ sin, cos float32 }

func (r rotation) set(pair int, angle float32) {
	sin, cos := math.Sincos(float64(angle))
	r[pair].sin, r[pair].cos = float32(sin), float32(cos)
}

func (r rotation) apply(head []float32) {
	for j, turn := range r {
		a, b := head[j], head[j+len(r)]
		head[j], head[j+len(r)] = a*turn.cos-b*turn.sin, b*turn.cos+a*turn.sin
	}
}
