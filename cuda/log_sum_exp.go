//go:build cgo && linux

package cuda

// #include "abi.h"
import "C"

import (
	"slices"

	"github.com/s1q/s1q/engine/device"
)

// logSumRows are summed in one launch.
const logSumRows = 16

// logSums is host memory that the kernel reads and writes in place. Few jobs ask for it, so it is in no graph.
type logSums struct {
	runs       int // of the largest matrix that is ForLookup
	rows, sums pinned
}

func headRuns(vocabulary int) int { return roundUp(vocabulary, C.S1Q_HEAD_RUN) / C.S1Q_HEAD_RUN }

func (d *Device) reserveLogSumExp() {
	if s := &d.logSums; s.runs > 0 {
		s.rows, s.sums = d.allocatePinned(logSumRows*sizeOf[int32]()), d.allocatePinned(logSumRows*s.runs*floatBytes)
	}
}

// LogSumExp implements device.Device.
func (d *Device) LogSumExp(in device.Buffer, head device.Matrix, rows []int) (sums []float32, _ error) {
	s, table := &d.logSums, head.(*matrix)
	runs := headRuns(table.vocabulary)
	for some := range slices.Chunk(rows, logSumRows) {
		if d.err != nil {
			break
		}
		for i, row := range some {
			view[int32](s.rows)[i] = int32(row)
		}
		launch(d, &entry.log_sum_exp, &C.S1qLogSumExp{
			in: rowsOf(in), head: table.base, rows: s.rows.address(), out: s.sums.address(),
			count: C.int32_t(len(some)), vocabulary: C.int32_t(table.vocabulary), cap: C.float(d.layout.LogitCap),
		})
		d.synchronize()
		for i := range some {
			sums = append(sums, device.LogSumExp(view[float32](s.sums)[i*runs:][:runs]))
		}
	}
	return sums, d.err
}
