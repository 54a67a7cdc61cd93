package model

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/device"
)

// NewAdapter hands an adapter of source to the device. Where adapters are separate, it may be
// called while the model runs.
func (m *Model) NewAdapter(source *checkpoint.Checkpoint, changes checkpoint.Adapter) (device.Adapter, error) {
	spec := device.AdapterSpec{Updates: map[string]device.LowRank{}}
	for name, change := range changes {
		if name != checkpoint.OutputHead {
			spec.Updates[name] = change.LowRank
			continue
		}
		letters, err := m.adaptedLetterRows(source.Head(), change)
		if err != nil {
			return nil, err
		}
		spec.Letters = &letters
	}
	return m.device.NewAdapter(spec)
}

// letterRows reads the only rows of the output head, or of its update's B, that a decision needs.
func (m *Model) letterRows(head device.Tensor) (device.Tensor, error) {
	letters, err := m.letters()
	if err != nil {
		return device.Tensor{}, err
	}
	vocabulary, width := head.Shape[0], head.Shape[1]
	rowBytes := width * head.DType.Size()
	rows := make([]byte, len(letters)*rowBytes)
	for i, token := range letters {
		if token < 0 || int(token) >= vocabulary {
			return device.Tensor{}, fmt.Errorf("the letter %c is token %d, outside the model's vocabulary of %d", 'A'+i, token, vocabulary)
		}
		if err := head.ReadRaw(rows[i*rowBytes:][:rowBytes], int(token)*width); err != nil {
			return device.Tensor{}, err
		}
	}
	head.Shape, head.Data = []int{len(letters), width}, bytes.NewReader(rows)
	return head, nil
}

// adaptedLetterRows merges the update in fp32, in which every device holds the letters.
func (m *Model) adaptedLetterRows(head device.Tensor, change checkpoint.Change) (device.Tensor, error) {
	if change.Whole.Data != nil {
		head = change.Whole
	}
	base, err := m.letterRows(head)
	if err != nil || change.Rank() == 0 {
		return base, err
	}
	up, err := m.letterRows(change.B)
	if err != nil {
		return base, err
	}
	rows, errRows := base.Floats()
	a, errA := change.A.Floats()
	b, errB := up.Floats()
	if err := cmp.Or(errRows, errA, errB); err != nil {
		return base, err
	}
	rank, hidden := change.Rank(), head.Shape[1]
	for i := range rows {
		var update float64
		for r, factor := range b[i/hidden*rank:][:rank] {
			update += float64(factor) * float64(a[r*hidden+i%hidden])
		}
		rows[i] += float32(float64(change.Scale) * update)
	}
	raw, err := binary.Append(nil, binary.LittleEndian, rows)
	base.DType, base.Data = device.F32, bytes.NewReader(raw)
	return base, err
}
