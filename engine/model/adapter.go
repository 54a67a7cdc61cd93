package model

import (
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
