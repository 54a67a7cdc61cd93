//go:build cgo && linux

package cuda

// #include "abi.h"
import "C"

import "github.com/s1q/s1q/engine/device"

const bandRows = C.S1Q_BAND_ROWS

// segmentList tells the kernels which slots each row of a batch uses: see kernels/low_rank.cuh.
// Each band's first segment has the band's number, and the others follow those of all bands.
type segmentList struct {
	segments []C.S1qSegment
	onCard   address
	bands    int // at most

	rows, extra int // so far
	last        device.Adapter
	latest      *C.S1qSegment
}

// takeSegments makes room for rows that come from this many sequences or images. Merged adapters
// need none.
func (d *Device) takeSegments(m *mirror, owners int, kinds ...device.Rows) {
	if !d.options.Separate {
		return
	}
	for _, kind := range kinds {
		l := &d.segments[kind]
		l.bands = paddedCapacity(d.capacity).Rows(kind) / bandRows
		l.segments, l.onCard = take[C.S1qSegment](m, l.bands+owners)
	}
}

func (l *segmentList) reset() *segmentList {
	l.rows, l.extra = 0, 0
	return l
}

// add appends rows that share an adapter.
func (l *segmentList) add(count int, adapter device.Adapter, slots []device.Slot) {
	if l.segments == nil {
		return
	}
	fresh := C.S1qSegment{next: C.S1Q_NONE, slot_count: C.int32_t(len(slots))}
	for i, slot := range slots {
		fresh.slots[i] = C.int16_t(slot)
	}
	for count > 0 {
		offset := l.rows % bandRows
		if number := l.rows / bandRows; offset == 0 || adapter != l.last {
			if offset > 0 {
				number = l.bands + l.extra
				l.latest.next = C.int32_t(number)
				l.extra++
			}
			l.segments[number] = fresh
			l.latest, l.last = &l.segments[number], adapter
		}
		taken := min(count, bandRows-offset)
		l.latest.members |= (1<<taken - 1) << offset
		l.rows, count = l.rows+taken, count-taken
	}
}

// pad gives the bands that hold only padding no adapter.
func (l *segmentList) pad(rows int) {
	l.rows = roundUp(l.rows, bandRows)
	l.add(rows-l.rows, nil, nil)
}
