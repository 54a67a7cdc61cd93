package cpu

import (
	"github.com/s1q/s1q/engine/cpu/internal/kernel"
	"github.com/s1q/s1q/engine/device"
)

const visionRopeBase = 10000

// paddedVisionHead is a head's size in the attention's scratch, where zeros fill it to whole vectors.
func paddedVisionHead(layout device.Layout) int {
	return roundUp(layout.VisionHeadSize, kernel.Lanes)
}

// headStep readies one head of one patch for attention, in place. It is given the turns by the patch's row,
// and then those by its column.
type headStep func(query, key, value []float32, turn rotation)

func (p *pass) VisionAttention(out, projected device.Buffer) {
	p.attendWithinImages(out, projected, visionRopeBase, func(query, key, _ []float32, turn rotation) {
		turn.apply(query)
		turn.apply(key)
		scale(query, inverseRoot(float32(len(query))))
	})
}

func (p *pass) AxialAttention(out, projected device.Buffer, queryNorm, keyNorm device.Vector) {
	p.attendWithinImages(out, projected, device.AxialBase, func(query, key, value []float32, turn rotation) {
		rmsNorm(query, query, queryNorm.([]float32), p.layout.Epsilon)
		rmsNorm(key, key, keyNorm.([]float32), p.layout.Epsilon)
		scale(value, inverseRMS(value, p.layout.Epsilon))
		byRow, byColumn := turn[:len(turn)/2], turn[len(turn)/2:]
		for _, head := range [][]float32{query, key} {
			byColumn.apply(head)
			byRow.apply(head[len(head)/2:])
		}
	})
}

func (p *pass) attendWithinImages(out, projected device.Buffer, base float64, ready headStep) {
	heads, size, padded := p.layout.VisionHeads, p.layout.VisionHeadSize, paddedVisionHead(p.layout)
	queries := kernel.Rows{Values: p.scratch.queries, Stride: heads * padded}
	frequencies := device.RotaryFrequencies(base, size/4)
	p.each(len(p.spans), func(_ *thread, i int) { p.readyPatches(i, queries, projected.(*buffer), frequencies, ready) })

	// Tasks go head by head, so that one head's keys stay in the cache.
	p.each(heads*len(p.spans), func(t *thread, i int) {
		head, index := i/len(p.spans), i%len(p.spans)
		s := p.spans[index]
		patches, firstSpan := p.images[s.owner].Patches(), index-s.offset/block
		own := queries.From(s.row, head*padded) // the result replaces them, padding and all
		p.attend(t, attention{
			out: own, queries: own, rows: s.count,
			blocks:  ceilDiv(patches, block),
			block:   func(i int) keyBlock { return p.visionKeys(head, firstSpan+i) },
			visible: func(int) int { return patches },
		})
		for row := range s.count {
			copy(out.(*buffer).row(s.row + row)[head*size:], own.Row(row, size))
		}
	})
}

func (p *pass) visionKeys(head, span int) keyBlock {
	size := 2 * block * paddedVisionHead(p.layout)
	return p.scratch.visionKeys[(head*len(p.spans)+span)*size:][:size]
}

// readyPatches stores one span's queries, keys and values.
func (p *pass) readyPatches(index int, queries kernel.Rows, in *buffer, frequencies []float32, ready headStep) {
	s, heads, size, padded := p.spans[index], p.layout.VisionHeads, p.layout.VisionHeadSize, paddedVisionHead(p.layout)
	for head := range heads {
		clear(p.visionKeys(head, index))
	}
	turn, key, value := make(rotation, size/2), make([]float32, size), make([]float32, size)
	for i := range s.count {
		y, x := p.patchAt(&p.images[s.owner], s.offset+i)
		for j, frequency := range frequencies {
			turn.set(j, float32(y)*frequency)
			turn.set(len(frequencies)+j, float32(x)*frequency)
		}
		row := kernel.Rows{Values: in.row(s.row + i), Stride: size}
		for head := range heads {
			query := queries.From(s.row+i, head*padded).Row(0, padded)
			clear(query[copy(query, row.Row(head, size)):])
			copy(key, row.Row(heads+head, size))
			copy(value, row.Row(2*heads+head, size))
			ready(query[:size], key, value, turn)
			p.visionKeys(head, index).set(i, key, value)
		}
	}
}
