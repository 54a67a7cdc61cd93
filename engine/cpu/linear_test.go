package cpu

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/s1q/s1q/engine/device"
)

func randomTensor(random *rand.Rand, dtype device.DType, rows, columns int) (device.Tensor, []float32) {
	var raw []byte
	values := make([]float32, rows*columns)
	for i := range values {
		half := device.ToBF16(float32(random.NormFloat64() / math.Sqrt(float64(columns))))
		if values[i] = device.FromBF16(half); dtype == device.F32 {
			raw = append(raw, 0, 0)
		}
		raw = binary.LittleEndian.AppendUint16(raw, half)
	}
	return device.Tensor{DType: dtype, Shape: []int{rows, columns}, Data: bytes.NewReader(raw)}, values
}

func times(weight, in []float32) []float32 {
	out := make([]float32, len(weight)/len(in))
	for i := range out {
		var sum float64
		for j, x := range in {
			sum += float64(x) * float64(weight[i*len(in)+j])
		}
		out[i] = float32(sum)
	}
	return out
}

// The small checkpoints have no weights this deep, no ranks this wide and no such odd widths.
func TestLinearAtAwkwardShapes(t *testing.T) {
	const rows, inputs, rank = 7, 2*depthStep + 64, panelWidth + 3
	random, dev := rand.New(rand.NewPCG(1, 2)), New(2)
	defer dev.Close()
	_, x := randomTensor(random, device.F32, rows, inputs)
	spec, want := device.MatrixSpec{}, make([][]float32, rows)
	updates := map[string]device.LowRank{}
	for i, dtype := range []device.DType{device.BF16, device.F32} {
		outputs := 130 - 45*i
		weight, w := randomTensor(random, dtype, outputs, inputs)
		tensorA, a := randomTensor(random, dtype, rank, inputs)
		tensorB, b := randomTensor(random, dtype, outputs, rank)
		spec.Parts = append(spec.Parts, device.MatrixPart{Name: string(dtype), Weight: weight})
		updates[string(dtype)] = device.LowRank{A: tensorA, B: tensorB, Scale: 1.3}
		for row := range want {
			in := x[row*inputs:][:inputs]
			update := times(b, times(a, in))
			for j, base := range times(w, in) {
				want[row] = append(want[row], base+1.3*update[j])
			}
		}
	}

	capacity, width := device.Capacity{Tokens: block, Sequences: 1, Slots: 5}, len(want[0])
	adapter, err := dev.NewAdapter(device.AdapterSpec{Updates: updates})
	must(t, err)
	matrix, err := dev.NewMatrix(spec)
	must(t, err)
	in, err := dev.NewBuffer(device.TokenRows, inputs, capacity)
	must(t, err)
	out, err := dev.NewBuffer(device.TokenRows, width, capacity)
	must(t, err)
	must(t, dev.Reserve(device.Layout{}, capacity, device.Pools{}))
	must(t, dev.Place(adapter, []device.Slot{4, 0, 1, 2, 3}))
	must(t, dev.Poison(nil, nil))
	must(t, dev.WriteBuffer(in, x))
	_, err = dev.Run(&device.Batch{Sequences: []device.Sequence{{Adapter: adapter, Tokens: make([]int32, rows)}}}, func(ops device.Ops) {
		ops.Linear(out, in, matrix, device.Identity)
	})
	must(t, err)
	got, err := dev.ReadBuffer(out, rows)
	must(t, err)
	for i, value := range got {
		if !(math.Abs(float64(value-want[i/width][i%width])) < 1e-6) {
			t.Fatalf("row %d, column %d is %v, want %v", i/width, i%width, value, want[i/width][i%width])
		}
	}
}
