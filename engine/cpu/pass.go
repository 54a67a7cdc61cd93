package cpu

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/s1q/s1q/engine/device"
)

// pass implements device.Ops for one batch. After a failure, operations do nothing.
type pass struct {
	*Device
	rows     [device.MergedRows + 1]int // of each kind
	segments [device.MergedRows + 1][]segment
	spans    []span
	err      error

	sequences   []device.Sequence
	firstRows   []int // of each sequence
	firstSpans  []int
	generations [][]int
	readRows    []int               // the token row behind each read row
	turns       map[bool][]rotation // for the sliding layers, and for the others
	window      windowBatch
	outputs     [][]float32

	images []device.Image
}

// span is up to one block of consecutive rows from one sequence or image.
type span struct {
	owner  int // the sequence or image
	offset int // within the owner's rows
	row    int // within the batch's
	count  int
}

// around is the least part of the span that holds those of these rising offsets which lie in it.
func (s span) around(offsets []int) span {
	first, _ := slices.BinarySearch(offsets, s.offset)
	end, _ := slices.BinarySearch(offsets, s.offset+s.count)
	if first == end {
		return span{}
	}
	return span{s.owner, offsets[first], s.row + offsets[first] - s.offset, offsets[end-1] + 1 - offsets[first]}
}

func newLanguagePass(d *Device, batch *device.Batch) *pass {
	p := &pass{Device: d, sequences: batch.Sequences, turns: map[bool][]rotation{}}
	for i, sequence := range batch.Sequences {
		p.firstRows, p.firstSpans = append(p.firstRows, p.rows[device.TokenRows]), append(p.firstSpans, len(p.spans))
		for _, tokens := range sequence.Blocks() {
			offset := tokens.From - sequence.Start
			p.spans = append(p.spans, span{i, offset, p.firstRows[i] + offset, tokens.To - tokens.From})
		}
		p.addRows(device.TokenRows, sequence.Adapter, len(sequence.Tokens))
		for _, offset := range sequence.Reads {
			p.readRows = append(p.readRows, p.firstRows[i]+offset)
			p.outputs = append(p.outputs, make([]float32, d.layout.Outputs))
		}
		p.addRows(device.ReadRows, sequence.Adapter, len(sequence.Reads))
	}
	if p.err = cmp.Or(p.err, d.capacity.Check(batch)); p.err == nil {
		p.generations, p.window = generations(batch.Parents()), newWindowBatch(d.layout, batch)
	}
	return p
}

// generations lists the sequences that have no parent, then their children, and so on.
func generations(parents []int) (all [][]int) {
	depths := make([]int, len(parents))
	for i, parent := range parents {
		if parent != device.NoParent {
			depths[i] = depths[parent] + 1
		}
		if depths[i] == len(all) {
			all = append(all, nil)
		}
		all[depths[i]] = append(all[depths[i]], i)
	}
	return all
}

func newTowerPass(d *Device, batch *device.ImageBatch) *pass {
	p := &pass{Device: d, images: batch.Images}
	for i, image := range batch.Images {
		for offset := 0; offset < image.Patches(); offset += block {
			p.spans = append(p.spans, span{i, offset, p.rows[device.PatchRows] + offset, min(block, image.Patches()-offset)})
		}
		p.addRows(device.PatchRows, image.Adapter, image.Patches())
		p.addRows(device.MergedRows, image.Adapter, image.Patches()/d.capacity.MergedPatches())
	}
	patches := p.rows[device.PatchRows]
	if patches > d.capacity.Patches || len(p.images) > d.capacity.Images {
		p.err = fmt.Errorf("%d patches in %d images exceed the capacity %+v", patches, len(p.images), d.capacity)
	}
	return p
}

func (p *pass) run(ops func(device.Ops)) (err error) {
	if err := cmp.Or(p.ready(), p.err); err != nil {
		return err
	}
	defer catch(&err)
	ops(p)
	return p.err
}

func (p *pass) each(count int, task func(t *thread, i int)) {
	if p.err == nil {
		p.err = p.parallel(count, func(t *thread, i int) error {
			task(t, i)
			return nil
		})
	}
}

func (p *pass) eachSpan(task func(s span)) {
	p.each(len(p.spans), func(_ *thread, i int) { task(p.spans[i]) })
}

// eachRow visits the rows that the batch has in a buffer.
func (p *pass) eachRow(b *buffer, task func(row int)) {
	const rowsInTask = 16
	rows := p.rows[b.kind]
	p.each(ceilDiv(rows, rowsInTask), func(_ *thread, i int) {
		for row := i * rowsInTask; row < min(rows, (i+1)*rowsInTask); row++ {
			task(row)
		}
	})
}
