package picture

import (
	"bytes"
	"image"
	"image/draw"
	"testing"

	xdraw "golang.org/x/image/draw"
)

func asImage(r raster) *image.RGBA {
	m := image.NewRGBA(image.Rect(0, 0, r.width, r.height))
	for i := range r.width * r.height {
		copy(m.Pix[4*i:], r.pixels[channels*i:][:channels])
		m.Pix[4*i+channels] = opaque
	}
	return m
}

// byLibraries decodes a file and lays it on white, with none of our code.
func byLibraries(data []byte) (raster, error) {
	decoded, _, err := image.Decode(bytes.NewReader(data))
	if err != nil {
		return raster{}, err
	}
	page := image.NewRGBA(decoded.Bounds())
	draw.Draw(page, page.Rect, image.White, image.Point{}, draw.Src)
	draw.Draw(page, page.Rect, decoded, image.Point{}, draw.Over)
	return flatten(page)
}

// A failure here is good news: a part of this package can go.
func TestWhereLibrariesFallShort(t *testing.T) {
	beyond := func(what string, tolerance int, theirs, ours raster) {
		if levels := largestDifference(theirs.pixels, ours.pixels); levels > tolerance {
			t.Logf("%s: %d levels away", what, levels)
		} else {
			t.Errorf("%s: the library now serves", what)
		}
	}
	// Ours are within 3 and 1 levels of Pillow's for the lossy files, and equal for the other.
	for name, tolerance := range map[string]int{"lossy/420.jpg": 6, "lossy/lossy.webp": 2, "exact/every-alpha.png": 0} {
		data := read(t, "pictures/"+name)
		beyond(name, tolerance, must(byLibraries(data)), decodeOnly(data))
	}

	screen := decodeOnly(read(t, "screens/checkout-1280x720.png"))
	scaled := image.NewRGBA(image.Rect(0, 0, 1280, 704))
	xdraw.CatmullRom.Scale(scaled, scaled.Rect, asImage(screen), image.Rect(0, 0, 1280, 720), xdraw.Src, nil)
	beyond("resizing", 0, must(flatten(scaled)), screen.resize(1280, 704))

	for _, name := range []string{"progressive-restarts.jpg", "motion.jpg"} {
		if _, err := byLibraries(read(t, "pictures/lossy/"+name)); err == nil {
			t.Errorf("%s: the library now reads it", name)
		}
	}
}
