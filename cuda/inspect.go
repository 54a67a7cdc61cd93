//go:build cgo && linux

package cuda

import "github.com/s1q/s1q/engine/device"

// poisonByte, repeated, is a NaN in both bf16 and fp32.
const poisonByte = 0xff

// WriteBuffer rounds values to bf16.
func (d *Device) WriteBuffer(to device.Buffer, values []float32) error {
	rows := rowsOf(to)
	width, stride := int(rows.width), int(rows.stride)
	padded := make([]float32, len(values)/width*stride)
	for row := range len(values) / width {
		copy(padded[row*stride:], values[row*width:][:width])
	}
	upload(d, rows.data, narrow(padded))
	return d.err
}

// ReadBuffer widens the first count rows.
func (d *Device) ReadBuffer(from device.Buffer, count int) ([]float32, error) {
	rows := rowsOf(from)
	width, stride := int(rows.width), int(rows.stride)
	padded := widen(download[uint16](d, rows.data, count*stride))
	values := make([]float32, 0, count*width)
	for row := range count {
		values = append(values, padded[row*stride:][:width]...)
	}
	return values, d.err
}

// ReadState copies one layer's state from the card.
func (d *Device) ReadState(state device.State, layer int) (device.LayerState, error) {
	at, recurrent := d.stateAddress(state, layer), recurrentValues(d.layout)
	return device.LayerState{
		Recurrent:   download[float32](d, at, recurrent),
		Convolution: widen(download[uint16](d, at+address(recurrent*floatBytes), historyValues(d.layout))),
	}, d.err
}

// WriteState copies one layer's state to the card.
func (d *Device) WriteState(state device.State, layer int, values device.LayerState) error {
	at := d.stateAddress(state, layer)
	upload(d, at, values.Recurrent)
	upload(d, at+address(recurrentValues(d.layout)*floatBytes), narrow(values.Convolution))
	return d.err
}

// Poison also spoils the kernels' own scratch.
func (d *Device) Poison(pages []device.Page, states []device.State) error {
	footprint := d.Footprint(d.layout)
	for _, page := range pages {
		d.fill(d.pageAddress(page, 0), int(footprint.Page), poisonByte)
	}
	for _, state := range states {
		d.fill(d.stateAddress(state, 0), int(footprint.State), poisonByte)
	}
	whole := []address{d.scratch.deltaKeys, d.scratch.deltaValues, d.scratch.queries, d.scratch.wholeKeys, d.scratch.windowKeys, d.scratch.visionTiles, d.scratch.ungated, d.slots.shrunk, d.fp8.rows.codes}
	for _, b := range d.buffers {
		if b.kind == device.TokenRows && !d.capacity.Uncut() || b.kind == device.ReadRows {
			whole = append(whole, b.rows.data)
		}
	}
	for _, at := range whole {
		d.fill(at, d.allocations[at].bytes, poisonByte)
	}
	d.synchronize()
	return d.err
}

func narrow(values []float32) []uint16 {
	rounded := make([]uint16, len(values))
	for i, value := range values {
		rounded[i] = device.ToBF16(value)
	}
	return rounded
}

func widen(rounded []uint16) []float32 {
	values := make([]float32, len(rounded))
	for i, bits := range rounded {
		values[i] = device.FromBF16(bits)
	}
	return values
}
