package picture

import (
	"bytes"
	"image/jpeg"
	"image/png"
	"io"
	"testing"

	"github.com/klauspost/compress/flate"

	"github.com/s1q/s1q/engine/internal/inflate"
)

func BenchmarkDecode(b *testing.B) {
	small, large := read(b, "screens/checkout-1280x720.png"), read(b, "screens/builds-1920x1080.png")
	var lossy bytes.Buffer
	if err := jpeg.Encode(&lossy, must(png.Decode(bytes.NewReader(small))), nil); err != nil {
		b.Fatal(err)
	}
	run := func(name string, data []byte, resizePixels int) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				must(decode(data, Limits{Pixels: defaults.Pixels, ResizePixels: resizePixels}))
			}
		})
	}
	run("png-1280x720", small, 0)
	run("jpeg-1280x720", lossy.Bytes(), 0)
	run("png-1920x1080", large, 0)
	run("png-1920x1080-capped", large, 1<<20)
	b.Run("image-png-alone-1280x720", func(b *testing.B) {
		for b.Loop() {
			must(png.Decode(bytes.NewReader(small)))
		}
	})
}

// The portable loops against the assembly, on one core.
func BenchmarkResize(b *testing.B) {
	source, f := noise(1280, 720), newFilter(720, 704)
	row := make([]byte, source.stride())
	b.Run("portable", func(b *testing.B) {
		for b.Loop() {
			f.down(row, source.pixels, 0, 0)
		}
	})
	b.Run("vector", func(b *testing.B) {
		for b.Loop() {
			f.down(row, source.pixels, 0, f.downVector(row, source.pixels, 0))
		}
	})
}

// One iteration refuses every bad image.
func BenchmarkRefusals(b *testing.B) {
	tests := refusals(b)
	for b.Loop() {
		for _, test := range tests {
			_, _ = decode(test.data, defaults)
		}
	}
}

func BenchmarkInflate(b *testing.B) {
	p := &pngFile{data: read(b, "screens/checkout-1280x720.png")}
	must(p.open())
	stream, out := p.compressed()[zlibHeader:], make([]byte, p.height*p.lineBytes())
	b.Run("ours", func(b *testing.B) {
		for b.Loop() {
			must(0, inflate.New(stream).Fill(out, 0))
		}
	})
	b.Run("klauspost", func(b *testing.B) {
		for b.Loop() {
			must(io.ReadFull(flate.NewReader(bytes.NewReader(stream)), out))
		}
	})
}
