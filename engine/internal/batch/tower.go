package batch

import (
	"slices"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/cache"
)

const (
	// evenPatches is the size of image at which attention costs as much as the rest of the tower.
	evenPatches = 6144
	// patchesPerToken makes a pass of the tower about as long as a language pass. At 2,048 tokens
	// that is one 1920×1080 screenshot, or three of 1280×720.
	patchesPerToken = 10
)

// tower packs one priority's images, and spreads a large one over several passes. Meanwhile much
// smaller ones overtake it on a second track, and it gets a pass after each batch of those.
type tower struct {
	main, passing imageTrack
	overtaken     bool // the last pass ended a batch on the passing track
}

// imageTrack holds images that have their feature rows. The first of them are its batch.
type imageTrack struct {
	track
	images []encoding
	batch  device.ImageBatch
}

type encoding struct {
	*cache.Encoding
	image device.Image
}

func newTower(priority cache.Priority, capacity device.Capacity, steps int) tower {
	main, passing := newTracks(priority, capacity, steps)
	return tower{main: imageTrack{track: main}, passing: imageTrack{track: passing}}
}

// next returns the track whose batch is to run, for about as long as these tokens would take, or nil.
func (t *tower) next(offers []offer, adapters *adapterSet, tokens int) *imageTrack {
	budget := patchesPerToken * tokens
	switch {
	case len(t.main.images) == 0:
		t.main.load(due(offers), budget, func([]device.Image) bool { return true })
	case len(t.passing.images) == 0 && !t.overtaken:
		t.passing.load(due(offers), budget, t.mayOvertake)
	}
	chosen := &t.passing
	if len(chosen.images) == 0 {
		chosen = &t.main
	}
	if len(chosen.images) == 0 {
		return nil
	}
	chosen.prepare(adapters, budget)
	t.overtaken = chosen == &t.passing && chosen.atEnd()
	return chosen
}

func (t *tower) dropUnwanted() {
	t.main.dropUnwanted()
	t.passing.dropUnwanted()
}

func (t *tower) mayOvertake(images []device.Image) bool {
	ahead := 0
	for _, e := range t.main.images {
		ahead += towerCost(e.image)
	}
	return towerCost(images...) < ahead/2 &&
		!slices.ContainsFunc(images, func(image device.Image) bool { return image.Patches() > t.passing.capacity.Patches })
}

// due lists the jobs that would be in the next language pass if their images were encoded. The
// tower runs no further ahead, since features hold memory.
func due(offers []offer) (tasks []*task) {
	tokens, counted := 0, map[*Ticket]bool{}
	for _, o := range offers {
		if tokens >= o.limit || counted[o.Ticket] {
			continue
		}
		counted[o.Ticket] = true
		if waiting := o.needsTower(); waiting != nil {
			tasks = append(tasks, waiting)
		} else {
			tokens = min(tokens+o.tasks[0].lease.Remaining(), o.limit)
		}
	}
	return tasks
}

// load takes on jobs' images. It stops at the first that do not fit, so that large ones are not
// passed over.
func (t *imageTrack) load(tasks []*task, budget int, eligible func([]device.Image) bool) {
	var first *Ticket
	cost := 0
	for _, task := range tasks {
		ticket := task.ticket
		images := ticket.images(task.lease.ToEncode())
		if len(images) == 0 || !eligible(images) {
			continue
		}
		if cost += towerCost(images...); first != nil && (!ticket.joins(first) || cost > budget) {
			return
		}
		encodings := task.lease.Encode()
		if encodings == nil {
			return
		}
		for i, e := range encodings {
			images[i].Adapter, images[i].Features = ticket.spec.Adapter.Weights, e.Rows
			t.images = append(t.images, encoding{e, images[i]})
		}
		if ticket.begin(); first == nil {
			first = ticket
		}
	}
}

// prepare sets the steps of the next pass, after making a batch if none is under way.
func (t *imageTrack) prepare(adapters *adapterSet, budget int) {
	if len(t.batch.Images) == 0 {
		cost, patches := 0, 0
		for i, e := range t.images[:min(len(t.images), t.capacity.Images)] {
			cost, patches = cost+towerCost(e.image), patches+e.image.Patches()
			if i > 0 && (cost > budget || patches > t.capacity.Patches || !adapters.admits(e.image.Adapter)) {
				break
			}
			adapters.add(e.image.Adapter)
			t.batch.Images = append(t.batch.Images, e.image)
		}
	}
	// A batch that has paused may have lost its slots, and gets them again.
	for _, image := range t.batch.Images {
		adapters.add(image.Adapter)
	}
	t.batch.Steps = t.advance(towerCost(t.batch.Images...), budget)
}

// tokens is the work of the pass, in tokens of the language model.
func (t *imageTrack) tokens() int {
	return t.share(towerCost(t.batch.Images...)) / patchesPerToken
}

// settle follows a pass, and counts the images that it finished.
func (t *imageTrack) settle() int {
	if !t.atEnd() {
		return 0
	}
	finished := len(t.batch.Images)
	t.end(finished, (*cache.Encoding).Commit)
	return finished
}

func (t *imageTrack) dropUnwanted() {
	if !slices.ContainsFunc(t.images, encoding.Wanted) {
		t.end(len(t.images), (*cache.Encoding).Abandon)
	}
}

// end takes the first images off the track, and with them its batch.
func (t *imageTrack) end(count int, each func(*cache.Encoding)) {
	for _, e := range t.images[:count] {
		each(e.Encoding)
	}
	t.images = slices.Delete(t.images, 0, count)
	t.batch.Images = nil
	t.vacate()
}

// towerCost is the images' work, in patches of a small image.
func towerCost(images ...device.Image) (cost int) {
	for _, image := range images {
		patches := image.Patches()
		cost += patches + patches*patches/evenPatches
	}
	return cost
}
