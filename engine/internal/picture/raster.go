package picture

import (
	"fmt"
	"image"
	"image/color"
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

// samples says where a pixel's colours lie in a decoder's rows.
type samples struct {
	// step is the bytes of a pixel; spacing is from one colour to the next, 0 for grey.
	step, spacing int
}

var (
	grey8  = samples{step: 1}
	rgba8  = samples{step: 4, spacing: 1}
	rgba16 = samples{step: 8, spacing: 2} // big-endian, so this takes the high bytes
)

func (s samples) toRGB(row, source []byte) {
	for at, from := 0, 0; at+channels <= len(row); at, from = at+channels, from+s.step {
		row[at], row[at+1], row[at+2] = source[from], source[from+s.spacing], source[from+2*s.spacing]
	}
}

// flatten converts as Pillow does: alpha is dropped, so hidden colours show. That takes the raw
// samples, because image.Image's own accessors premultiply.
func flatten(decoded image.Image) (raster, error) {
	out := newRaster(decoded.Bounds().Dx(), decoded.Bounds().Dy())
	pick := func(s samples, source []byte, stride int) (raster, error) {
		return out.fill(func(row []byte, y int) { s.toRGB(row, source[y*stride:]) }), nil
	}
	switch m := decoded.(type) {
	case *image.Gray:
		return pick(grey8, m.Pix, m.Stride)
	case *image.RGBA: // Decoders use the premultiplied types for opaque images only.
		return pick(rgba8, m.Pix, m.Stride)
	case *image.NRGBA:
		return pick(rgba8, m.Pix, m.Stride)
	case *image.RGBA64:
		return pick(rgba16, m.Pix, m.Stride)
	case *image.NRGBA64:
		return pick(rgba16, m.Pix, m.Stride)
	case *image.Paletted:
		return out.fill(paletteRows(m)), nil
	case *image.CMYK:
		return out.fill(cmykRows(m)), nil
	default:
		return raster{}, fmt.Errorf("its pixel format, %T, is not supported", decoded)
	}
}

func paletteRows(m *image.Paletted) func(row []byte, y int) {
	var palette [256][channels]byte
	for i, entry := range m.Palette {
		// The model leaves an NRGBA as it is, and the other entries are opaque.
		c, _ := color.NRGBAModel.Convert(entry).(color.NRGBA)
		palette[i] = [channels]byte{c.R, c.G, c.B}
	}
	return func(row []byte, y int) {
		for x, index := range m.Pix[y*m.Stride:][:len(row)/channels] {
			*(*[channels]byte)(row[x*channels:]) = palette[index]
		}
	}
}

func cmykRows(m *image.CMYK) func(row []byte, y int) {
	return func(row []byte, y int) {
		for x := range len(row) / channels {
			inks := m.Pix[y*m.Stride+4*x:]
			for c := range channels {
				row[x*channels+c] = byte((int(255-inks[c])*int(255-inks[3]) + 127) / 255)
			}
		}
	}
}

func clampToByte(value int32) byte { return byte(min(max(value, 0), 255)) }
