package cpu

import (
	"cmp"
	"fmt"

	"github.com/s1q/s1q/engine/device"
)

// pass implements device.Ops for one batch. After a failure, operations do nothing.
type pass struct {
	*Device
	rows     [device.MergedRows + 1]int // of each kind
	segments [device.MergedRows + 1][]segment
	spans    []span
	err      error

	sequences []device.Sequence
	firstRows []int // of each sequence
	finalRows []int // the token row behind each final row
	logits    []device.Logits

	images []device.Image
}

// span is up to one block of consecutive rows from one sequence or image.
type span struct {
	owner  int // the sequence or image
	offset int // within the owner's rows
	row    int // within the batch's
	count  int
}

func (p *pass) addSpans(kind device.Rows, owner int, adapter device.Adapter, rows int) {
	for offset := 0; offset < rows; offset += block {
		p.spans = append(p.spans, span{owner, offset, p.rows[kind] + offset, min(block, rows-offset)})
	}
	p.addRows(kind, adapter, rows)
}

func newLanguagePass(d *Device, batch *device.Batch) *pass {
	p := &pass{Device: d, sequences: batch.Sequences}
	for i, sequence := range batch.Sequences {
		if err := checkSequence(sequence); err != nil {
			p.err = fmt.Errorf("sequence %d: %w", i, err)
		}
		p.firstRows = append(p.firstRows, p.rows[device.TokenRows])
		p.addSpans(device.TokenRows, i, sequence.Adapter, len(sequence.Tokens))
		if sequence.Final {
			p.finalRows = append(p.finalRows, p.rows[device.TokenRows]-1)
			p.addRows(device.FinalRows, sequence.Adapter, 1)
		}
	}
	p.logits = make([]device.Logits, len(p.finalRows))
	if tokens := p.rows[device.TokenRows]; tokens > d.capacity.Tokens || len(p.sequences) > d.capacity.Sequences {
		p.err = fmt.Errorf("%d tokens in %d sequences exceed the capacity %+v", tokens, len(p.sequences), d.capacity)
	}
	return p
}

// checkSequence refuses what would give a wrong answer without any index being out of range.
func checkSequence(sequence device.Sequence) error {
	end := sequence.Start + len(sequence.Tokens)
	if sequence.Start%block != 0 || len(sequence.Tokens) == 0 {
		return fmt.Errorf("tokens %d to %d are empty, or start inside a block", sequence.Start, end)
	}
	for _, save := range sequence.Saves {
		if save.Boundary%block != 0 || save.Boundary <= sequence.Start || save.Boundary > end {
			return fmt.Errorf("cannot save at %d, which is no block boundary within tokens %d to %d", save.Boundary, sequence.Start, end)
		}
	}
	return nil
}

func newTowerPass(d *Device, batch *device.ImageBatch) *pass {
	p := &pass{Device: d, images: batch.Images}
	for i, image := range batch.Images {
		p.addSpans(device.PatchRows, i, image.Adapter, image.Patches())
		p.addRows(device.MergedRows, image.Adapter, image.Patches()/device.MergedPatches)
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
	const rowsInTask = 32
	rows := p.rows[b.kind]
	p.each(ceilDiv(rows, rowsInTask), func(_ *thread, i int) {
		for row := i * rowsInTask; row < min(rows, (i+1)*rowsInTask); row++ {
			task(row)
		}
	})
}
