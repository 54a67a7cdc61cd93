//go:build cgo && linux

package cuda

import (
	"fmt"
	"slices"
	"testing"

	"github.com/s1q/s1q/engine/device"
)

func TestKernelReadOut(t *testing.T) {
	for _, outputs := range []int{26, 255, 512} {
		t.Run(fmt.Sprint(outputs, " outputs"), func(t *testing.T) {
			againstCPU(t, roundedOnce, bothAdapterModes, func(r *rig) {
				r.layout.Outputs, r.capacity.Reads = outputs, 260
				own := r.tensor(0, 1, outputs, 320)
				adapters := []device.Adapter{r.add(device.AdapterSpec{ReadOut: &own}), r.add(device.AdapterSpec{})}
				matrix := r.vector(outputs*320, 0, 1)
				tokens, reads := r.buffer(device.TokenRows, 320), r.buffer(device.ReadRows, 320)
				pass := func(ops device.Ops) {
					ops.KeepReads(reads, tokens)
					ops.ReadOut(reads, matrix)
				}
				r.start(pass, nil)
				for _, adapter := range adapters {
					batch := batchOf(r.random, 3, 300, 5, 70)
					for i, reads := range [][]int{{2}, count[int](40, 256), nil, {0, 63, 64}} {
						batch.Sequences[i].Adapter, batch.Sequences[i].Reads = adapter, reads
					}
					_, rows := r.run(batch, pass, tokens)
					r.results = append(r.results, result{"outputs", outputs, slices.Concat(rows...)})
				}
			})
		})
	}
}
