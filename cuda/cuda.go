// Package cuda runs the forward pass on an NVIDIA GPU of compute capability 8.0 or later.
// It is not a public API.
//
// The kernels are a shared library that is loaded at run time, so the binary builds without the
// CUDA toolkit and runs without a GPU. Activations are bf16 and sums are fp32.
//
// A row's bits do not depend on its batch. No product splits its sum between thread blocks, but for
// shrink, whose places depend on the matrix alone and whose shares are added in a fixed order. Attention
// and the delta rule work in blocks of 64 tokens that the prompt alone places. There are no atomics.
//
// In FP8 a token has one scale. One for each 128 values would let every kernel round its own output,
// but the product would then rescale its sums at each of those, which costs more than quantize does.
package cuda

import (
	"path/filepath"

	"github.com/rs/zerolog"
)

// Options say which card to open and how to use it.
type Options struct {
	Index int
	// Library is the kernel library's path. Empty means beside the binary, then in ../lib.
	Library string
	// Separate computes adapters at run time, where the default folds them into the weights.
	Separate bool
	// FP8 runs the language model's large products in that format, and refuses a card without it.
	FP8 bool
	// HostEmbeddings leaves the embeddings in pinned host memory, from which a pass reads its rows.
	HostEmbeddings bool
	NoGraphs       bool
	// Portable takes the kernels for other cards on Hopper too.
	Portable bool
	// SelectionDir keeps the timed choice of product algorithms. Empty times them at each start.
	SelectionDir string
	Log          zerolog.Logger
}

// Card describes a usable GPU and the library that drives it.
type Card struct {
	Name          string
	Capability    string
	DriverVersion string // the newest CUDA version that the driver supports
	Library       string
	ABI           int
	Hopper        bool // whether it takes Hopper's own kernels
}

func hasDeviceFiles() bool {
	cards, _ := filepath.Glob("/dev/nvidia[0-9]*") // the pattern is valid
	return len(cards) > 0
}
