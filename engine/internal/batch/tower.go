package batch

import (
	"slices"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/cache"
)

const (
	// evenPatches is the size of image at which attention costs as much as the rest of the tower.
	evenPatches = 6144
	// patchesPerToken makes a pass of the tower about as long as a full language pass. At 2,048
	// tokens that is one 1920×1080 screenshot, or three of 1280×720.
	patchesPerToken = 10
)

// tower packs images, and spreads a large one over several passes.
type tower struct {
	capacity device.Capacity
	steps    int

	batch     device.ImageBatch
	encodings []*cache.Encoding // one for each image
	stride    int               // steps in a pass
}

// next plans a pass, going on with the images under way or else starting on those of jobs.
func (t *tower) next(jobs []*Job) bool {
	if !slices.ContainsFunc(t.encodings, (*cache.Encoding).Wanted) {
		t.end((*cache.Encoding).Abandon)
		t.pack(jobs)
	}
	if len(t.encodings) == 0 {
		return false
	}
	from := t.batch.Steps.To
	t.batch.Steps = device.Steps{From: from, To: min(from+t.stride, t.steps)}
	return true
}

// settle follows a pass, and counts the images that it finished.
func (t *tower) settle() int {
	if t.batch.Steps.To < t.steps {
		return 0
	}
	images := len(t.encodings)
	t.end((*cache.Encoding).Commit)
	return images
}

func (t *tower) end(each func(*cache.Encoding)) {
	for _, encoding := range t.encodings {
		each(encoding)
	}
	t.batch, t.encodings = device.ImageBatch{}, nil
}

// pack stops at the first image that does not fit, so that a large one is not passed over.
func (t *tower) pack(jobs []*Job) {
	var first *Job
	budget, cost, patches := patchesPerToken*t.capacity.Tokens, 0, 0
	for _, job := range jobs {
		i := slices.IndexFunc(job.prompts, func(p *prompt) bool { return p.lease.NeedsTower() })
		if i < 0 || job.ctx.Err() != nil || job.prompts[i].lease.BeingEncoded() {
			continue
		}
		image := *job.spec.Image
		if first != nil && (!job.joins(first) || len(t.encodings) == t.capacity.Images ||
			cost+towerCost(image) > budget || patches+image.Patches() > t.capacity.Patches) {
			return
		}
		encoding := job.prompts[i].lease.Encode()
		if encoding == nil {
			return
		}
		if first == nil {
			first = job
		}
		job.begin()
		image.Features = encoding.Rows
		cost, patches = cost+towerCost(image), patches+image.Patches()
		t.batch.Adapter, t.batch.Images = job.spec.Adapter, append(t.batch.Images, image)
		t.encodings = append(t.encodings, encoding)
		t.stride = max(t.steps*budget/cost, 1)
	}
}

// towerCost is an image's work, in patches of a small image.
func towerCost(image device.Image) int {
	patches := image.Patches()
	return patches + patches*patches/evenPatches
}
