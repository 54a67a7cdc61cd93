//go:build cgo && linux

package cuda

// #include "abi.h"
import "C"

import "github.com/s1q/s1q/engine/device"

// newHostTable keeps embeddings in pinned host memory. The kernel that looks rows up reads them
// there, across the bus, at the address that they have on the host.
func (d *Device) newHostTable(table device.Tensor) *matrix {
	m := &matrix{outputs: table.Shape[0], inputs: table.Len() / table.Shape[0]}
	asStored := table.DType == device.BF16
	block, err := d.pinFilled(table.Len()*bf16Bytes, func(block []byte) (err error) {
		if !asStored || d.rehearsing() {
			return nil
		}
		for at := 0; at < len(block) && err == nil; at += stagingBytes { // each piece takes a thread
			err = readInPieces(table, block[at:min(at+stagingBytes, len(block))], at/bf16Bytes)
		}
		return err
	})
	if d.fail(err); err != nil {
		return m
	}
	m.base = rowsAt(pinned(block).address(), m.inputs, m.inputs)
	d.allocations[m.base.data] = allocation{bytes: len(block), mapped: block}
	if !asStored {
		d.place(table, C.S1qPlaceWeights{matrix: m.base})
	}
	return m
}
