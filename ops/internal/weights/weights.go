// Package weights sizes up and fingerprints a model without loading it.
package weights

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io/fs"
	"maps"
	"slices"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/device"
)

const sampleBytes = 2048

// Summary describes a checkpoint with its adapters.
type Summary struct {
	// Fingerprint tells sets of weights apart, wherever and however they are stored. It reads a
	// sample of every tensor, which training changes; it is no check against damage.
	Fingerprint string
	Adapters    []string // the folders found
	Parameters  int64    // of the base model
	// Adapted counts the parameters of the weights that the text adapter updates.
	Adapted int64
}

// Summarize opens and checks a checkpoint and a folder of adapters, which may be nil.
func Summarize(base, adapters fs.FS) (Summary, error) {
	c, err := checkpoint.Open(base)
	if err != nil {
		return Summary{}, err
	}
	summary, err := summarize(c, adapters)
	return summary, errors.Join(err, c.Close())
}

func summarize(c *checkpoint.Checkpoint, adapters fs.FS) (Summary, error) {
	var summary Summary
	digest := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(c.Tensors)) {
		summary.Parameters += elements(c.Tensors[name])
		if err := sample(digest, name, c.Tensors[name]); err != nil {
			return Summary{}, err
		}
	}
	for _, folder := range adapterFolders(adapters) {
		adapter, err := c.OpenAdapter(adapters, folder)
		if err != nil {
			return Summary{}, err
		}
		summary.Adapters = append(summary.Adapters, folder)
		for _, name := range slices.Sorted(maps.Keys(adapter)) {
			if folder == checkpoint.TextAdapter {
				summary.Adapted += elements(c.Tensors[name])
			}
			update := adapter[name]
			if err := sample(digest, fmt.Sprint(folder, name, update.Scale), update.A, update.B); err != nil {
				return Summary{}, err
			}
		}
	}
	summary.Fingerprint = fmt.Sprintf("%.6x", digest.Sum(nil))
	return summary, nil
}

func adapterFolders(adapters fs.FS) []string {
	if adapters == nil {
		return nil
	}
	return slices.DeleteFunc([]string{checkpoint.TextAdapter, checkpoint.MultimodalAdapter}, func(folder string) bool {
		_, err := fs.Stat(adapters, folder)
		return errors.Is(err, fs.ErrNotExist)
	})
}

// sample adds a label, and the shape and middle bytes of each tensor, to a digest.
func sample(digest hash.Hash, label string, tensors ...device.Tensor) error {
	for _, tensor := range tensors {
		size := elements(tensor) * int64(tensor.DType.Size())
		middle := make([]byte, min(size, sampleBytes))
		if read, err := tensor.Data.ReadAt(middle, (size-int64(len(middle)))/2); read < len(middle) {
			return fmt.Errorf("tensor %q: %w", tensor.Name, err)
		}
		digest.Write(append(fmt.Append(nil, label, tensor.Shape), middle...))
	}
	return nil
}

func elements(tensor device.Tensor) int64 {
	count := int64(1)
	for _, size := range tensor.Shape {
		count *= int64(size)
	}
	return count
}
