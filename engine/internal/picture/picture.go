// Package picture decodes an image as people see it, upright and on white, and resizes it to the
// pixels that the reference, Pillow followed by torchvision, gives the model.
//
// image/png, image/jpeg and x/image/webp do the decoding. Each part that is ours stays for a
// reason that TestWhereLibrariesFallShort or a benchmark shows:
//
//   - resize.go: x/image/draw's bicubic is not torchvision's. The assembly is many times faster than Go.
//   - planes.go and flatten.go: Go's colour conversion and compositing are not Pillow's.
//   - jpeg_luma.go and jpeg_bits.go: image/jpeg cannot read a progressive file with restart markers.
//   - screenshot.go and unfilter.go: they take a fraction of the time of image/png, and use several cores.
//   - orientation.go: Go has no EXIF reader, and bep/imagemeta 1.1 misses that of exif-marked.webp.
//   - The walks over chunks and segments: the libraries find a cut or an animation only after
//     allocating every pixel, if at all.
package picture

import (
	"bytes"
	"errors"
	"fmt"
	"math"

	"github.com/s1q/s1q/messages"
)

// Limits bound the work that an image may cause.
type Limits struct {
	// Pixels is the most that a file may declare.
	Pixels int
	// ResizePixels scales larger images down to about this area, for speed. It is the
	// reference's max_pixels; 0 leaves that to the model.
	ResizePixels int
	// LeastArea and MostArea are the model's bounds on a resized picture. 0 is Qwen3.5's: 65,536
	// and 16,777,216.
	LeastArea, MostArea int
	// Tokens, if set, is Gemma's budget, which takes the place of those bounds: every picture is
	// scaled to fill it.
	Tokens int
}

// decodingBytes is the most memory for one image. At the limit on pixels, only progressive JPEGs
// with all their chroma and interlaced 16-bit PNGs need more.
func (l Limits) decodingBytes() int64 {
	const perPixel, least = 16, 1 << 30
	return max(perPixel*min(int64(l.Pixels), math.MaxInt64/perPixel), least)
}

// Size is an image's, in pixels.
type Size struct{ Width, Height int }

// Grid is a resized image's size in tokens.
type Grid struct{ Columns, Rows int }

// Tokens counts the image tokens that stand for the picture in a prompt.
func (g Grid) Tokens() int { return g.Columns * g.Rows }

// Picture is a resized image.
type Picture struct {
	Size
	Pixels []byte // RGB, row by row
	// Digest identifies the size and pixels, whatever file they came in, within this process.
	Digest [32]byte
}

// File is an image that has passed every check that needs no pixels.
type File struct {
	// Size and Grid are what the picture's will be.
	Size
	Grid
	// Name is what errors call the image.
	Name      string
	format    string
	fileBytes int
	encoded   encoded
}

// encoded is what a format's headers say of an image.
type encoded struct {
	width, height int // as stored
	orientation   orientation
	// densest is the most pixels that the format can describe in this file's bytes.
	densest int
	// scratch bounds the bytes that decode allocates for each pixel, beside its result.
	scratch float64
	decode  decoder
}

// decoder may show early, one call at a time, the first rows that it has finished.
type decoder func(early func(top raster)) (raster, error)

var (
	errTruncated = errors.New("the file is truncated")
	errAnimated  = errors.New("the image is animated; send one frame")
)

// Open reads the headers of a job's PNG, JPEG or WebP files. It checks sizes, truncation and
// animation, and allocates no pixel. Its errors are *messages.Error.
func Open(images [][]byte, limits Limits) ([]*File, error) {
	files := make([]*File, len(images))
	for i, data := range images {
		files[i] = &File{Name: "state.image"}
		if len(images) > 1 {
			files[i].Name = fmt.Sprintf("image %d", i+1)
		}
		if err := files[i].open(data, limits); err != nil {
			return nil, err
		}
	}
	return files, nil
}

func (f *File) open(data []byte, limits Limits) (err error) {
	format, open := sniff(data)
	if open == nil {
		return f.refuse(messages.CodeInvalid, "%s; send PNG, JPEG or WebP", format)
	}
	f.format, f.fileBytes = format, len(data)
	if f.encoded, err = open(data); err != nil {
		return f.unreadable(err)
	}
	if err := f.checkSize(limits); err != nil {
		return err
	}
	width, height := f.encoded.orientation.uprightSize(f.encoded.width, f.encoded.height)
	f.Size, f.Grid = limits.fit(width, height)
	if needed, most := f.DecodingBytes(), limits.decodingBytes(); needed > most {
		return f.refuse(messages.CodeTooLarge, "decoding this %s of %d×%d pixels takes %d MiB, and the setting limits.pixels allows %d MiB",
			format, width, height, needed>>20, most>>20)
	}
	return nil
}

// Original is the picture's size before it is resized, the right way up.
func (f *File) Original() Size {
	width, height := f.encoded.orientation.uprightSize(f.encoded.width, f.encoded.height)
	return Size{width, height}
}

// DecodingBytes bounds the memory that Decode allocates, the picture's pixels included.
func (f *File) DecodingBytes() int64 {
	const (
		padding      = 32 // decoders fill whole blocks
		fileCopies   = 3
		bytesPerLine = 256 // for filters' weights, and rows in progress
		tables       = 1 << 20
	)
	e := f.encoded
	pixelBytes := e.scratch + channels
	if e.orientation != (orientation{}) {
		pixelBytes += channels
	}
	decoded := float64((e.width+padding)*(e.height+padding)) * pixelBytes
	// Across, and then down. Neighbouring bands both resample the rows where they meet.
	resized := f.Width * (f.Original().Height + f.Height) * channels * 5 / 4
	return int64(decoded) + int64(resized+f.fileBytes*fileCopies+(e.width+e.height)*bytesPerLine+tables)
}

// Decode reads the pixels and resizes them. Its errors are *messages.Error.
func (f *File) Decode() (*Picture, error) {
	resizing := newResizer(f.Original(), f.Size)
	defer resizing.wait()
	early := resizing.take
	if f.encoded.orientation != (orientation{}) {
		early = func(raster) {}
	}
	decoded, err := safely(func() (raster, error) { return f.encoded.decode(early) })
	if err != nil {
		return nil, f.unreadable(err)
	}
	defer spareRasters.give(decoded.pixels)
	return resizing.finish(f.encoded.orientation.upright(decoded)), nil
}

// sniff goes by the bytes, never by a media type. Without an opener, it says what the data is.
func sniff(data []byte) (format string, open func([]byte) (encoded, error)) {
	switch {
	case bytes.HasPrefix(data, []byte(pngSignature)):
		return "PNG", openPNG
	case bytes.HasPrefix(data, []byte("\xff\xd8\xff")):
		return "JPEG", openJPEG
	case len(data) >= 12 && string(data[:4]) == "RIFF" && string(data[8:12]) == "WEBP":
		return "WebP", openWebP
	case bytes.HasPrefix(data, []byte("GIF8")):
		return "GIF is not supported, still or animated", nil
	default:
		return fmt.Sprintf("its %d bytes are not an image in a known format", len(data)), nil
	}
}

func (f *File) checkSize(limits Limits) error {
	switch e := f.encoded; {
	case e.width <= 0 || e.height <= 0:
		return f.refuse(messages.CodeInvalid, "it declares %d×%d pixels", e.width, e.height)
	case e.width > limits.Pixels/e.height:
		return f.refuse(messages.CodeTooLarge, "%d×%d pixels is more than the limit of %d, which is the setting limits.pixels", e.width, e.height, limits.Pixels)
	case max(e.width, e.height) > maxAspectRatio*min(e.width, e.height):
		return f.refuse(messages.CodeInvalid, "%d×%d pixels has an aspect ratio above %d", e.width, e.height, maxAspectRatio)
	case e.width*e.height > e.densest:
		return f.refuse(messages.CodeInvalid, "%v: it is too short for its %d×%d pixels", errTruncated, e.width, e.height)
	}
	return nil
}

// safely keeps a fault in a decoder, on one sender's file, from ending the worker.
func safely(decode func() (raster, error)) (decoded raster, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the decoder failed: %v", cause)
		}
	}()
	return decode()
}

func (f *File) refuse(code messages.Code, format string, args ...any) error {
	return messages.Errorf(code, f.Name+": "+format, args...)
}

func (f *File) unreadable(cause error) error {
	return f.refuse(messages.CodeInvalid, "cannot read the %s: %v", f.format, cause)
}
