package cpu

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"github.com/s1q/s1q/engine/device"
)

type matrix struct {
	parts           []part
	bias            []float32
	inputs, outputs int
}

type part struct {
	weight  panels
	updates map[device.Adapter]lowRank
}

// lowRank has the adapter's scale folded into b.
type lowRank struct {
	a, b panels
}

// NewMatrix implements device.Device.
func (d *Device) NewMatrix(spec device.MatrixSpec) (device.Matrix, error) {
	if d.reserved {
		return nil, errors.New("matrices must be made before Reserve")
	}
	if spec.Use == device.ForLookup {
		return d.newTable(spec.Parts[0].Weight)
	}
	m := &matrix{}
	for _, source := range spec.Parts {
		part, err := d.newPart(source)
		if err != nil {
			return nil, err
		}
		m.parts = append(m.parts, part)
		m.inputs, m.outputs = part.weight.inputs, m.outputs+part.weight.outputs
	}
	if spec.Use == device.ForGatedLinear {
		m.outputs /= 2
	}
	for _, adapter := range spec.Adapters {
		width := 0
		for _, part := range m.parts {
			width += part.updates[adapter].a.paddedOutputs()
		}
		d.widestLowRank = max(d.widestLowRank, width)
	}
	var err error
	if spec.Bias != nil {
		m.bias, err = spec.Bias.Floats()
	}
	return m, err
}

func (d *Device) newPart(source device.MatrixPart) (part, error) {
	weight, err := d.pack(source.Weight, 1)
	if err != nil {
		return part{}, err
	}
	updates := map[device.Adapter]lowRank{}
	for adapter, update := range source.Updates {
		a, errA := d.pack(update.A, 1)
		b, errB := d.pack(update.B, update.Scale)
		if err := cmp.Or(errA, errB); err != nil {
			return part{}, err
		}
		if a.inputs != weight.inputs || b.outputs != weight.outputs || a.outputs != b.inputs {
			return part{}, fmt.Errorf("updates %v and %v do not fit %s", update.A.Shape, update.B.Shape, source.Weight.Name)
		}
		updates[adapter] = lowRank{a, b}
	}
	return part{weight, updates}, nil
}

// newTable keeps embeddings in their stored type: they are large, and few rows are ever read.
func (d *Device) newTable(weight device.Tensor) (device.Tensor, error) {
	raw := d.memory.bytes(weight.Len() * weight.DType.Size())
	if d.memory.err != nil {
		return device.Tensor{}, d.memory.err
	}
	err := weight.ReadRaw(raw, 0)
	weight.Data = bytes.NewReader(raw)
	return weight, err
}
