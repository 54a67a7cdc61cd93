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

func (i *Image) end() int {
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

func (c *Cache) joinImage(l *Lease) {
	key := imageKey{l.prompt.scope(), *l.prompt.Image}
	if l.image = c.images[key]; l.image == nil {
		l.image = &features{key: key}
		c.images[key] = l.image
	}
	l.image.leases = append(l.image.leases, l)
}

func (c *Cache) leaveImage(l *Lease) {
	l.image.leases = slices.DeleteFunc(l.image.leases, func(other *Lease) bool { return other == l })
	c.trim(l.image)
}

// trim frees the rows that no lease or snapshot has a use for.
func (c *Cache) trim(f *features) {
	keep := 0
	if f.snapshots > 0 {
		keep = min(f.key.image.end()%blockTokens, len(f.rows))
	}
	for _, l := range f.leases {
		if !l.NeedsTower() {
			keep = max(keep, l.imageTokensLeft())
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

func (l *Lease) imageTokensLeft() int {
	image := l.prompt.Image
	return min(max(image.end()-l.position(), 0), image.Tokens)
}

// NeedsTower reports whether the lease has image tokens to compute whose features are missing.
func (l *Lease) NeedsTower() bool {
	return l.image != nil && l.imageTokensLeft() > len(l.image.rows)
}

// featureRuns places the features of the image tokens among the prompt's [from, to).
func (l *Lease) featureRuns(from, to int) []device.FeatureRun {
	if l.image == nil {
		return nil
	}
	var runs []device.FeatureRun
	image, rows := l.prompt.Image, l.image.rows
	for token := max(from, image.Offset); token < min(to, image.end()); token++ {
		row := rows[len(rows)-(image.end()-token)]
		if last := len(runs) - 1; last >= 0 && runs[last].First+device.FeatureRow(runs[last].Count) == row {
			runs[last].Count++
		} else {
			runs = append(runs, device.FeatureRun{Offset: token - from, Count: 1, First: row})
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

// BeingEncoded reports whether the lease's image is in the tower already.
func (l *Lease) BeingEncoded() bool {
	return l.image.encoding
}

// Encode takes rows for the lease's image. It returns nil while other images hold too many.
func (l *Lease) Encode() *Encoding {
	c, tokens := l.cache, l.prompt.Image.Tokens
	if len(c.rows.free) < tokens {
		return nil
	}
	l.image.encoding = true
	return &Encoding{Rows: c.rows.take(make([]device.FeatureRow, 0, tokens), tokens), cache: c, image: l.image}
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
