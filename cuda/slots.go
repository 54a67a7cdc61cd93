//go:build cgo && linux

package cuda

// #include "abi.h"
import "C"

import (
	"fmt"
	"runtime"
	"sync"

	"github.com/s1q/s1q/engine/device"
)

// slots is the card's room for separate adapters. Every slot has the same layout, with a place for
// each weight of the model, so a kernel needs only a slot's number to find its A and B. What an
// adapter does not update is zero.
type slots struct {
	places  map[string]slotPlace // by weight
	readOut int                  // where the read-out starts, after the weights
	bytes   int                  // of one slot

	pool    address
	staging pinned // one slot
	shrunk  address
}

type slotPlace struct {
	matrix       *matrix
	start, bytes int
}

// layOutUpdates gives each part of a matrix its place in a slot.
func (d *Device) layOutUpdates(m *matrix, spec device.MatrixSpec) {
	if len(spec.Parts) > len(m.updates.parts) {
		d.fail(fmt.Errorf("a product joins at most %d weights, not %d", len(m.updates.parts), len(spec.Parts)))
		return
	}
	s, first := &d.slots, 0
	m.updates.part_count, m.updates.splits = C.int32_t(len(spec.Parts)), C.int32_t(roundUp(m.inputs, C.S1Q_SPLIT_DEPTH)/C.S1Q_SPLIT_DEPTH)
	for i, part := range spec.Parts {
		outputs := part.Weight.Shape[0]
		place := slotPlace{m, s.readOut, (m.inputs + outputs) * slotRank * bf16Bytes}
		s.places[part.Name], s.readOut = place, roundUp(place.start+place.bytes, alignment)
		a := place.start / bf16Bytes
		m.updates.parts[i] = C.S1qPart{a: C.int32_t(a), b: C.int32_t(a + slotRank*m.inputs), first_output: C.int32_t(first), outputs: C.int32_t(outputs)}
		if spec.Use != device.ForGatedLinear {
			first += outputs
		}
	}
}

func (d *Device) slotBytes(layout device.Layout) int {
	if !d.options.Separate {
		return 0
	}
	return roundUp(d.slots.readOut+layout.Outputs*layout.Hidden*floatBytes, alignment)
}

func (d *Device) reserveSlots() {
	if !d.options.Separate && d.capacity.Slots > 1 {
		d.fail(fmt.Errorf("merged adapters have one slot, not %d", d.capacity.Slots))
	}
	d.residents = device.NewResidents(d.capacity.Slots)
	if s := &d.slots; d.options.Separate && d.capacity.Slots > 0 {
		s.bytes = d.slotBytes(d.layout)
		s.pool, s.staging = d.allocate(d.capacity.Slots*s.bytes), d.allocatePinned(s.bytes)
	}
}

// reserveShrunk makes room for the largest A·x of the passes.
func (d *Device) reserveShrunk(language, tower func(device.Ops)) {
	most := 0
	d.survey([]device.Adapter{nil}, language, tower, func(kind device.Rows, m *matrix, _ C.S1qProduct) {
		most = max(most, paddedCapacity(d.capacity).Rows(kind)*int(m.updates.part_count*m.updates.splits))
	})
	d.slots.shrunk = d.allocate(most * min(d.capacity.Slots, device.MostSlots) * slotRank * floatBytes)
}

func (s *slots) address(slot device.Slot) address { return s.pool + address(int(slot)*s.bytes) }

// Place copies a separate adapter to the card. A merged one is there already.
func (d *Device) Place(adapter device.Adapter, slots []device.Slot) error {
	d.fail(d.residents.Place(adapter, slots))
	if a, separate := adapter.(*separateAdapter); separate {
		d.expect(a)
		for i, slot := range slots {
			d.fillSlot(slot, a.pieces[i], a.readOut)
		}
		runtime.KeepAlive(a) // its pieces go with it
	}
	return d.err
}

// expect notes which matrices an adapter updates. Passes launch nothing for the others, so the
// first adapter to update one of those has the graphs recorded again.
func (d *Device) expect(a *separateAdapter) {
	if len(a.pieces) == 0 {
		return
	}
	for name, piece := range a.pieces[0] {
		switch place, loaded := d.slots.places[name]; {
		case !loaded: // the tower's, on a device without it
		case len(piece) != place.bytes:
			d.fail(fmt.Errorf("an adapter's update does not fit %s", name))
		case !place.matrix.updated:
			place.matrix.updated = true
			d.dropGraphs()
		}
	}
}

// fillSlot has each piece sent as soon as one of the cores has moved it to pinned memory.
func (d *Device) fillSlot(slot device.Slot, pieces map[string][]byte, readOut []byte) {
	if d.err != nil {
		return
	}
	s := &d.slots
	staged := make(chan slotPlace, len(pieces)+1)
	var movers sync.WaitGroup
	move := func(start int, piece []byte) {
		movers.Go(func() { staged <- slotPlace{start: start, bytes: copy(s.staging[start:], piece)} })
	}
	for name, piece := range pieces {
		if place, loaded := s.places[name]; loaded {
			move(place.start, piece)
		}
	}
	if readOut != nil {
		move(s.readOut, readOut)
	}
	go func() {
		movers.Wait()
		close(staged)
	}()
	d.fill(s.address(slot), s.bytes, 0)
	for piece := range staged {
		d.queueCopy(s.address(slot)+address(piece.start), s.staging.address()+address(piece.start), piece.bytes)
	}
	d.synchronize()
}

// readOutOf is where an adapter's own read-out is on the card, and 0 if it has none.
func (d *Device) readOutOf(adapter device.Adapter, slots []device.Slot) address {
	switch a := adapter.(type) {
	case *mergedAdapter:
		return a.readOut
	case *separateAdapter:
		if a.readOut != nil {
			return d.slots.address(slots[0]) + address(d.slots.readOut)
		}
	}
	return 0
}
