package checkpointtest

import (
	"math"
	"slices"
	"testing"

	"github.com/s1q/s1q/engine/device"
)

const gate = "layers.0.mlp.gate_proj.weight"

func read(t *testing.T, tensor device.Tensor, first, count int) []float32 {
	values := make([]float32, count)
	if err := tensor.ReadFloats(values, first); err != nil {
		t.Fatal(err)
	}
	return values
}

func TestValuesFollowTheSeedAndNotTheReading(t *testing.T) {
	random := Open(t, Size08B(), 1)
	long := read(t, random.Tensors[gate], 0, 2*poolLength)
	if !slices.Equal(long[poolLength+5:], read(t, Open(t, Size08B(), 1).Tensors[gate], poolLength+5, poolLength-5)) {
		t.Error("the same seed gave other values")
	}
	for what, other := range map[string]device.Tensor{
		"seed": Open(t, Size08B(), 2).Tensors[gate], "tensor": random.Tensors["layers.0.mlp.up_proj.weight"],
	} {
		if slices.Equal(long[:64], read(t, other, 0, 64)) {
			t.Errorf("another %s gave the same values", what)
		}
	}
	var squares float64
	for _, value := range long {
		squares += float64(value * value)
	}
	if gain := math.Sqrt(squares / float64(len(long)) * float64(random.Config.Hidden)); math.Abs(gain-1) > 0.01 {
		t.Errorf("the gain is %g, want 1", gain)
	}
}

func BenchmarkRead(b *testing.B) {
	tensor := Open(b, Size4B(), 1).Tensors[gate]
	raw := make([]byte, tensor.Len()*tensor.DType.Size())
	b.SetBytes(int64(len(raw)))
	for b.Loop() {
		if err := tensor.ReadRaw(raw, 0); err != nil {
			b.Fatal(err)
		}
	}
}
