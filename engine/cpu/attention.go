package cpu

import (
	"github.com/s1q/s1q/engine/cpu/internal/kernel"
	"github.com/s1q/s1q/engine/device"
)

func (p *pass) Attention(out, projected device.Buffer, layer device.AttentionLayer) {
	shape, in := p.layout.HeadsOf(layer), projected.(*buffer)
	heads, size := p.layout.QueryHeads, shape.HeadSize
	queries := kernel.Rows{Values: p.scratch.queries, Stride: heads * size}
	turns := p.rotations(layer)
	// asked is the part of a span whose output is needed.
	asked := func(s span) span {
		if layer.ReadsOnly {
			return s.around(p.sequences[s.owner].Reads)
		}
		return s
	}
	p.each(len(p.spans)*shape.KVHeads, func(_ *thread, i int) {
		s, kvHead := p.spans[i/shape.KVHeads], i%shape.KVHeads
		if p.writeQueries(asked(s), kvHead, queries, in, layer, turns); layer.Projects != device.QueriesOnly {
			p.writeKeys(s, kvHead, in, layer, turns)
		}
	})
	if layer.Sliding && layer.Projects != device.QueriesOnly {
		p.saveWindows(layer.Index)
	}

	p.each(len(p.spans)*heads, func(t *thread, i int) {
		// Late spans see the most keys, so they start first.
		s, head := asked(p.spans[len(p.spans)-1-i/heads]), i%heads
		if s.count == 0 {
			return
		}
		mixed := out.(*buffer).From(s.row, head*size)
		work := p.keysFor(s, layer, head/(heads/shape.KVHeads))
		work.out, work.queries = mixed, queries.From(s.row, head*size)
		p.attend(t, work)
		if !layer.Gated {
			return
		}
		gates := in.From(s.row, (2*head+1)*size)
		for row := range s.count {
			values := mixed.Row(row, size)
			p.kernels.Gate(values, values, gates.Row(row, size))
		}
	})
}

// keysFor says which keys a span's rows see.
func (p *pass) keysFor(s span, layer device.AttentionLayer, kvHead int) attention {
	sequence := &p.sequences[s.owner]
	grid, skipped := sequence.Grid, 0
	a := attention{rows: s.count, visible: func(row int) int {
		return grid.Place(p.capacity.Visible(sequence, sequence.Start+s.offset+row)-1) + 1
	}}
	if layer.Sliding {
		reach := p.window.reach[s.owner][s.offset:]
		skipped = reach[0].From / block * block
		a.hidden, a.visible = func(row int) int { return reach[row].From - skipped }, func(row int) int { return reach[row].To - skipped }
	}
	a.blocks = ceilDiv(a.visible(s.count-1), block)
	a.block = func(i int) keyBlock { return p.keysOf(s.owner, skipped/block+i, layer, kvHead) }
	within := func(place int) int { return min(max(place-skipped, 0), a.blocks*block) }
	a.gap = device.TokenRange{From: within(grid.Restart), To: within(grid.Place(grid.Restart))}
	return a
}

// keysOf is where one block of a sequence's prompt has its keys and values.
func (p *pass) keysOf(sequence, number int, layer device.AttentionLayer, head int) keyBlock {
	switch {
	case layer.Sliding:
		return headAt(p.windowBlock(p.window.blocks[sequence][number], layer.Index), p.layout.Window.Heads, head)
	case p.capacity.BothWays:
		return headAt(p.scratch.wholeKeys, p.layout.Heads, (p.firstSpans[sequence]+number)*p.layout.KVHeads+head)
	}
	return p.page(p.sequences[sequence].Pages[number], layer.Index, head)
}

// rotations has each token row's, which all the layers of a kind share.
func (p *pass) rotations(layer device.AttentionLayer) []rotation {
	if turns, known := p.turns[layer.Sliding]; known {
		return turns
	}
	turns, frequencies := make([]rotation, p.rows[device.TokenRows]), p.layout.HeadsOf(layer).Frequencies
	p.eachSpan(func(s span) {
		for i, position := range p.sequences[s.owner].Positions[s.offset:][:s.count] {
			turn := make(rotation, len(frequencies))
			for j, frequency := range frequencies {
				turn.set(j, float32(position[j%len(position)])*frequency)
			}
			turns[s.row+i] = turn
		}
	})
	p.turns[layer.Sliding] = turns
	return turns
}

// queryStep counts the heads of a projected row from one query to the next.
func queryStep(layer device.AttentionLayer) int {
	if layer.Gated {
		return 2
	}
	return 1
}

func (p *pass) normAndTurn(out, head []float32, norm device.Vector, turn rotation) {
	if norm == nil {
		copy(out, head)
	} else {
		rmsNorm(out, head, norm.([]float32), p.layout.Epsilon)
	}
	turn.apply(out)
}

// writeQueries prepares a span's queries for one key head.
func (p *pass) writeQueries(s span, kvHead int, queries kernel.Rows, in *buffer, layer device.AttentionLayer, turns []rotation) {
	shape := p.layout.HeadsOf(layer)
	size, sharers := shape.HeadSize, p.layout.QueryHeads/shape.KVHeads
	for row := s.row; row < s.row+s.count; row++ {
		for head := kvHead * sharers; head < (kvHead+1)*sharers; head++ {
			query := queries.From(row, head*size).Row(0, size)
			p.normAndTurn(query, in.row(row)[queryStep(layer)*head*size:][:size], layer.QueryNorm, turns[row])
			scale(query, layer.Scale)
		}
	}
}

// writeKeys prepares a span's keys and values for one head, and stores them.
func (p *pass) writeKeys(s span, kvHead int, in *buffer, layer device.AttentionLayer, turns []rotation) {
	shape, sequence := p.layout.HeadsOf(layer), &p.sequences[s.owner]
	page := p.keysOf(s.owner, sequence.Grid.Block(sequence.Start+s.offset), layer, kvHead)
	if s.count < block {
		clear(page)
	}
	size, keyHead := shape.HeadSize, queryStep(layer)*p.layout.QueryHeads+kvHead
	key, valueHead := make([]float32, size), keyHead+shape.KVHeads
	if layer.Projects == device.KeysAsValues {
		valueHead = keyHead
	}
	for i, turn := range turns[s.row:][:s.count] {
		heads := kernel.Rows{Values: in.row(s.row + i), Stride: size}
		p.normAndTurn(key, heads.Row(keyHead, size), layer.KeyNorm, turn)
		if page.set(i, key, heads.Row(valueHead, size)); layer.NormsValues {
			value := page.values().Row(i, size)
			scale(value, inverseRMS(value, p.layout.Epsilon))
		}
	}
}
