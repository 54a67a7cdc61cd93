package model

import (
	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/device"
)

// NewAdapter hands an adapter of source to the device. Where adapters are separate, it may be
// called while the model runs.
func (m *Model) NewAdapter(source *checkpoint.Checkpoint, changes checkpoint.Adapter) (device.Adapter, error) {
	return m.NewAdapterWith(source, changes, ReadOut{})
}

// NewAdapterWith is for an adapter that may have a Matrix of its own, as large as the model's.
func (m *Model) NewAdapterWith(source *checkpoint.Checkpoint, changes checkpoint.Adapter, own ReadOut) (device.Adapter, error) {
	spec := device.AdapterSpec{Updates: map[string]device.LowRank{}}
	if own.Matrix.Data != nil {
		matrix, err := own.matrix(source)
		if err != nil {
			return nil, err
		}
		spec.ReadOut = &matrix
	}
	for name, change := range changes {
		if name != checkpoint.OutputHead {
			spec.Updates[name] = change.LowRank
			continue
		}
		readOut, err := m.readOut()
		if err != nil {
			return nil, err
		}
		own, err := readOut.adapted(source, change)
		if err != nil {
			return nil, err
		}
		spec.ReadOut = &own
	}
	return m.device.NewAdapter(spec)
}
