package cpu

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"
)

const floatBytes = 4

// memory hands out zeroed blocks that cost nothing until they are written. They lie outside Go's
// heap, where a large cache would let as much garbage again pile up between collections.
// After the first failure it hands out nothing, and err says why.
type memory struct {
	blocks [][]byte
	used   atomic.Int64
	err    error
}

func (m *memory) bytes(count int) []byte {
	if count == 0 || m.err != nil {
		return nil
	}
	block, err := mapMemory(count)
	if err != nil {
		m.err = fmt.Errorf("reserve %d MiB of host memory: %w", count>>20, err)
		return nil
	}
	m.blocks = append(m.blocks, block)
	m.used.Add(int64(count))
	return block
}

func allocate[Element float32 | uint16](m *memory, count int) []Element {
	size := int(unsafe.Sizeof(Element(0)))
	block := m.bytes(count * size)
	return unsafe.Slice((*Element)(unsafe.Pointer(unsafe.SliceData(block))), len(block)/size)
}

func (m *memory) floats(count int) []float32 {
	return allocate[float32](m, count)
}

func (m *memory) release() error {
	var err error
	for _, block := range m.blocks {
		err = errors.Join(err, unmapMemory(block))
	}
	m.blocks, m.err = nil, errClosed
	m.used.Store(0)
	return err
}
