package picture

import (
	"crypto/rand"
	"encoding/binary"
	"runtime"
	"sync"

	"github.com/minio/highwayhash"
	"golang.org/x/sync/errgroup"
)

const bandRows = 32

// resizer makes a picture band by band, on several cores. A band starts once the rows that it reads
// have been decoded, so little is left to do when the decoder ends.
type resizer struct {
	size    Size
	filters func() (across, down *filter) // nil where a side keeps its length
	out     func() raster
	digests []byte // one for each band
	started int    // rows of out
	bands   errgroup.Group
}

func newResizer(from, to Size) *resizer {
	r := &resizer{size: to, digests: make([]byte, (to.Height+bandRows-1)/bandRows*highwayhash.Size)}
	// Both are made on first use, so that the decoder need not wait for them.
	r.out = sync.OnceValue(func() raster { return newRaster(to.Width, to.Height) })
	r.filters = sync.OnceValues(func() (across, down *filter) {
		if to.Width != from.Width {
			across = newFilter(from.Width, to.Width)
		}
		if to.Height != from.Height {
			down = newFilter(from.Height, to.Height)
		}
		return across, down
	})
	r.bands.SetLimit(runtime.GOMAXPROCS(0))
	return r
}

// take starts the bands that need no more of the source than these first rows.
func (r *resizer) take(source raster) {
	for r.started < r.size.Height {
		top, bottom := r.started, min(r.started+bandRows, r.size.Height)
		from, to := top, bottom
		if _, down := r.filters(); down != nil {
			from, to = int(down.first[top]), int(down.first[bottom-1])+down.taps
		}
		if to > source.height {
			return
		}
		r.bands.Go(func() error {
			r.makeBand(top, bottom, source.rows(from, to))
			return nil
		})
		r.started = bottom
	}
}

// makeBand goes across and then down, and rounds to 8 bits after each.
func (r *resizer) makeBand(top, bottom int, source raster) {
	across, down := r.filters()
	if across != nil {
		wide := source
		source = newRaster(r.size.Width, wide.height)
		for y := range wide.height {
			across.across(source.row(y), wide.row(y), across.acrossVector(source.row(y), wide.row(y)))
		}
	}
	band := r.out().rows(top, bottom)
	if down == nil {
		copy(band.pixels, source.pixels)
	} else {
		for y := top; y < bottom; y++ {
			first := int(down.first[y] - down.first[top])
			row, window := band.row(y-top), source.rows(first, first+down.taps).pixels
			down.down(row, window, y, down.downVector(row, window, y))
		}
	}
	digest := highwayhash.Sum(band.pixels, digestKey[:])
	copy(r.digests[top/bandRows*highwayhash.Size:], digest[:])
}

// wait returns when the bands that have started are made.
func (r *resizer) wait() { _ = r.bands.Wait() }

// finish takes the whole source.
func (r *resizer) finish(source raster) *Picture {
	r.take(source)
	r.wait()
	digest := highwayhash.Sum(binary.LittleEndian.AppendUint64(r.digests, uint64(r.size.Width)), digestKey[:])
	return &Picture{Size: r.size, Pixels: r.out().pixels, Digest: digest}
}

// A secret key leaves no way to craft two pictures with one digest, at several times the speed
// of SHA-256.
var digestKey = func() (key [highwayhash.Size]byte) {
	_, _ = rand.Read(key[:]) // It never fails.
	return key
}()
