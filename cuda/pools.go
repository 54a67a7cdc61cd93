//go:build cgo && linux

package cuda

// #include "abi.h"
import "C"

import (
	"fmt"

	"github.com/s1q/s1q/engine/device"
)

const (
	// rowAlignment starts every row on a 128-byte line.
	rowAlignment = 64
	// maxNormWidth is eight columns for each thread of the largest block.
	maxNormWidth = 8 * 1024
)

type buffer struct {
	rows     C.S1qRows
	kind     device.Rows
	capacity int
}

type pools struct {
	size     device.Pools
	pages    address
	states   address
	features C.S1qRows
}

// scratch is what the kernels of one operation hand each other.
type scratch struct {
	deltaKeys, deltaValues address
	queries                address
	wholeKeys              address // one layer's pages for a batch that attends both ways
	windowKeys             address // one sliding layer's blocks of the running batch
	visionTiles            address
	ungated                address
}

// NewBuffer reserves activations for the largest padded batch.
func (d *Device) NewBuffer(kind device.Rows, width int, capacity device.Capacity) (device.Buffer, error) {
	b := &buffer{kind: kind, capacity: paddedCapacity(capacity).Rows(kind)}
	b.rows = d.allocateRows(b.capacity, width, roundUp(width, rowAlignment))
	d.buffers = append(d.buffers, b)
	return b, d.err
}

// Footprint counts bf16 keys, values, convolution rows and features, and an fp32 recurrent state.
func (d *Device) Footprint(layout device.Layout) device.Footprint {
	return device.Footprint{
		Page:       int64(layout.AttentionLayers * layerPageBytes(layout.Heads)),
		State:      int64(stateBytes(layout)),
		FeatureRow: int64(layout.Hidden * bf16Bytes),
		Slot:       int64(d.slotBytes(layout)),
	}
}

// headBytes is one block of one head's queries, keys or values.
func headBytes(heads device.Heads) int { return device.BlockTokens * heads.HeadSize * bf16Bytes }

func layerPageBytes(heads device.Heads) int { return 2 * heads.KVHeads * headBytes(heads) }

func stateBytes(layout device.Layout) int {
	return layout.DeltaLayers*layerStateBytes(layout) + layout.Window.Slots()*windowSlotBytes(layout.Window)
}

func recurrentValues(layout device.Layout) int {
	return layout.ValueHeads * device.DeltaHeadSize * device.DeltaHeadSize
}

func historyValues(layout device.Layout) int {
	return (device.ConvolutionWidth - 1) * layout.ConvolutionChannels()
}

func layerStateBytes(layout device.Layout) int {
	return recurrentValues(layout)*floatBytes + historyValues(layout)*bf16Bytes
}

// Reserve allocates the pools, the kernels' scratch and the descriptions of batches.
func (d *Device) Reserve(layout device.Layout, capacity device.Capacity, size device.Pools) error {
	if layout.Hidden > maxNormWidth {
		return fmt.Errorf("the CUDA kernels take a hidden size of at most %d, not %d", maxNormWidth, layout.Hidden)
	}
	d.layout, d.capacity = layout, capacity
	footprint := d.Footprint(layout)
	d.pools = pools{
		size:     size,
		pages:    d.allocate(size.Pages * int(footprint.Page)),
		states:   d.allocate(size.States * int(footprint.State)),
		features: d.allocateRows(size.FeatureRows, layout.Hidden, layout.Hidden),
	}
	padded := paddedCapacity(capacity)
	blocks := wholeSize(capacity, capacity.Rows(device.TokenRows)).blocks
	d.scratch = scratch{
		deltaKeys:   d.allocate(blocks * layout.KeyHeads * C.S1Q_DELTA_KEY_BYTES),
		deltaValues: d.allocate(blocks * layout.ValueHeads * C.S1Q_DELTA_VALUE_BYTES),
		queries:     d.allocate(blocks * layout.QueryHeads * max(headBytes(layout.Heads), headBytes(layout.Window.Heads))),
		windowKeys:  d.allocate(blocks * layerPageBytes(layout.Window.Heads)),
		ungated:     d.allocate(max(padded.Rows(device.TokenRows), padded.Reads) * d.ungatedWidth * bf16Bytes),
	}
	if capacity.BothWays {
		d.scratch.wholeKeys = d.allocate(blocks * layerPageBytes(layout.Heads))
	}
	d.reserveFP8()
	d.reserveSlots()
	d.reserveTextBatch()
	d.reserveWindowBatch(blocks)
	d.reserveLogSumExp()
	if capacity.Patches > 0 {
		d.scratch.visionTiles = d.allocate(maxPatchBlocks(padded.Patches, capacity.Images) * visionBlockBytes(layout))
		d.reserveImageBatch()
	}
	return d.err
}

func (d *Device) stateAddress(state device.State, layer int) address {
	return d.pools.states + address(int(state)*stateBytes(d.layout)+layer*layerStateBytes(d.layout))
}

func (d *Device) pageAddress(page device.Page, layer int) address {
	return d.pools.pages + address((int(page)*d.layout.AttentionLayers+layer)*layerPageBytes(d.layout.Heads))
}
