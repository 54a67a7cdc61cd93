package checkpoint

import (
	"crypto/sha256"
	"fmt"
	"hash"
	"maps"
	"math"
	"slices"
	"unsafe"

	"github.com/s1q/s1q/engine/device"
)

const sampleBytes = 2048

// Sample adds a sample of every tensor to a digest. Training changes it, and where and how the
// weights are stored does not. It is no check against damage.
func (c *Checkpoint) Sample(digest hash.Hash) error {
	for _, name := range slices.Sorted(maps.Keys(c.Tensors)) {
		if err := sample(digest, name, c.Tensors[name]); err != nil {
			return err
		}
	}
	return nil
}

// Sample does the same for an adapter, under the name of its folder.
func (a Adapter) Sample(digest hash.Hash, folder string) error {
	for _, name := range slices.Sorted(maps.Keys(a)) {
		if err := sample(digest, fmt.Sprint(folder, name, a[name].Scale), a[name].tensors()...); err != nil {
			return err
		}
	}
	return nil
}

func (c Change) tensors() []device.Tensor {
	return slices.DeleteFunc([]device.Tensor{c.A, c.B, c.Whole}, func(t device.Tensor) bool { return t.Data == nil })
}

// sample adds a label, and the shape and middle bytes of each tensor.
func sample(digest hash.Hash, label string, tensors ...device.Tensor) error {
	for _, tensor := range tensors {
		size := int64(tensor.Len()) * int64(tensor.DType.Size())
		middle := make([]byte, min(size, sampleBytes))
		if read, err := tensor.Data.ReadAt(middle, (size-int64(len(middle)))/2); read < len(middle) {
			return fmt.Errorf("tensor %q: %w", tensor.Name, err)
		}
		digest.Write(append(fmt.Append(nil, label, tensor.Shape), middle...))
	}
	return nil
}

// Digest covers every value of the adapter, and fails on one that is not finite.
func (a Adapter) Digest() ([sha256.Size]byte, error) {
	digest, buffer := sha256.New(), make([]float32, 1<<16)
	for _, name := range slices.Sorted(maps.Keys(a)) {
		for _, tensor := range a[name].tensors() {
			digest.Write(fmt.Appendln(nil, name, a[name].Scale, tensor.Shape))
			for first := 0; first < tensor.Len(); first += len(buffer) {
				values := buffer[:min(len(buffer), tensor.Len()-first)]
				if err := tensor.ReadFloats(values, first); err != nil {
					return [sha256.Size]byte{}, err
				}
				if i := slices.IndexFunc(values, notFinite); i >= 0 {
					return [sha256.Size]byte{}, fmt.Errorf("tensor %q holds %v, as after training that diverged", tensor.Name, values[i])
				}
				digest.Write(unsafe.Slice((*byte)(unsafe.Pointer(&values[0])), 4*len(values)))
			}
		}
	}
	return [sha256.Size]byte(digest.Sum(nil)), nil
}

func notFinite(value float32) bool {
	return !(value >= -math.MaxFloat32 && value <= math.MaxFloat32)
}
