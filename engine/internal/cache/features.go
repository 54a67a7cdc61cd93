package cache

import (
	"slices"

	"github.com/s1q/s1q/engine/device"
)

// TailRows is the most feature rows that a snapshot holds: those of its image's last tokens,
// which lie past the boundary.
const TailRows = blockTokens - 1

// Image is the place of a picture in a prompt.
type Image struct {
	Digest         [32]byte // of its pixels and its shape
	Offset, Tokens int
}

func (i Image) end() int {
	return i.Offset + i.Tokens
}

type imageKey struct {
	scope scope
	image Image
}

// features is the tower's output for one image, or the end of it.
type features struct {
	key       imageKey
	rows      []device.FeatureRow // of the image's last len(rows) tokens
	leases    []*Lease
	snapshots int
	encoding  bool
}

func (l *Lease) joinImages() {
	for _, image := range l.input.Images {
		key := imageKey{l.input.scope(), image}
		f := l.cache.images[key]
		if f == nil {
			f = &features{key: key}
			l.cache.images[key] = f
		}
		f.leases, l.images = append(f.leases, l), append(l.images, f)
	}
}

func (l *Lease) leaveImages() {
	for _, f := range l.images {
		f.leases = slices.DeleteFunc(f.leases, func(other *Lease) bool { return other == l })
	}
	l.trimImages()
}

func (l *Lease) trimImages() {
	for _, f := range l.images {
		l.cache.trim(f)
	}
}

// trim frees the rows that no lease or snapshot has a use for. A lease that still needs rows for
// one image holds none of another, so leases never wait for each other in a circle.
func (c *Cache) trim(f *features) {
	keep := 0
	if f.snapshots > 0 {
		keep = f.key.image.end() % blockTokens
	}
	for _, l := range f.leases {
		if !l.lacks(f) && !slices.ContainsFunc(l.images, l.mustEncode) {
			keep = max(keep, l.tokensLeft(f))
		}
	}
	if spare := len(f.rows) - keep; spare > 0 {
		c.rows.release(f.rows[:spare]...)
		f.rows = slices.Clone(f.rows[spare:])
	}
	if len(f.leases) == 0 && f.snapshots == 0 && !f.encoding {
		delete(c.images, f.key)
	}
}

// tokensLeft counts the image's tokens that the lease has yet to compute.
func (l *Lease) tokensLeft(f *features) int {
	image := f.key.image
	return min(max(image.end()-l.position(), 0), image.Tokens)
}

func (l *Lease) lacks(f *features) bool {
	return l.tokensLeft(f) > len(f.rows)
}

func (l *Lease) mustEncode(f *features) bool {
	return l.lacks(f) && !f.encoding
}

// NeedsTower reports whether the lease has image tokens to compute whose features are missing.
func (l *Lease) NeedsTower() bool {
	return slices.ContainsFunc(l.images, l.lacks)
}

// ToEncode numbers the images whose features are missing, and which are not in the tower yet.
func (l *Lease) ToEncode() (images []int) {
	for i, f := range l.images {
		if l.mustEncode(f) {
			images = append(images, i)
		}
	}
	return images
}

// featureRuns places the features of the image tokens among the prompt's [from, to).
func (l *Lease) featureRuns(from, to int) (runs []device.FeatureRun) {
	for _, f := range l.images {
		image := f.key.image
		first := max(from, image.Offset)
		for token := first; token < min(to, image.end()); token++ {
			row := f.rows[len(f.rows)-(image.end()-token)]
			if last := len(runs) - 1; token > first && runs[last].First+device.FeatureRow(runs[last].Count) == row {
				runs[last].Count++
			} else {
				runs = append(runs, device.FeatureRun{Offset: token - from, Count: 1, First: row})
			}
		}
	}
	return runs
}

// Encoding is an image on its way through the tower.
type Encoding struct {
	Rows []device.FeatureRow

	cache *Cache
	image *features
}

// Encode takes rows for all the images of ToEncode, or for none while other images hold too many.
func (l *Lease) Encode() (encodings []*Encoding) {
	c, images, needed := l.cache, l.ToEncode(), 0
	for _, i := range images {
		needed += l.input.Images[i].Tokens
	}
	if len(c.rows.free) < needed+headroom(l.input.Priority, needed, c.spare.FeatureRows) {
		return nil
	}
	for _, i := range images {
		tokens := l.input.Images[i].Tokens
		l.images[i].encoding = true
		encodings = append(encodings, &Encoding{Rows: c.rows.take(make([]device.FeatureRow, 0, tokens), tokens), cache: c, image: l.images[i]})
	}
	return encodings
}

// Wanted reports whether any lease still has this image.
func (e *Encoding) Wanted() bool {
	return len(e.image.leases) > 0
}

// Commit offers the rows, now written, to the leases. No batch may be running.
func (e *Encoding) Commit() {
	e.image.rows, e.Rows = e.Rows, e.image.rows
	e.Abandon()
}

// Abandon gives the rows back.
func (e *Encoding) Abandon() {
	e.cache.rows.release(e.Rows...)
	e.image.encoding = false
	e.cache.trim(e.image)
}
