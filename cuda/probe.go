//go:build cgo && linux

package cuda

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/s1q/s1q/engine/device"
)

// Probe reports on the card that Open would take, and runs a kernel on it. The card is zero if it
// could not be opened.
func Probe(options Options) (Card, error) {
	d, err := Open(options)
	if err != nil {
		return Card{}, err
	}
	return Card{
		Name:          d.Info().Name,
		Capability:    fmt.Sprintf("%d.%d", d.card.major, d.card.minor),
		DriverVersion: fmt.Sprintf("%d.%d", d.card.driver_version/1000, d.card.driver_version%1000/10),
		Library:       d.library.path,
		ABI:           abi,
		Hopper:        d.card.hopper != 0,
	}, errors.Join(d.tryKernel(), d.Close())
}

// tryKernel has the card round a table of weights to bf16, and checks every value.
func (d *Device) tryKernel() error {
	const rows, width = 8, 512
	values := make([]float32, rows*width)
	for i := range values {
		values[i] = float32(i+1) / 3
	}
	table := device.Tensor{DType: device.F32, Shape: []int{rows, width}, Data: bytes.NewReader(view[byte](values))}
	loaded, _ := d.NewMatrix(device.MatrixSpec{Use: device.ForLookup, Parts: []device.MatrixPart{{Weight: table}}})
	rounded := download[uint16](d, loaded.(*matrix).base.data, len(values))
	if d.err != nil {
		return fmt.Errorf("a kernel could not be run on %s: %w", d.Info().Name, d.err)
	}
	for i, value := range values {
		if rounded[i] != device.ToBF16(value) {
			return fmt.Errorf("a kernel gave a wrong result on %s: it rounded %v to %v", d.Info().Name, value, device.FromBF16(rounded[i]))
		}
	}
	return nil
}
