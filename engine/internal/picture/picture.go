// Package picture decodes and resizes a screenshot to the pixels that the reference, Pillow
// followed by torchvision, gives the model.
package picture

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/minio/highwayhash"

	"github.com/s1q/s1q/messages"
)

// Limits bound the work that an image may cause.
type Limits struct {
	// Pixels is the most that a file may declare.
	Pixels int
	// ResizePixels scales larger images down to about this area, for speed. It is the
	// reference's max_pixels; 0 is its default of 16,777,216.
	ResizePixels int
}

// Picture is a resized image.
type Picture struct {
	Width, Height int    // multiples of TokenSide
	Pixels        []byte // RGB, row by row
	// Digest identifies the size and pixels, whatever file they came in, within this process.
	Digest [32]byte
}

// Tokens counts the image tokens that stand for the picture in a prompt.
func (p *Picture) Tokens() int {
	return p.Width / TokenSide * (p.Height / TokenSide)
}

// file is an image whose structure has been checked, and whose pixels are still encoded.
type file struct {
	width, height int
	// densest is the most pixels that the format can describe in this file's bytes.
	densest int
	decode  func() (raster, error)
}

var (
	errTruncated = errors.New("the file is truncated")
	errAnimated  = errors.New("the image is animated; send one frame")
)

// Decode reads a PNG, JPEG or WebP file and resizes it. Sizes, truncation and animation are
// checked before any pixel is allocated. Its errors are *messages.Error.
func Decode(data []byte, limits Limits) (*Picture, error) {
	format, open := sniff(data)
	if open == nil {
		return nil, refuse(messages.CodeInvalid, "%s; send PNG, JPEG or WebP", format)
	}
	f, err := open(data)
	if err != nil {
		return nil, refuse(messages.CodeInvalid, "cannot read the %s: %v", format, err)
	}
	if err := checkSize(f, limits); err != nil {
		return nil, err
	}
	decoded, err := decodeSafely(f)
	if err != nil {
		return nil, refuse(messages.CodeInvalid, "cannot read the %s: %v", format, err)
	}
	resized := decoded.resize(fit(f.width, f.height, limits.ResizePixels))
	return &Picture{Width: resized.width, Height: resized.height, Pixels: resized.pixels, Digest: digest(resized)}, nil
}

// sniff goes by the bytes, never by a media type. Without an opener, it says what the data is.
func sniff(data []byte) (format string, open func([]byte) (file, error)) {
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

func checkSize(f file, limits Limits) error {
	switch {
	case f.width <= 0 || f.height <= 0:
		return refuse(messages.CodeInvalid, "it declares %d×%d pixels", f.width, f.height)
	case f.width > limits.Pixels/f.height:
		return refuse(messages.CodeTooLarge, "%d×%d pixels is more than the limit of %d", f.width, f.height, limits.Pixels)
	case max(f.width, f.height) > maxAspectRatio*min(f.width, f.height):
		return refuse(messages.CodeInvalid, "%d×%d pixels has an aspect ratio above %d", f.width, f.height, maxAspectRatio)
	case f.width*f.height > f.densest:
		return refuse(messages.CodeInvalid, "%v: it is too short for its %d×%d pixels", errTruncated, f.width, f.height)
	}
	return nil
}

// decodeSafely keeps a fault in a decoder, on one sender's file, from ending the worker.
func decodeSafely(f file) (decoded raster, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the decoder failed: %v", cause)
		}
	}()
	return f.decode()
}

func refuse(code messages.Code, format string, args ...any) error {
	return messages.Errorf(code, "state.image: "+format, args...)
}

// A secret key leaves no way to craft two pictures with one digest, at several times the speed
// of SHA-256.
var digestKey = func() (key [highwayhash.Size]byte) {
	_, _ = rand.Read(key[:]) // It never fails.
	return key
}()

func digest(r raster) [32]byte {
	ofPixels := highwayhash.Sum(r.pixels, digestKey[:])
	return highwayhash.Sum(binary.LittleEndian.AppendUint64(ofPixels[:], uint64(r.width)), digestKey[:])
}
