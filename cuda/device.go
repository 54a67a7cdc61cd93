//go:build cgo && linux

package cuda

// #include "abi.h"
import "C"

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/s1q/s1q/engine/device"
)

var errClosed = errors.New("the CUDA device is closed")

// Device is one GPU with one model on it.
type Device struct {
	options Options
	library *library
	card    *C.S1qOpen

	// err is the first failure. Every later call does nothing, so code checks once, at its end.
	err error
	// aroundKernel, when set, runs in place of each kernel's launch.
	aroundKernel func(name string, launch func())

	allocations  map[address]allocation
	staging      staging
	ungatedWidth int
	buffers      []*buffer

	layout    device.Layout
	capacity  device.Capacity
	pools     pools
	host      device.HostPages
	scratch   scratch
	fp8       fp8Scratch
	slots     slots
	residents device.Residents
	text      textBatch
	window    windowBatch
	logSums   logSums
	images    imageBatch
	segments  [device.MergedRows + 1]segmentList // for each kind of row

	algorithms algorithms
	graphs     graphs

	closing   sync.Mutex // keeps Stats off a freed context
	usedBytes atomic.Int64
	replays   atomic.Int64
}

var (
	_ device.Device    = (*Device)(nil)
	_ device.Inspector = (*Device)(nil)
)

// Open loads the kernel library and takes a card. Its error says which of the two is missing.
func Open(options Options) (*Device, error) {
	library, err := loadLibrary(options.Library)
	if err != nil {
		return nil, err
	}
	d := newDevice(options, library)
	d.card = &C.S1qOpen{index: C.int32_t(options.Index), portable: flag(options.Portable)}
	if call(d, &entry.open, d.card); d.err != nil {
		err := fmt.Errorf("no usable GPU %d: %w", options.Index, d.err)
		return nil, errors.Join(err, d.Close())
	}
	if options.FP8 {
		if err := checkFP8(d.Info().Name, int(d.card.major), int(d.card.minor)); err != nil {
			return nil, errors.Join(err, d.Close())
		}
	}
	return d, nil
}

func newDevice(options Options, library *library) *Device {
	d := &Device{options: options, library: library, allocations: map[address]allocation{}, algorithms: algorithms{}}
	d.graphs.off, d.slots.places = options.NoGraphs, map[string]slotPlace{}
	return d
}

// Info names the card.
func (d *Device) Info() device.Info {
	info := device.Info{Kind: "cuda", Name: C.GoString(&d.card.name[0]), Precision: "bf16", AdapterMode: device.Merged}
	info.SharesHostMemory = d.card.unified != 0
	if d.options.Separate {
		info.AdapterMode = device.Separate
	}
	if d.options.FP8 {
		info.Precision = "fp8"
	}
	return info
}

// Stats asks the driver for the card's memory. A card that has failed reports none.
func (d *Device) Stats() device.Stats {
	d.closing.Lock()
	defer d.closing.Unlock()
	var memory C.S1qMemoryInfo
	if d.library.context != nil {
		_ = invoke(d.library, &entry.memory_info, &memory)
	}
	// Where the memory is the host's, the driver counts cached files as used, though they make way. A
	// container's limit does not count the card's allocations.
	if d.card.unified != 0 && memory.total_bytes > 0 {
		if free, total := device.MachineMemory(); total > 0 {
			memory.free_bytes = C.int64_t(free)
		}
	}
	return device.Stats{
		UsedBytes:    d.usedBytes.Load(),
		ContextBytes: contextBytes,
		FreeBytes:    int64(memory.free_bytes),
		TotalBytes:   int64(memory.total_bytes),
		GraphReplays: d.replays.Load(),
	}
}

// Close frees all that the device holds.
func (d *Device) Close() error {
	d.closing.Lock()
	defer d.closing.Unlock()
	if d.library.context == nil {
		return nil
	}
	// A load that ran out of memory must still give back what it took.
	d.err = nil
	d.dropGraphs()
	d.releaseHost()
	for held := range d.allocations {
		d.free(held)
	}
	err := invoke(d.library, &entry.close, nil)
	d.library.context, d.err = nil, errClosed
	return err
}

func call[Arguments any](d *Device, field **Arguments, arguments *Arguments) {
	if d.err == nil {
		d.err = invoke(d.library, field, arguments)
	}
}

// launch queues one kernel of a pass.
func launch[Arguments any](d *Device, field **Arguments, arguments *Arguments) {
	if d.aroundKernel == nil {
		call(d, field, arguments)
		return
	}
	d.aroundKernel(entryNames[entryNumber(field)], func() { call(d, field, arguments) })
}

func (d *Device) synchronize() { call(d, &entry.synchronize, &C.S1qNothing{}) }

// attempt runs work that may fail without harm. A real fault shows again in the next call.
func (d *Device) attempt(work func()) error {
	if d.err != nil {
		return d.err
	}
	work()
	err := d.err
	d.err = nil
	return err
}

func (d *Device) fail(err error) {
	if d.err == nil {
		d.err = err
	}
}

// stopwatch brackets queued work, and returns a function that waits for its time in microseconds.
func (d *Device) stopwatch(work func()) func() float64 {
	var start, end C.S1qEvent
	call(d, &entry.mark_time, &start)
	work()
	call(d, &entry.mark_time, &end)
	return func() float64 {
		end.since = start.event
		call(d, &entry.elapsed, &end)
		return 1000 * float64(end.milliseconds)
	}
}

func flag(set bool) C.int32_t {
	if set {
		return 1
	}
	return 0
}

func roundUp(count, unit int) int { return (count + unit - 1) / unit * unit }
