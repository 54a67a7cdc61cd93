package cpu

import (
	"github.com/s1q/s1q/engine/device"
)

// LogSumExp implements device.Device.
func (d *Device) LogSumExp(in device.Buffer, head device.Matrix, rows []int) ([]float32, error) {
	const tokensInTask = 64
	reads, table := in.(*buffer), head.(device.Tensor)
	vocabulary, width := table.Shape[0], reads.Stride
	logits := make([]float32, len(rows)*vocabulary)
	err := d.parallel(ceilDiv(vocabulary, tokensInTask), func(_ *thread, task int) error {
		first := task * tokensInTask
		weights := make([]float32, min(tokensInTask, vocabulary-first)*width)
		if err := table.ReadFloats(weights, first*width); err != nil {
			return err
		}
		for i, row := range rows {
			for token := range len(weights) / width {
				logits[i*vocabulary+first+token] = dot(reads.row(row), weights[token*width:])
			}
		}
		return nil
	})
	sums := make([]float32, len(rows))
	for i := range sums {
		d.layout.Cap(logits[i*vocabulary:][:vocabulary])
		sums[i] = device.LogSumExp(logits[i*vocabulary:][:vocabulary])
	}
	return sums, err
}
