package model

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/device"
)

// ReadOut is the matrix, [outputs][hidden], that turns a read row into its outputs. It has one of
// two sources.
type ReadOut struct {
	// Tokens picks rows of the checkpoint's output head, with an adapter's changes to them.
	Tokens []int32
	// Matrix is a checkpoint's own, for when there are no Tokens. Its logits do not get the model's soft cap.
	Matrix device.Tensor
}

func (r ReadOut) matrix(source *checkpoint.Checkpoint) (device.Tensor, error) {
	if len(r.Tokens) > 0 {
		return r.rowsOf(source.Head())
	}
	if shape, hidden := r.Matrix.Shape, source.Config.Hidden; len(shape) != 2 || shape[0] < 1 || shape[1] != hidden {
		return device.Tensor{}, fmt.Errorf("the read-out %s has the shape %v, and the model needs rows of %d", r.Matrix.Name, shape, hidden)
	}
	return r.Matrix, nil
}

// rowsOf reads the only rows of the output head, or of its update's B, that a decision needs.
func (r ReadOut) rowsOf(head device.Tensor) (device.Tensor, error) {
	vocabulary, width := head.Shape[0], head.Shape[1]
	rowBytes := width * head.DType.Size()
	rows := make([]byte, len(r.Tokens)*rowBytes)
	for i, token := range r.Tokens {
		if token < 0 || int(token) >= vocabulary {
			return device.Tensor{}, fmt.Errorf("the code of option %d is token %d, outside the model's vocabulary of %d", i+1, token, vocabulary)
		}
		if err := head.ReadRaw(rows[i*rowBytes:][:rowBytes], int(token)*width); err != nil {
			return device.Tensor{}, err
		}
	}
	head.Shape, head.Data = []int{len(r.Tokens), width}, bytes.NewReader(rows)
	return head, nil
}

// adapted merges a change to the output head in fp32, in which every device holds the read-out.
func (r ReadOut) adapted(source *checkpoint.Checkpoint, change checkpoint.Change) (device.Tensor, error) {
	if len(r.Tokens) == 0 {
		return device.Tensor{}, errors.New("the adapter changes the output head, which this model does not answer with")
	}
	head := source.Head()
	if change.Whole.Data != nil {
		head = change.Whole
	}
	base, err := r.rowsOf(head)
	if err != nil || change.Rank() == 0 {
		return base, err
	}
	up, err := r.rowsOf(change.B)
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
	return withValues(base, rows)
}
