package batch

import (
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/cache"
)

// track spreads work that cannot be cut over several passes, a few of its steps in each. That work
// is a large picture, whose steps are the tower's, or a long prompt that attends both ways, whose
// steps are the layers. Each priority has a main track, and a passing one for smaller work.
type track struct {
	capacity device.Capacity
	length   int          // in steps
	steps    device.Steps // of the latest pass
}

func newTracks(priority cache.Priority, capacity device.Capacity, length int) (main, passing track) {
	numbered := func(number device.Track) track {
		return track{capacity: capacity.OnTrack(number), length: length, steps: device.Steps{Track: number}}
	}
	return numbered(device.Track(2 * priority)), numbered(device.Track(2*priority + 1))
}

// advance gives the next pass as many steps as its budget pays for, and at least one. Cost is that
// of all the steps.
func (t *track) advance(cost, budget int) device.Steps {
	stride := max(t.length*budget/cost, 1)
	t.steps.From, t.steps.To = t.steps.To, min(t.steps.To+stride, t.length)
	return t.steps
}

// share is the latest pass's part of a total. The passes' parts add up to it.
func (t *track) share(total int) int {
	return total*t.steps.To/t.length - total*t.steps.From/t.length
}

func (t *track) vacant() bool { return t.steps.To == 0 }
func (t *track) atEnd() bool  { return t.steps.To == t.length }
func (t *track) vacate()      { t.steps.To = 0 }
