//go:build cgo && linux

package cuda

// #include "abi.h"
import "C"

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/s1q/s1q/engine/device"
)

// productShape names all that decides which algorithm suits a product, but for its rows.
type productShape string

func shapeOf(kind device.Rows, p C.S1qProduct) productShape {
	return productShape(fmt.Sprintf("%dx%d fp8=%t rows=%d strides=%d,%d,%d epilogue=%d bias=%t",
		p.outputs, p.weights.width, inFP8(p), kind, p.in.stride, p.weights.stride, p.out.stride, p.epilogue, p.bias != 0))
}

// algorithm is the way to run a product of up to Rows rows.
type algorithm struct {
	Rows   int       `json:"rows"`
	Blas   [8]uint64 `json:"blas"`
	Tiling tiling    `json:"tiling,omitzero"`
}

// tiling is a tile's rows and weight rows, and a cluster's blocks in those two directions.
type tiling [4]int32

func algorithmFromC(from C.S1qAlgorithm, rows int) algorithm {
	return algorithm{Rows: rows, Blas: [8]uint64(view[uint64](from.blas[:])), Tiling: view[tiling]([]C.S1qTiling{from.tiling})[0]}
}

func (a algorithm) toC() C.S1qAlgorithm {
	return C.S1qAlgorithm{blas: [8]C.uint64_t(view[C.uint64_t](a.Blas[:])), tiling: view[C.S1qTiling]([]tiling{a.Tiling})[0]}
}

// algorithms holds each shape's choices, by rising rows.
type algorithms map[productShape][]algorithm

func (all algorithms) choose(shape productShape, rows int) (algorithm, error) {
	choices := all[shape]
	for i, choice := range choices {
		if choice.Rows >= rows || i == len(choices)-1 {
			return choice, nil
		}
	}
	return algorithm{}, fmt.Errorf("the product %s was not in the pass given to Prepare", shape)
}

// selectionFile is a cache: one that cannot be used costs only the time to select again.
type selectionFile struct {
	// Setup names what the algorithms mean nothing without.
	Setup      string     `json:"setup"`
	Algorithms algorithms `json:"algorithms"`
}

func (d *Device) setup() string {
	return fmt.Sprintf("%s %s cublaslt %d abi %07x hopper %d", d.Info().Name, d.Info().Precision, d.card.blas_version, abi, d.card.hopper)
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9]+`)

func selectionPath(folder, setup string) string {
	return filepath.Join(folder, unsafeInName.ReplaceAllString(setup, "-")+".json")
}

// loadSelection returns no algorithms, and no error, when none were saved.
func loadSelection(folder, setup string) (algorithms, error) {
	path := selectionPath(folder, setup)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var file selectionFile
	if err := json.Unmarshal(text, &file); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if file.Setup != setup {
		return nil, fmt.Errorf("%s was made for %q, not %q", path, file.Setup, setup)
	}
	return file.Algorithms, nil
}

// saveSelection replaces the file in one step, since workers may share the folder.
func saveSelection(folder, setup string, chosen algorithms) error {
	text, err := json.Marshal(selectionFile{Setup: setup, Algorithms: chosen})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(folder, 0o750); err != nil {
		return err
	}
	draft, err := os.CreateTemp(folder, "draft-*")
	if err != nil {
		return err
	}
	_, err = draft.Write(text)
	if err := errors.Join(err, draft.Close()); err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	return os.Rename(draft.Name(), selectionPath(folder, setup))
}
