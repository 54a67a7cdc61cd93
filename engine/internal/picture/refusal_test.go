package picture

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"image"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/s1q/s1q/engine/internal/inputtest"
	"github.com/s1q/s1q/messages"
)

func craftPNG(width, height int, colourType byte, lines []byte) []byte {
	chunk := func(kind string, content []byte) []byte {
		body := append([]byte(kind), content...)
		framed := append(binary.BigEndian.AppendUint32(nil, uint32(len(content))), body...)
		return binary.BigEndian.AppendUint32(framed, crc32.ChecksumIEEE(body))
	}
	header := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(width)), uint32(height))
	var compressed bytes.Buffer
	writer := zlib.NewWriter(&compressed)
	must(writer.Write(lines))
	_ = writer.Close()
	return slices.Concat([]byte(pngSignature), chunk("IHDR", append(header, 8, colourType, 0, 0, 0)),
		chunk("IDAT", compressed.Bytes()), chunk("IEND", nil))
}

// overwrite replaces the bytes at an offset from a marker.
func overwrite(data []byte, marker string, offset int, with ...byte) []byte {
	data = slices.Clone(data)
	copy(data[bytes.Index(data, []byte(marker))+offset:], with)
	return data
}

type refusal struct {
	data []byte
	code messages.Code
	says string
}

func refusals(t testing.TB) map[string]refusal {
	const invalid, tooLarge = messages.CodeInvalid, messages.CodeTooLarge
	screenshot, jpeg := read(t, "screens/builds-1920x1080.png"), read(t, "pictures/lossy/420.jpg")
	photograph := encodePNG(&image.Gray{Pix: noise(1000, 700).pixels, Stride: 3000, Rect: image.Rect(0, 0, 3000, 700)})
	costly := overwrite(read(t, "pictures/lossy/progressive-rows.jpg"), "\xff\xc2", 5, 0x20, 0, 0x20, 0)
	scan := []byte{0xff, 0xda, 0, 2}
	return map[string]refusal{
		"empty":           {nil, invalid, "0 bytes are not an image"},
		"a web page":      {[]byte("<html>"), invalid, "send PNG, JPEG or WebP"},
		"truncated PNG":   {photograph[:len(photograph)-100], invalid, "truncated"},
		"damaged PNG":     {overwrite(screenshot, "IDAT", 100, 1, 2, 3), invalid, `"IDAT" chunk is damaged`},
		"missing rows":    {craftPNG(4, 4, pngRGB, make([]byte, 20)), invalid, "truncated"},
		"unknown filter":  {craftPNG(1, 1, pngRGB, []byte{9, 0, 0, 0}), invalid, "unknown filter 9"},
		"no pixels":       {craftPNG(0, 7, pngRGB, nil), invalid, "0×7"},
		"animated PNG":    {read(t, "pictures/refused/animated.png"), invalid, "is animated"},
		"animated WebP":   {read(t, "pictures/refused/animated.webp"), invalid, "is animated"},
		"animated GIF":    {read(t, "pictures/refused/animated.gif"), invalid, "GIF is not supported"},
		"wide":            {encodePNG(image.NewGray(image.Rect(0, 0, 201, 1))), invalid, "aspect ratio above 200"},
		"tall":            {encodePNG(image.NewGray(image.Rect(0, 0, 20, 50000))), invalid, "aspect ratio above 200"},
		"huge PNG":        {craftPNG(50000, 50000, pngRGB, nil), tooLarge, "50000×50000"},
		"overflowing PNG": {craftPNG(1<<32-1, 1<<32-1, pngRGB, nil), tooLarge, "limit of 67108864, which is the setting limits.pixels"},
		"huge JPEG":       {overwrite(jpeg, "\xff\xc0", 5, 0xc3, 0x50, 0xc3, 0x50), tooLarge, "50000×50000"},
		"huge WebP":       {overwrite(read(t, "pictures/exact/lossless.webp"), "VP8L", 9, 0xff, 0xff, 0xff, 0x0f), tooLarge, "16384×16384"},
		// The frame is huge, but the canvas before it is not.
		"huge WebP frame": {overwrite(read(t, "pictures/lossy/lossy-alpha.webp"), "VP8 ", 14, 0xff, 0x3f, 0xff, 0x3f), invalid, "invalid format"},
		"costly JPEG":     {slices.Concat(costly, make([]byte, 1<<17)), tooLarge, "limits.pixels allows 1024 MiB"},
		"hollow PNG":      {craftPNG(4096, 4096, pngRGB, nil), invalid, "too short for its 4096×4096"},
		"hollow JPEG":     {overwrite(jpeg, "\xff\xc0", 5, 0x10, 0, 0x10, 0), invalid, "too short for its 4096×4096"},
		"endless scans":   {slices.Concat(jpeg[:len(jpeg)-2], bytes.Repeat(scan, maxScans), jpeg[len(jpeg)-2:]), invalid, "more than 100 scans"},
	}
}

func allocatedBy(run func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	run()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestBadImagesAreRefusedCheaply(t *testing.T) {
	for name, test := range refusals(t) {
		var err error
		if allocated := allocatedBy(func() { _, err = decode(test.data, defaults) }); allocated > 1<<20 {
			t.Errorf("%s: allocated %d bytes", name, allocated)
		}
		if !errors.Is(err, test.code) || !strings.Contains(err.Error(), "state.image: ") || !strings.Contains(err.Error(), test.says) {
			t.Errorf("%s: got %v, want %s saying %q", name, err, test.code, test.says)
		}
	}
}

func TestEveryTruncationIsRefused(t *testing.T) {
	const longestSignature = 12
	for _, path := range append(files(t, "pictures/exact/*"), files(t, "pictures/lossy/*")...) {
		data := inputtest.Read(t, path)
		for length := longestSignature; length < len(data); length++ {
			if _, err := decode(data[:length], defaults); err == nil || !strings.Contains(err.Error(), "truncated") {
				t.Fatalf("%s cut to %d of %d bytes: %v", path, length, len(data), err)
			}
		}
	}
}

func TestErrorsNameTheImageAmongSeveral(t *testing.T) {
	good := read(t, "pictures/exact/rgb-8.png")
	if _, err := Open([][]byte{good, good[:40], good}, defaults); err == nil || !strings.Contains(err.Error(), "image 2: cannot read the PNG") {
		t.Error(err)
	}
}

func TestDecodingBytesBoundsTheMemory(t *testing.T) {
	for _, path := range slices.Concat(files(t, "pictures/large/*"), files(t, "pictures/ordinary/*"), files(t, "screens/*.png")) {
		for _, limits := range []Limits{defaults, {Pixels: defaults.Pixels, ResizePixels: 1 << 16}} {
			f := must(Open([][]byte{inputtest.Read(t, path)}, limits))[0]
			if allocated := allocatedBy(func() { must(f.Decode()) }); int64(allocated) > f.DecodingBytes() {
				t.Errorf("%s: allocated %d bytes, past the bound of %d", path, allocated, f.DecodingBytes())
			}
		}
	}
}

func FuzzOrientation(f *testing.F) {
	for _, path := range files(f, "pictures/exact/exif-*.webp") {
		data := inputtest.Read(f, path)
		f.Add(data[bytes.LastIndex(data, []byte("EXIF"))+8:])
	}
	stored := noise(3, 2)
	f.Fuzz(func(t *testing.T, exif []byte) {
		upright := readOrientation(exif).upright(stored)
		if !slices.Equal(slices.Sorted(slices.Values(upright.pixels)), slices.Sorted(slices.Values(stored.pixels))) {
			t.Error("turning changed the pixels")
		}
	})
}

func FuzzDecode(f *testing.F) {
	for _, path := range files(f, "pictures/*/*") {
		f.Add(inputtest.Read(f, path))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := decode(data, Limits{Pixels: 1 << 16})
		if err == nil && (p.Width*p.Height < smallestArea || len(p.Pixels) != p.Width*p.Height*channels) {
			t.Errorf("%d bytes for %d×%d pixels", len(p.Pixels), p.Width, p.Height)
		}
		if _, ok := errors.AsType[*messages.Error](err); err != nil && (!ok || strings.Contains(err.Error(), "decoder failed")) {
			t.Error(err)
		}
	})
}
