//go:build cgo && linux

package cuda

// #include "abi.h"
import "C"

import (
	"fmt"
	"slices"
	"time"

	"github.com/s1q/s1q/engine/device"
)

// The tower's products are timed at a few sizes and run at many, as are those of long prompts that
// attend both ways. An algorithm may sum otherwise at another size, so each is checked at every size
// where it is used.

// towerRows lists, in rising order, every count of rows that a pass of the tower is padded to.
func towerRows(kind device.Rows, capacity device.Capacity) (rows []int) {
	for patches := 0; patches < capacity.Patches; {
		patches = paddedPatches(patches+1, capacity)
		rows = append(rows, paddedImageRows(kind, patches, capacity))
	}
	return rows
}

func (d *Device) checkUntimedSizes(products map[productShape]surveyed) (replaced int) {
	started, checked := time.Now(), 0
	for shape, use := range products {
		var sizes []int
		switch {
		case use.kind == device.PatchRows || use.kind == device.MergedRows:
			sizes = towerRows(use.kind, d.capacity)
		case use.kind == device.TokenRows && d.capacity.Uncut():
			sizes = append(graphRows(d.capacity), longRows(d.capacity)...)
		}
		if d.err == nil && sizes != nil {
			checked, replaced = checked+len(sizes), replaced+d.checkSizes(shape, use, sizes)
		}
	}
	d.options.Log.Debug().Int("checked", checked).Int("replaced", replaced).Dur("took", time.Since(started)).
		Msg("algorithms agree bit for bit at the sizes that were not timed")
	return replaced
}

// checkSizes puts an algorithm that agrees in the place of each that does not. It borrows the
// pass's own buffers, since a second pair for the largest picture would take hundreds of MiB.
func (d *Device) checkSizes(shape productShape, use surveyed, sizes []int) (replaced int) {
	in, out, most := use.product.in, use.product.out, slices.Max(sizes)
	t := d.trialOn(use, most)
	fallback, _ := t.standard()
	checked := make([]algorithm, len(sizes))
	for i, rows := range sizes {
		checked[i], _ = d.algorithms.choose(shape, rows)
		checked[i].Rows = rows
	}
	right := t.agreeing(checked...)
	for i, rows := range sizes {
		if fallback.Rows = rows; slices.Contains(right, checked[i]) {
			continue
		}
		others := t.agreeing(append(t.candidates(rows), fallback)...)
		if others == nil {
			d.fail(fmt.Errorf("no algorithm for the product %s gives the same bits at %d rows as at other sizes", shape, rows))
			return replaced
		}
		checked[i], replaced = others[0], replaced+1
	}
	if replaced > 0 {
		d.algorithms[shape] = checked
	}
	d.fill(in.data, spanned(in, most), 0)
	d.fill(out.data, spanned(out, most), 0)
	d.free(t.differs)
	d.free(t.expected.data)
	return replaced
}
