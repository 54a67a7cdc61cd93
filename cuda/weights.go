//go:build cgo && linux

package cuda

// #include "abi.h"
import "C"

import (
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/s1q/s1q/engine/device"
)

// readPieceBytes is one goroutine's share of a read: a single core cannot keep the bus busy.
const readPieceBytes = 2 << 20

// matrix is weights as one product reads them.
//
// A merged adapter has a copy of its own. Separate adapters share the base, widened to
// [W | B₀ | B₁ …], and each has an A that writes [x | Ax] with zeros under the others' B.
type matrix struct {
	inputs, outputs int
	adapters        []device.Adapter
	bias            address
	base            C.S1qRows
	merged          map[device.Adapter]C.S1qRows
	lowRank         map[device.Adapter]C.S1qLowRank
}

// NewVector uploads a tensor in fp32.
func (d *Device) NewVector(values device.Tensor) (device.Vector, error) {
	return d.uploadFloats(values), d.err
}

func (d *Device) uploadFloats(tensor device.Tensor) address {
	values, err := tensor.Floats()
	d.fail(err)
	at := d.allocate(len(values) * floatBytes)
	upload(d, at, values)
	return at
}

// NewMatrix uploads weights in bf16, with their adapters in the device's mode.
func (d *Device) NewMatrix(spec device.MatrixSpec) (device.Matrix, error) {
	first := spec.Parts[0].Weight
	m := &matrix{inputs: first.Len() / first.Shape[0], adapters: spec.Adapters}
	for _, part := range spec.Parts {
		m.outputs += part.Weight.Shape[0]
	}
	m.outputs = roundUp(m.outputs, 8) // cuBLASLt's fast kernels store 16 bytes at a time
	if spec.Use == device.ForGatedLinear {
		d.ungatedWidth = max(d.ungatedWidth, m.outputs)
	}
	if spec.Bias != nil {
		m.bias = d.allocate(m.outputs * bf16Bytes)
		d.place(*spec.Bias, C.S1qPlaceWeights{matrix: rowsAt(m.bias, 1, 1), scale: 1})
	}
	adapted := slices.DeleteFunc(slices.Clone(spec.Adapters), func(a device.Adapter) bool { return totalRank(spec, a) == 0 })
	if d.options.Separate {
		d.loadSeparate(m, spec, adapted)
	} else {
		d.loadMerged(m, spec, adapted)
	}
	return m, d.err
}

func totalRank(spec device.MatrixSpec, adapter device.Adapter) int {
	rank := 0
	for _, part := range spec.Parts {
		if update, adapted := part.Updates[adapter]; adapted {
			rank += update.A.Shape[0]
		}
	}
	return rank
}

func (d *Device) loadMerged(m *matrix, spec device.MatrixSpec, adapted []device.Adapter) {
	if len(adapted) == 0 || len(adapted) < len(spec.Adapters) {
		m.base = d.allocateRows(m.outputs, m.inputs, m.inputs)
	}
	m.merged = map[device.Adapter]C.S1qRows{}
	for _, adapter := range adapted {
		m.merged[adapter] = d.allocateRows(m.outputs, m.inputs, m.inputs)
	}
	for index, part := range spec.Parts {
		var copies []C.S1qPlaceWeights
		if m.base.data != 0 {
			copies = append(copies, placement(m.base, spec, index))
		}
		for adapter, rows := range m.merged {
			to := placement(rows, spec, index)
			if update, updated := part.Updates[adapter]; updated {
				to.a, to.b = d.uploadFloats(update.A), d.uploadFloats(update.B)
				to.rank, to.update_scale = C.int32_t(update.A.Shape[0]), C.float(update.Scale)
			}
			copies = append(copies, to)
		}
		d.place(part.Weight, copies...)
		for _, to := range copies {
			d.free(to.a)
			d.free(to.b)
		}
	}
}

func (d *Device) loadSeparate(m *matrix, spec device.MatrixSpec, adapted []device.Adapter) {
	extra := 0
	for _, adapter := range adapted {
		extra += totalRank(spec, adapter)
	}
	extra = roundUp(extra, rowAlignment)
	d.spareColumns = max(d.spareColumns, extra)
	m.base = d.allocateRows(m.outputs, m.inputs+extra, m.inputs+extra)
	for index, part := range spec.Parts {
		d.place(part.Weight, placement(window(m.base, 0, 0, m.inputs), spec, index))
	}
	m.lowRank = map[device.Adapter]C.S1qLowRank{}
	taken := 0
	for _, adapter := range adapted {
		down := d.allocateRows(extra, m.inputs, m.inputs)
		m.lowRank[adapter] = C.S1qLowRank{
			weights: down, outputs: C.int32_t(extra), first_output: C.int32_t(taken), end_output: C.int32_t(taken + totalRank(spec, adapter)),
		}
		for index, part := range spec.Parts {
			update, updated := part.Updates[adapter]
			if !updated {
				continue
			}
			rank := update.A.Shape[0]
			d.place(update.A, C.S1qPlaceWeights{matrix: window(down, taken, 0, m.inputs), scale: 1})
			to := placement(window(m.base, 0, m.inputs+taken, rank), spec, index)
			to.scale = C.float(update.Scale)
			d.place(update.B, to)
			taken += rank
		}
	}
}

// placement says where one of a spec's parts goes among rows.
func placement(rows C.S1qRows, spec device.MatrixSpec, part int) C.S1qPlaceWeights {
	gated, first := spec.Use == device.ForGatedLinear, 0
	for _, earlier := range spec.Parts[:part] {
		first += earlier.Weight.Shape[0]
	}
	if gated {
		first = part * C.S1Q_GATE_RUN
	}
	return C.S1qPlaceWeights{matrix: window(rows, first, 0, int(rows.width)), interleaved: flag(gated), scale: 1}
}

var sourceTypes = map[device.DType]C.int32_t{device.BF16: C.S1Q_BF16, device.F16: C.S1Q_F16, device.F32: C.S1Q_F32}

// place reads a tensor once, and has the card write it to each of its destinations.
func (d *Device) place(tensor device.Tensor, destinations ...C.S1qPlaceWeights) {
	staging := d.needStaging()
	rows := tensor.Shape[0]
	width := tensor.Len() / rows
	rowBytes := width * tensor.DType.Size()
	for first := 0; first < rows && d.err == nil; first += stagingBytes / rowBytes {
		count := min(rows-first, stagingBytes/rowBytes)
		d.fail(readInPieces(tensor, staging.host[:count*rowBytes], first*width))
		d.queueCopy(staging.device, staging.host.address(), count*rowBytes)
		for _, to := range destinations {
			to.source, to.source_type = staging.device, sourceTypes[tensor.DType]
			to.first_row, to.rows = C.int32_t(first), C.int32_t(count)
			call(d, "place_weights", &to)
		}
		d.synchronize()
	}
}

func readInPieces(tensor device.Tensor, raw []byte, first int) error {
	var readers errgroup.Group
	for offset := 0; offset < len(raw); offset += readPieceBytes {
		readers.Go(func() error {
			return tensor.ReadRaw(raw[offset:min(offset+readPieceBytes, len(raw))], first+offset/tensor.DType.Size())
		})
	}
	return readers.Wait()
}
