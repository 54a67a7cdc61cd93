//go:build cgo && linux

package cuda

// #include "abi.h"
import "C"

import (
	"math"
	"unsafe"

	"github.com/rs/zerolog"

	"github.com/s1q/s1q/engine/device"
)

// What a process takes of a card besides its own allocations. On an H200 the context took 560 MiB,
// and the 4B's code and graphs up to 380 MiB. The stage cards of tests/gpu/run.sh checks the sum.
const (
	// contextBytes is taken by Open: the driver's context, and cuBLASLt's handle and workspace.
	contextBytes = 576 << 20
	// codeBytes is for the kernels, ours and cuBLASLt's, which the driver loads at their first use.
	codeBytes = 128 << 20
	// launchBytes is for one launch in a CUDA Graph.
	launchBytes = 6 << 10
	// marginBytes is for other cards and drivers, which may take more than the one measured.
	marginBytes = 128 << 20
)

// rehearsal is a Device over a stand-in.
type rehearsal struct{ *Device }

// Rehearse implements device.Rehearser.
func (d *Device) Rehearse(arrangement device.Arrangement) device.Device {
	twin := newRehearsal(d.options, *d.card, math.MaxInt64)
	twin.Arrange(arrangement)
	twin.charge(marginBytes)
	return twin
}

// Arrange implements device.Rehearser.
func (d *Device) Arrange(arrangement device.Arrangement) {
	d.options.Separate, d.options.HostEmbeddings = arrangement.AdapterMode == device.Separate, arrangement.HostEmbeddings
}

// Simulate returns a Hopper card that had this much memory free before it was opened. It can be loaded,
// and runs out of memory as a card does, but computes nothing. With it, tests check a plan without a GPU.
func Simulate(options Options, freeBytes int64) device.Device {
	card := C.S1qOpen{major: 9, hopper: flag(!options.Portable), cache_bytes: 50 << 20}
	copy(view[byte](card.name[:]), "a simulated card")
	return newRehearsal(options, card, freeBytes)
}

func newRehearsal(options Options, card C.S1qOpen, total int64) rehearsal {
	options.SelectionDir, options.Log = "", zerolog.Nop()
	accounts := newStandIn(total, card.unified != 0)
	d := newDevice(options, &library{standIn: accounts, context: unsafe.Pointer(accounts)})
	d.card, d.graphs.off = &card, true
	r := rehearsal{d}
	r.charge(contextBytes)
	return r
}

// rehearsing is true of a device that must not spend time on reading weights.
func (d *Device) rehearsing() bool { return d.library.standIn != nil }

func (r rehearsal) charge(bytes int) { r.fail(r.library.standIn.charge(int64(bytes))) }

// NewAdapter leaves a separate adapter unread.
func (r rehearsal) NewAdapter(spec device.AdapterSpec) (device.Adapter, error) {
	if r.options.Separate && spec.Slots() <= device.MostSlots {
		return &separateAdapter{pieces: make([]map[string][]byte, spec.Slots())}, nil
	}
	return r.Device.NewAdapter(spec)
}

// Prepare records no graphs. It counts them instead, with those that serving may add.
func (r rehearsal) Prepare(adapters []device.Adapter, language, tower func(device.Ops)) error {
	r.charge(codeBytes)
	if err := r.Device.Prepare(adapters, language, tower); err != nil || r.options.NoGraphs {
		return err
	}
	sets := len(adapters)
	if r.options.Separate {
		sets = 1
	}
	r.charge(sets * len(r.text.sizes) * r.launches(r.languagePass(nil, r.text.sizes[0]), language) * launchBytes)
	if tower != nil {
		r.charge(maxTowerGraphs * r.launches(r.towerPass(nil, paddedPatches(1, r.capacity)), tower) * launchBytes)
	}
	return r.err
}

// launches counts a pass's kernels, as if a separate adapter updated every weight.
func (r rehearsal) launches(p *pass, model func(device.Ops)) (count int) {
	p.surveyor = func(device.Rows, *matrix, C.S1qProduct) {
		if count++; r.options.Separate {
			count += 2 // shrink and expand
		}
	}
	r.aroundKernel = func(string, func()) { count++ }
	p.run(model)
	r.aroundKernel = nil
	return count
}

func (r rehearsal) Stats() device.Stats {
	stats := r.Device.Stats()
	stats.UsedBytes = r.library.standIn.peak
	return stats
}
