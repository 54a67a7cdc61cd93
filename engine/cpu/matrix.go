package cpu

import (
	"bytes"
	"errors"

	"github.com/s1q/s1q/engine/device"
)

type matrix struct {
	parts           []part
	bias            []float32
	inputs, outputs int
}

type part struct {
	name   string
	weight panels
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
		weight, err := d.pack(source.Weight)
		if err != nil {
			return nil, err
		}
		m.parts = append(m.parts, part{source.Name, weight})
		m.inputs, m.outputs = weight.inputs, m.outputs+weight.outputs
	}
	d.mostParts = max(d.mostParts, len(m.parts))
	if spec.Use == device.ForGatedLinear {
		m.outputs /= 2
	}
	var err error
	if spec.Bias != nil {
		m.bias, err = spec.Bias.Floats()
	}
	return m, err
}

// newTable keeps embeddings in their stored type: they are large, and few rows are ever read.
func (d *Device) newTable(weight device.Tensor) (device.Tensor, error) {
	raw := d.memory.bytes(weight.Len() * weight.DType.Size())
	if d.memory.err != nil || d.rehearsing {
		return device.Tensor{}, d.memory.err
	}
	err := weight.ReadRaw(raw, 0)
	weight.Data = bytes.NewReader(raw)
	return weight, err
}
