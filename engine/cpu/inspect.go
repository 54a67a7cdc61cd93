package cpu

import (
	"fmt"
	"math"
	"slices"

	"github.com/s1q/s1q/engine/device"
)

var (
	_ device.Device    = (*Device)(nil)
	_ device.Inspector = (*Device)(nil)
)

func (d *Device) inspect(look func()) (err error) {
	if d.memory.err != nil {
		return d.memory.err
	}
	defer catch(&err)
	look()
	return nil
}

// WriteBuffer implements device.Inspector.
func (d *Device) WriteBuffer(b device.Buffer, values []float32) error {
	return d.inspect(func() { copy(b.(*buffer).Values[:len(values)], values) })
}

// ReadBuffer implements device.Inspector.
func (d *Device) ReadBuffer(b device.Buffer, rows int) (values []float32, err error) {
	err = d.inspect(func() { values = slices.Clone(b.(*buffer).Values[:rows*b.(*buffer).Stride]) })
	return values, err
}

// ReadState implements device.Inspector.
func (d *Device) ReadState(state device.State, layer int) (values device.LayerState, err error) {
	err = d.inspect(func() {
		held := d.state(state, layer)
		values = device.LayerState{Recurrent: transposeHeads(held.recurrent), Convolution: slices.Clone(held.convolution.Values)}
	})
	return values, err
}

// WriteState implements device.Inspector.
func (d *Device) WriteState(state device.State, layer int, values device.LayerState) error {
	return d.inspect(func() {
		held := d.state(state, layer)
		if len(values.Recurrent) != len(held.recurrent) || len(values.Convolution) != len(held.convolution.Values) {
			panic(fmt.Sprintf("a layer's state has %d and %d values", len(held.recurrent), len(held.convolution.Values)))
		}
		copy(held.recurrent, transposeHeads(values.Recurrent))
		copy(held.convolution.Values, values.Convolution)
	})
}

// transposeHeads converts between this device's [key][value] and the Inspector's [value][key].
func transposeHeads(heads []float32) []float32 {
	transposed := make([]float32, len(heads))
	for i, value := range heads {
		head, row, column := i/recurrentFloats, i/deltaHead%deltaHead, i%deltaHead
		transposed[head*recurrentFloats+column*deltaHead+row] = value
	}
	return transposed
}

// Poison implements device.Inspector. It also spoils the operations' own scratch.
func (d *Device) Poison(pages []device.Page, states []device.State) error {
	return d.inspect(func() {
		spoilt := [][]float32{d.scratch.shrunk, d.scratch.queries, d.scratch.wholeKeys, d.scratch.windowKeys, d.scratch.visionKeys}
		for _, page := range pages {
			spoilt = append(spoilt, d.pools.pages.Row(int(page), d.pools.pages.Stride))
		}
		for _, state := range states {
			spoilt = append(spoilt, d.pools.states.Row(int(state), d.pools.states.Stride))
		}
		for _, b := range d.buffers {
			if b.kind == device.TokenRows && !d.capacity.Uncut() || b.kind == device.ReadRows {
				spoilt = append(spoilt, b.Values)
			}
		}
		for _, t := range d.threads {
			spoilt = append(spoilt, t.tiles[0].Values, t.tiles[1].Values, t.widened, t.scores, t.recurrent[:])
		}
		for _, values := range spoilt {
			fill(values, float32(math.NaN()))
		}
	})
}
