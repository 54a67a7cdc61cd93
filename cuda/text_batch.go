//go:build cgo && linux

package cuda

// #include "abi.h"
import "C"

import (
	"bytes"
	"slices"

	"github.com/s1q/s1q/engine/device"
)

// textBatch describes the running language batch to the kernels.
type textBatch struct {
	mirror       mirror
	counts       []C.S1qCounts
	tokens       []C.S1qToken
	blocks       []C.S1qBlock
	deepestFirst []C.int32_t
	lineages     []C.S1qLineage
	readRows     []C.int32_t
	ownReadOuts  []address // for each read row
	pageTable    []device.Page

	onCard            C.S1qBatch
	ownReadOutsOnCard address
	sizes             []textSize // those with a graph
	longRows          []int
	outputs           pinned // the last kernel writes them straight to the host
}

func (d *Device) reserveTextBatch() {
	p, capacity := &d.text, d.capacity
	tokens, reads := capacity.Rows(device.TokenRows), capacity.Rows(device.ReadRows)
	blocks := wholeSize(capacity, tokens).blocks
	p.mirror = d.newMirror(func(m *mirror) {
		p.counts, p.onCard.counts = take[C.S1qCounts](m, 1)
		p.tokens, p.onCard.tokens = take[C.S1qToken](m, tokens)
		p.blocks, p.onCard.blocks = take[C.S1qBlock](m, blocks)
		p.deepestFirst, p.onCard.deepest_first = take[C.int32_t](m, blocks)
		p.lineages, p.onCard.lineages = take[C.S1qLineage](m, capacity.Sequences)
		p.readRows, p.onCard.read_rows = take[C.int32_t](m, reads)
		p.ownReadOuts, p.ownReadOutsOnCard = take[address](m, reads)
		d.takeSegments(m, capacity.Sequences, device.TokenRows, device.ReadRows)
		p.pageTable, p.onCard.page_table = take[device.Page](m, capacity.Sequences*capacity.PromptBlocks())
	})
	d.reserveRotations(&p.onCard, d.layout.Frequencies)
	p.sizes, p.longRows = textSizes(capacity), longRows(capacity)
	p.outputs = d.allocatePinned(reads * max(d.layout.Outputs, 1) * floatBytes)
}

func (d *Device) reserveRotations(batch *C.S1qBatch, frequencies []float32) {
	pairs := len(frequencies)
	batch.rotary_pairs = C.int32_t(pairs)
	batch.frequencies = d.uploadFloats(device.Tensor{DType: device.F32, Shape: []int{pairs}, Data: bytes.NewReader(view[byte](frequencies))})
	batch.rotations = d.allocate(d.capacity.Rows(device.TokenRows) * pairs * 2 * floatBytes)
}

func blockCount(tokens int) int { return roundUp(tokens, device.BlockTokens) / device.BlockTokens }

// sized is the batch as the kernels of one padded size see it.
func (p *textBatch) sized(size textSize) C.S1qBatch {
	batch := p.onCard
	batch.rows, batch.max_sequences = C.int32_t(size.tokens), C.int32_t(size.sequences)
	batch.max_blocks = C.int32_t(size.blocks)
	return batch
}

// sizeOf pads a batch that is within the capacity.
func (p *textBatch) sizeOf(batch *device.Batch) textSize {
	total, blocks := 0, 0
	for i := range batch.Sequences {
		s := &batch.Sequences[i]
		total, blocks = total+len(s.Tokens), blocks+s.Grid.Blocks(s.End())-s.Grid.Block(s.Start)
	}
	for _, size := range p.sizes {
		if size.tokens >= total && size.sequences >= len(batch.Sequences) && size.blocks >= blocks {
			return size
		}
	}
	long, _ := slices.BinarySearch(p.longRows, total)
	return textSize{p.longRows[long], len(batch.Sequences), blocks}
}

// sendText uploads a batch's description and returns its padded size.
func (d *Device) sendText(batch *device.Batch) (textSize, error) {
	if err := d.capacity.Check(batch); err != nil {
		return textSize{}, err
	}
	p, size := &d.text, d.text.sizeOf(batch)
	p.counts[0] = C.S1qCounts{}
	tokens, reads := d.segments[device.TokenRows].reset(), d.segments[device.ReadRows].reset()
	row, pages, places := 0, 0, make([]sequencePlace, len(batch.Sequences))
	for i := range batch.Sequences {
		sequence := &batch.Sequences[i]
		slots, err := d.residents.SlotsOf(sequence.Adapter)
		if err != nil {
			return textSize{}, err
		}
		tokens.add(len(sequence.Tokens), sequence.Adapter, slots)
		reads.add(len(sequence.Reads), sequence.Adapter, slots)
		p.addReads(sequence, row, d.readOutOf(sequence.Adapter, slots))
		p.addTokens(sequence, row)
		places[i] = sequencePlace{row, pages}
		row += len(sequence.Tokens)
		pages += p.addPages(sequence, pages, d.capacity.BothWays)
	}
	for ; row < size.tokens; row++ {
		p.tokens[row] = C.S1qToken{feature_row: C.S1Q_NONE}
	}
	tokens.pad(row)
	reads.pad(paddedCapacity(d.capacity).Reads)
	p.addLineages(batch, places, d.capacity)
	p.orderByWork()
	d.send(p.mirror, (len(p.pageTable)-pages)*sizeOf[device.Page]())
	d.sendWindow(batch, places)
	return size, nil
}

func (p *textBatch) addTokens(sequence *device.Sequence, row int) {
	tokens := p.tokens[row:]
	for i, id := range sequence.Tokens {
		at := sequence.Positions[i]
		tokens[i] = C.S1qToken{id: C.int32_t(id), feature_row: C.S1Q_NONE, position: [3]C.int32_t{C.int32_t(at[0]), C.int32_t(at[1]), C.int32_t(at[2])}}
	}
	for _, run := range sequence.Images {
		for i := range run.Count {
			tokens[run.Offset+i].feature_row = C.int32_t(int(run.First) + i)
		}
	}
}

// addPages counts the pages that it lists. Both ways, each block of the batch has a page of scratch.
func (p *textBatch) addPages(sequence *device.Sequence, first int, bothWays bool) int {
	table := p.pageTable[first:][:sequence.Grid.Blocks(sequence.End())]
	if !bothWays {
		return copy(table, sequence.Pages[:len(table)])
	}
	for i := range table {
		table[i] = device.Page(first + i)
	}
	return len(table)
}

func (p *textBatch) addReads(sequence *device.Sequence, row int, ownReadOut address) {
	counts := &p.counts[0]
	for _, offset := range sequence.Reads {
		p.readRows[counts.reads], p.ownReadOuts[counts.reads] = C.int32_t(row+offset), ownReadOut
		counts.reads++
	}
}

func (p *textBatch) results(outputs int) [][]float32 {
	rows := make([][]float32, p.counts[0].reads)
	for i := range rows {
		rows[i] = slices.Clone(view[float32](p.outputs)[i*outputs:][:outputs])
	}
	return rows
}
