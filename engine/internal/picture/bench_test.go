package picture

import (
	"bytes"
	"image/jpeg"
	"image/png"
	"testing"
)

func BenchmarkDecode(b *testing.B) {
	small, large := read(b, "screens/checkout-1280x720.png"), read(b, "screens/builds-1920x1080.png")
	var lossy bytes.Buffer
	if err := jpeg.Encode(&lossy, must(png.Decode(bytes.NewReader(small))), nil); err != nil {
		b.Fatal(err)
	}
	decode := func(name string, data []byte, resizePixels int) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				must(Decode(data, Limits{Pixels: defaults.Pixels, ResizePixels: resizePixels}))
			}
		})
	}
	decode("png-1280x720", small, 0)
	decode("jpeg-1280x720", lossy.Bytes(), 0)
	decode("png-1920x1080", large, 0)
	decode("png-1920x1080-capped", large, 1<<20)
	b.Run("image-png-alone-1280x720", func(b *testing.B) {
		for b.Loop() {
			must(png.Decode(bytes.NewReader(small)))
		}
	})
}

// One iteration refuses every bad image.
func BenchmarkRefusals(b *testing.B) {
	tests := refusals(b)
	for b.Loop() {
		for _, test := range tests {
			_, _ = Decode(test.data, defaults)
		}
	}
}
