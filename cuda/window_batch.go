//go:build cgo && linux

package cuda

// #include "abi.h"
import "C"

import "github.com/s1q/s1q/engine/device"

// windowBatch is what the sliding layers need beside the textBatch.
type windowBatch struct {
	mirror mirror
	count  []C.int32_t
	copies []device.WindowCopy
	reach  []C.S1qReach
	blocks []device.WindowBlock // in the places of the page table

	countOnCard, copiesOnCard, reachOnCard address
	own                                    C.S1qBatch // only what batch takes from it
}

// windowSlotBytes is one block's keys and values in every sliding layer.
func windowSlotBytes(w device.Window) int { return w.Layers * layerPageBytes(w.Heads) }

func (d *Device) reserveWindowBatch(blocks int) {
	w, shape := &d.window, d.layout.Window
	if shape.Layers == 0 {
		return
	}
	w.mirror = d.newMirror(func(m *mirror) {
		w.count, w.countOnCard = take[C.int32_t](m, 1)
		w.copies, w.copiesOnCard = take[device.WindowCopy](m, blocks*shape.Slots())
		w.reach, w.reachOnCard = take[C.S1qReach](m, d.capacity.Rows(device.TokenRows))
		w.blocks, w.own.page_table = take[device.WindowBlock](m, len(d.text.pageTable))
	})
	d.reserveRotations(&w.own, shape.Frequencies)
}

// batch is a language batch as its sliding layers see it.
func (w *windowBatch) batch(text C.S1qBatch) C.S1qBatch {
	text.page_table = w.own.page_table
	text.rotary_pairs, text.frequencies, text.rotations = w.own.rotary_pairs, w.own.frequencies, w.own.rotations
	return text
}

func (d *Device) windowKeys(layer int) C.S1qKeys {
	layerBytes := layerPageBytes(d.layout.Window.Heads)
	return C.S1qKeys{
		pages: d.pools.states + address(layer*layerBytes), page_bytes: C.int64_t(windowSlotBytes(d.layout.Window)),
		fresh: d.scratch.windowKeys, fresh_bytes: C.int64_t(layerBytes),
	}
}

func (d *Device) sendWindow(batch *device.Batch, places []sequencePlace) {
	w, used := &d.window, 0
	if d.layout.Window.Layers == 0 {
		return
	}
	blocks, copies := d.layout.Window.Locate(batch)
	w.count[0] = C.int32_t(copy(w.copies, copies))
	for i, place := range places {
		used = place.pages + copy(w.blocks[place.pages:], blocks[i])
		for offset, reach := range d.layout.Reach(&batch.Sequences[i]) {
			w.reach[place.row+offset] = C.S1qReach{from: C.int32_t(reach.From), to: C.int32_t(reach.To)}
		}
	}
	d.send(w.mirror, (len(w.blocks)-used)*sizeOf[device.WindowBlock]())
}
