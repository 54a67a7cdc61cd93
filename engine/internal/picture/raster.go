package picture

import (
	"runtime"
	"sync"
)

const channels = 3

// raster is 8-bit RGB, row by row.
type raster struct {
	width, height int
	pixels        []byte
}

func newRaster(width, height int) raster {
	return raster{width, height, make([]byte, width*height*channels)}
}

func (r raster) stride() int { return r.width * channels }

func (r raster) row(y int) []byte { return r.pixels[y*r.stride() : (y+1)*r.stride()] }

// smallestBand is the fewest pixels that are worth a goroutine.
const smallestBand = 1 << 17

// inBands shares the raster's rows among the cores, and waits for them.
func (r raster) inBands(work func(top, bottom int)) {
	bands := max(1, min(runtime.GOMAXPROCS(0), r.width*r.height/smallestBand))
	var others sync.WaitGroup
	for band := 1; band < bands; band++ {
		others.Go(func() { work(r.height*band/bands, r.height*(band+1)/bands) })
	}
	work(0, r.height/bands)
	others.Wait()
}

// fill writes each row, on several cores.
func (r raster) fill(write func(row []byte, y int)) raster {
	r.inBands(func(top, bottom int) {
		for y := top; y < bottom; y++ {
			write(r.row(y), y)
		}
	})
	return r
}

func clampToByte(value int32) byte { return byte(min(max(value, 0), 255)) }
