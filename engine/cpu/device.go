// Package cpu runs the forward pass in fp32 on the host's cores. Adapters are always separate.
// Its operations are also the twins that the CUDA kernels are tested against. It is not a public API.
package cpu

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/s1q/s1q/engine/cpu/internal/kernel"
	"github.com/s1q/s1q/engine/device"
)

var errClosed = errors.New("the CPU device is closed")

// Device implements device.Device and device.Inspector.
type Device struct {
	kernels kernel.Set
	threads []*thread
	memory  memory

	buffers   []*buffer
	mostParts int // in one matrix; the tower's have one each
	residents device.Residents

	layout   device.Layout
	capacity device.Capacity
	pools    pools
	host     device.HostPages
	scratch  scratch
	reserved bool

	rehearsing bool
}

// New returns a device that computes on this many threads, or with 0 on as many as Go may use.
func New(threads int) *Device {
	if threads < 1 {
		threads = runtime.GOMAXPROCS(0)
	}
	d := &Device{kernels: kernel.Best()}
	for range threads {
		d.threads = append(d.threads, &thread{})
	}
	return d
}

// Info names the instruction set in use.
func (d *Device) Info() device.Info {
	return device.Info{
		Kind: "cpu", Name: fmt.Sprintf("%d-thread %s", len(d.threads), d.kernels.Name()), Precision: "fp32", AdapterMode: device.Separate,
		SharesHostMemory: true,
	}
}

// NewVector implements device.Device.
func (d *Device) NewVector(values device.Tensor) (device.Vector, error) {
	floats, err := values.Floats()
	if err != nil {
		return nil, err
	}
	d.memory.used.Add(int64(len(floats)) * floatBytes)
	return floats, nil
}

type buffer struct {
	kernel.Rows // Stride is the width
	kind        device.Rows
}

func (b *buffer) row(row int) []float32 {
	return b.Row(row, b.Stride)
}

// NewBuffer implements device.Device.
func (d *Device) NewBuffer(rows device.Rows, width int, capacity device.Capacity) (device.Buffer, error) {
	b := &buffer{kernel.Rows{Values: d.memory.floats(capacity.Rows(rows) * width), Stride: width}, rows}
	if d.memory.err != nil {
		return nil, d.memory.err
	}
	d.buffers = append(d.buffers, b)
	return b, nil
}

// Prepare has nothing to do on the CPU.
func (d *Device) Prepare(_ []device.Adapter, _, _ func(device.Ops)) error {
	return nil
}

// Run implements device.Device.
func (d *Device) Run(batch *device.Batch, language func(device.Ops)) ([][]float32, error) {
	p := newLanguagePass(d, batch)
	if err := p.run(language); err != nil {
		return nil, err
	}
	return p.outputs, nil
}

// RunTower implements device.Device.
func (d *Device) RunTower(batch *device.ImageBatch, tower func(device.Ops)) error {
	return newTowerPass(d, batch).run(tower)
}

// Stats counts reserved memory as used, though the host commits it only when it is first written.
// The host's figures are 0 outside Linux.
func (d *Device) Stats() device.Stats {
	free, total := device.HostMemory()
	return device.Stats{UsedBytes: d.memory.used.Load(), FreeBytes: free, TotalBytes: total}
}

// Close gives the memory back. Later calls fail.
func (d *Device) Close() error {
	return errors.Join(d.releaseHost(), d.memory.release())
}

func (d *Device) ready() error {
	if d.memory.err != nil {
		return d.memory.err
	}
	if !d.reserved {
		return errors.New("the CPU device has not reserved its memory")
	}
	return nil
}
