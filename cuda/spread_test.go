//go:build cgo && linux

package cuda

import (
	"fmt"
	"slices"
	"testing"

	"github.com/s1q/s1q/engine/device"
)

// On Hopper a short batch spreads each head over four processors, or over two, and a long one does not.
func TestKernelAttentionSpreadChangesNoBit(t *testing.T) {
	const cached, most = 9 * block, 250
	for name, layer := range map[string]layerOf{
		"whole":   attentionShape{16, 256, 32, true, true}.in,
		"sliding": gemmaShape{16, 256, 330, device.KeysAndValues}.in,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, openGPU(t, Options{}))
			pass, out, projected := layer(r)
			r.start(pass, nil)
			in, outs := r.widths[projected], r.widths[out]
			whole, values := batchOf(r.random, cached+most), r.normal((cached+most)*in, 0, r.inputSize)
			whole.Sequences[0].Saves = []device.Save{{Boundary: cached, State: 3}}
			want := r.runOn(whole, pass, out, projected, values)
			// Several sequences are more work than the clusters can take at once.
			for _, lengths := range [][]int{{1}, {30}, {64}, {100}, {most}, {17, 3, 33, 9}, {70, 5, 20, 1, 65, 40}} {
				var batch device.Batch
				var given, expected []float32
				for i, length := range lengths {
					step := sequence(r.random, cached, length, 0)
					step.Resume, step.Positions = 3, whole.Sequences[0].Positions[cached:][:length]
					for own := cached / block; own < len(step.Pages); own++ {
						step.Pages[own] += device.Page(4 * i)
					}
					batch.Sequences = append(batch.Sequences, step)
					given = slices.Concat(given, values[cached*in:][:length*in])
					expected = slices.Concat(expected, want[cached*outs:][:length*outs])
				}
				requireEqualValues(r, fmt.Sprint("steps of ", lengths), r.runOn(batch, pass, out, projected, given), expected)
			}
		})
	}
}
