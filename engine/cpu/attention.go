package cpu

import (
	"github.com/s1q/s1q/engine/cpu/internal/kernel"
	"github.com/s1q/s1q/engine/device"
)

const attentionHead = device.AttentionHeadSize

func (p *pass) Attention(out, projected device.Buffer, layer device.AttentionLayer) {
	heads, in := p.layout.QueryHeads, projected.(*buffer)
	queries := kernel.Rows{Values: p.scratch.queries, Stride: heads * attentionHead}
	frequencies := rotaryFrequencies(p.layout.RopeBase, device.RotarySize/2)
	p.eachSpan(func(s span) { p.writePage(s, queries, in, layer, frequencies) })

	p.each(len(p.spans)*heads, func(t *thread, i int) {
		// Late spans see the most keys, so they start first.
		s, head := p.spans[len(p.spans)-1-i/heads], i%heads
		sequence := &p.sequences[s.owner]
		if layer.ReadsOnly {
			if s = s.around(sequence.Reads); s.count == 0 {
				return
			}
		}
		first, kvHead := sequence.Start+s.offset, head/(heads/p.layout.KVHeads)
		visible := func(row int) int { return first + row + 1 }
		if p.capacity.BothWays {
			visible = func(int) int { return len(sequence.Tokens) }
		}
		mixed := out.(*buffer).From(s.row, head*attentionHead)
		p.attend(t, attention{
			out: mixed, queries: queries.From(s.row, head*attentionHead), rows: s.count,
			blocks:  ceilDiv(visible(s.count-1), block),
			block:   func(i int) keyBlock { return p.keysOf(s.owner, i, layer.Index, kvHead) },
			visible: visible,
		})
		gates := in.From(s.row, (2*head+1)*attentionHead)
		for row := range s.count {
			values := mixed.Row(row, attentionHead)
			p.kernels.Gate(values, values, gates.Row(row, attentionHead))
		}
	})
}

// keysOf is where one block of a sequence's prompt has its keys and values.
func (p *pass) keysOf(sequence, number, layer, head int) keyBlock {
	if p.capacity.BothWays {
		return p.scratch.wholeKeys[((p.firstSpans[sequence]+number)*p.layout.KVHeads+head)*pageHeadFloats:][:pageHeadFloats]
	}
	return p.page(p.sequences[sequence].Pages[number], layer, head)
}

// writePage normalises and rotates a span's queries and keys, and stores its keys and values.
func (p *pass) writePage(s span, queries kernel.Rows, in *buffer, layer device.AttentionLayer, frequencies []float32) {
	sequence, layout := &p.sequences[s.owner], p.layout
	number := (sequence.Start + s.offset) / block
	if s.count < block {
		for head := range layout.KVHeads {
			clear(p.keysOf(s.owner, number, layer.Index, head))
		}
	}
	turn := make(rotation, len(frequencies))
	var key [attentionHead]float32
	for i, position := range sequence.Positions[s.offset:][:s.count] {
		for j, frequency := range frequencies {
			turn.set(j, float32(position[j%len(position)])*frequency)
		}
		heads := kernel.Rows{Values: in.row(s.row + i), Stride: attentionHead}
		for head := range layout.QueryHeads {
			query := queries.From(s.row+i, head*attentionHead).Row(0, attentionHead)
			zeroCentredNorm(query, heads.Row(2*head, attentionHead), layer.QueryNorm.([]float32), layout.Epsilon)
			turn.apply(query)
			scale(query, inverseRoot(attentionHead))
		}
		keys, values := heads.From(2*layout.QueryHeads, 0), heads.From(2*layout.QueryHeads+layout.KVHeads, 0)
		for head := range layout.KVHeads {
			zeroCentredNorm(key[:], keys.Row(head, attentionHead), layer.KeyNorm.([]float32), layout.Epsilon)
			turn.apply(key[:])
			p.keysOf(s.owner, number, layer.Index, head).set(i, key[:], values.Row(head, attentionHead))
		}
	}
}
