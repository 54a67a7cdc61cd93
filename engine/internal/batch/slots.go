package batch

import (
	"cmp"
	"slices"
	"time"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/cache"
)

// Which adapters are on the device. An adapter must be in slots for a pass, and copying it there
// takes about half as long as the shortest pass.
//
//  1. A pass takes jobs in the policy's order, and passes over one whose adapter finds no slots
//     beside those of the jobs before it. The first job always finds them.
//  2. An adapter that comes in replaces those used longest ago. But one that a live job has used in
//     the last 10 seconds is held, and goes last.
//  3. While any is held, a bulk pass counts its slots as taken, and brings in two adapters at most.
//
// An example, with four slots. Live jobs use A and B. Bulk jobs wait on C, D, E and A. The first bulk
// pass runs those of C, D and A (3), and the second that of E, which replaces C (2). A and B stay.

const bulkArrivals = 2

// Adapter is the weights that a job runs with. The zero value is the base model.
type Adapter struct {
	Weights device.Adapter
	// Digest is all that the cache knows of it, so unequal weights must have unequal digests.
	Digest [32]byte
}

func slotsFor(adapter device.Adapter) int {
	if adapter == nil {
		return 0
	}
	return adapter.Slots()
}

type slots struct {
	count     int
	free      []device.Slot
	residents map[device.Adapter]*resident
	uses      int64
}

type resident struct {
	adapter  device.Adapter
	slots    []device.Slot
	used     int64 // the latest use
	liveUsed time.Time
}

func (r *resident) held(now time.Time) bool { return now.Sub(r.liveUsed) < liveMemory }

func newSlots(count int) *slots {
	s := &slots{count: count, residents: map[device.Adapter]*resident{}}
	for slot := range device.Slot(count) {
		s.free = append(s.free, slot)
	}
	return s
}

// adapterSet is the adapters of a pass that is being packed.
type adapterSet struct {
	slots    *slots
	priority cache.Priority
	now      time.Time
	adapters []device.Adapter
}

func (s *slots) newSet(priority cache.Priority, now time.Time) *adapterSet {
	return &adapterSet{slots: s, priority: priority, now: now}
}

// admits applies rules 1 and 3.
func (m *adapterSet) admits(adapter device.Adapter) bool {
	if slotsFor(adapter) == 0 || len(m.adapters) == 0 || slices.Contains(m.adapters, adapter) {
		return true
	}
	wanted := append(slices.Clip(m.adapters), adapter)
	taken, arrivals, anyHeld := 0, 0, false
	for _, a := range wanted {
		if taken += a.Slots(); m.slots.residents[a] == nil {
			arrivals++
		}
	}
	if m.priority == cache.Bulk {
		for a, r := range m.slots.residents {
			if anyHeld = anyHeld || r.held(m.now); r.held(m.now) && !slices.Contains(wanted, a) {
				taken += a.Slots()
			}
		}
	}
	return taken <= m.slots.count && (!anyHeld || arrivals <= bulkArrivals)
}

func (m *adapterSet) add(adapter device.Adapter) {
	if slotsFor(adapter) > 0 && !slices.Contains(m.adapters, adapter) {
		m.adapters = append(m.adapters, adapter)
	}
}

// settle applies rule 2, and returns the adapters that the device has yet to place.
func (m *adapterSet) settle() (arrivals []*resident) {
	s := m.slots
	for _, adapter := range m.adapters {
		r := s.residents[adapter]
		if r == nil {
			for len(s.free) < adapter.Slots() {
				leaving := m.leastNeeded()
				s.free = append(s.free, leaving.slots...)
				delete(s.residents, leaving.adapter)
			}
			r = &resident{adapter: adapter, slots: slices.Clone(s.free[:adapter.Slots()])}
			s.free = slices.Delete(s.free, 0, adapter.Slots())
			s.residents[adapter], arrivals = r, append(arrivals, r)
		}
		s.uses++
		if r.used = s.uses; m.priority == cache.Live {
			r.liveUsed = m.now
		}
	}
	return arrivals
}

func (m *adapterSet) leastNeeded() *resident {
	var others []*resident
	for adapter, r := range m.slots.residents {
		if !slices.Contains(m.adapters, adapter) {
			others = append(others, r)
		}
	}
	rank := func(r *resident) int64 {
		if r.held(m.now) {
			return r.used + m.slots.uses
		}
		return r.used
	}
	return slices.MinFunc(others, func(a, b *resident) int { return cmp.Compare(rank(a), rank(b)) })
}
