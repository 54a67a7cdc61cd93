package model

import (
	"fmt"

	"github.com/s1q/s1q/engine/device"
)

// wishlist collects what the blocks ask for, so that it can be made in the order that a device requires.
type wishlist struct {
	device  device.Device
	tensors map[string]device.Tensor
	options Options

	matrices []request[device.MatrixSpec]
	vectors  []request[device.Tensor]
	buffers  []request[bufferSpec]
}

type request[Spec any] struct {
	handle *any
	spec   Spec
}

// bufferSpec identifies a buffer: blocks that ask for equal ones share it.
type bufferSpec struct {
	role     string
	rows     device.Rows
	width    int
	capacity device.Capacity
}

func (l *wishlist) values(handle *device.Vector, values device.Tensor) {
	l.vectors = append(l.vectors, request[device.Tensor]{(*any)(handle), values})
}

func (l *wishlist) makeMatrices() (err error) {
	for _, matrix := range l.matrices {
		if *matrix.handle, err = l.device.NewMatrix(matrix.spec); err != nil {
			return fmt.Errorf("load %s: %w", matrix.spec.Parts[0].Weight.Name, err)
		}
	}
	return nil
}

func (l *wishlist) makeVectors() (err error) {
	for _, vector := range l.vectors {
		if *vector.handle, err = l.device.NewVector(vector.spec); err != nil {
			return fmt.Errorf("load %s: %w", vector.spec.Name, err)
		}
	}
	return nil
}

func (l *wishlist) makeBuffers() (err error) {
	made := map[bufferSpec]device.Buffer{}
	for _, buffer := range l.buffers {
		spec := buffer.spec
		if made[spec] == nil {
			if made[spec], err = l.device.NewBuffer(spec.rows, spec.width, spec.capacity); err != nil {
				return fmt.Errorf("allocate activations: %w", err)
			}
		}
		*buffer.handle = made[spec]
	}
	return nil
}

// scope adds to a wishlist on behalf of one module, whose tensors' names start with prefix.
type scope struct {
	*wishlist
	prefix   string
	adapters []device.Adapter
}

func (s scope) within(module string) scope {
	s.prefix += module
	return s
}

// matrix fuses the weights of modules that share an input.
func (s scope) matrix(handle *device.Matrix, use device.MatrixUse, modules ...string) {
	spec := device.MatrixSpec{Use: use, Adapters: s.adapters}
	for _, module := range modules {
		name := s.prefix + module + ".weight"
		if bias, biased := s.tensors[s.prefix+module+".bias"]; biased {
			spec.Bias = &bias
		}
		spec.Parts = append(spec.Parts, device.MatrixPart{Name: name, Weight: s.tensors[name], Large: largeModules[module]})
	}
	s.matrices = append(s.matrices, request[device.MatrixSpec]{(*any)(handle), spec})
}

func (s scope) vector(handle *device.Vector, name string) {
	s.values(handle, s.tensors[s.prefix+name])
}

func (s scope) buffer(handle *device.Buffer, role string, rows device.Rows, width int) {
	s.buffers = append(s.buffers, request[bufferSpec]{(*any)(handle), bufferSpec{role, rows, width, s.options.Capacity}})
}

func (s scope) trackBuffer(handle *device.Buffer, role string, track device.Track, rows device.Rows, width int) {
	spec := bufferSpec{fmt.Sprint(role, track), rows, width, s.options.Capacity.OnTrack(track)}
	s.buffers = append(s.buffers, request[bufferSpec]{(*any)(handle), spec})
}

func (s scope) inputs(module string) int {
	return s.tensors[s.prefix+module+".weight"].Shape[1]
}

func (s scope) outputs(modules []string) int {
	width := 0
	for _, module := range modules {
		width += s.tensors[s.prefix+module+".weight"].Shape[0]
	}
	return width
}
