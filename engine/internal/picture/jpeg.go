package picture

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"image"
	"image/color"
	"image/jpeg"
	"slices"
	"sync"
)

const (
	// maxScans bounds the passes of a progressive file over all its pixels. Encoders use about 10.
	maxScans = 100
	// jpegPixelsPerByte is at one bit for each 8×8 block, the least that a block can take.
	jpegPixelsPerByte = 8 * 64
)

// Markers.
const (
	baselineFrame    = 0xc0
	progressiveFrame = 0xc2
	huffmanTables    = 0xc4
	firstRestart     = 0xd0
	startOfImage     = 0xd8
	endOfImage       = 0xd9
	startOfScan      = 0xda
	restartInterval  = 0xdd
	exifSegment      = 0xe1
)

// segment is a marker with its header and, if it starts a scan, the coded data after that.
type segment struct {
	marker        byte
	header, coded []byte
}

func (s segment) appendTo(file []byte) []byte {
	file = binary.BigEndian.AppendUint16(append(file, 0xff, s.marker), uint16(2+len(s.header)))
	return append(append(file, s.header...), s.coded...)
}

func openJPEG(data []byte) (encoded, error) {
	var counts [256]int
	var frame, exif []byte
	if err := walkJPEG(data, func(s segment) {
		counts[s.marker]++
		if frame == nil && baselineFrame <= s.marker && s.marker <= progressiveFrame {
			frame = s.header
		}
		if exif == nil && s.marker == exifSegment && bytes.HasPrefix(s.header, []byte(exifMarker)) {
			exif = s.header
		}
	}); err != nil {
		return encoded{}, err
	}
	if counts[startOfScan] > maxScans {
		return encoded{}, fmt.Errorf("it has more than %d scans", maxScans)
	}
	config, err := jpeg.DecodeConfig(bytes.NewReader(data))
	if err != nil {
		return encoded{}, err
	}
	// Each sample has a byte, and in a progressive file a 32-bit coefficient too.
	sampleBytes := 1 + 4*float64(min(1, counts[progressiveFrame]))
	decode, scratch := decodeJPEG, sampleBytes*samplesPerPixel(frame)
	if config.ColorModel != color.YCbCrModel {
		scratch += 4 // image/jpeg may copy the planes into pixels
	} else if counts[progressiveFrame] > 0 && counts[restartInterval] > 0 {
		decode, scratch = decodeLumaApart, scratch+sampleBytes+1
	}
	return encoded{
		width: config.Width, height: config.Height, orientation: readOrientation(exif),
		densest: len(data) * jpegPixelsPerByte, scratch: scratch,
		decode: func(func(raster)) (raster, error) { return jpegRaster(decode(withStandardTables(data))) },
	}, nil
}

// Offsets in a frame's header, which ends with an id, a sampling and a table for each component.
const frameHeight, frameWidth, frameCount, frameLuma = 1, 3, 5, 6

// samplesPerPixel is 1.5 for the usual file, whose two chroma planes have a quarter of the pixels.
func samplesPerPixel(frame []byte) float64 {
	total, most := 0, 1
	for at := frameLuma + 1; at < len(frame); at += 3 {
		blocks := int(frame[at]>>4) * int(frame[at]&15)
		total, most = total+blocks, max(most, blocks)
	}
	return float64(total) / float64(most)
}

// withStandardTables puts the standard's Huffman tables first, where a file's own replace them.
// A frame of Motion JPEG has none, and image/jpeg does not supply them.
func withStandardTables(data []byte) []byte {
	return slices.Concat(data[:2], standardTables(), data[2:])
}

// standardTables are taken from image/jpeg's encoder, which always writes them.
var standardTables = sync.OnceValue(func() (tables []byte) {
	var file bytes.Buffer
	_ = jpeg.Encode(&file, image.NewRGBA(image.Rect(0, 0, 1, 1)), nil) // A buffer takes every write.
	_ = walkJPEG(file.Bytes(), func(s segment) {
		if s.marker == huffmanTables {
			tables = s.appendTo(tables)
		}
	})
	return tables
})

// walkJPEG visits the segments up to the end marker. It steps over headers whole, as a thumbnail
// inside one has an end marker of its own.
func walkJPEG(data []byte, visit func(segment)) error {
	for last := (segment{}); ; {
		at := bytes.IndexByte(data, 0xff)
		if at < 0 || at+1 == len(data) {
			return errTruncated
		}
		data = data[at+1:]
		marker := data[0]
		if marker == 0 || marker == 0xff || firstRestart <= marker && marker <= startOfImage {
			continue // an escaped byte, padding, or a marker without a segment
		}
		if last.marker != 0 {
			last.coded = last.coded[:len(last.coded)-len(data)-1]
			visit(last)
		}
		if marker == endOfImage {
			return nil
		}
		if len(data) < 3 || int(binary.BigEndian.Uint16(data[1:])) >= len(data) {
			return errTruncated
		}
		end := max(3, 1+int(binary.BigEndian.Uint16(data[1:])))
		last, data = segment{marker, data[3:end], data[end:]}, data[end:]
	}
}

func decodeJPEG(data []byte) (image.Image, error) { return jpeg.Decode(bytes.NewReader(data)) }

func jpegRaster(decoded image.Image, err error) (raster, error) {
	if err != nil {
		return raster{}, err
	}
	if planes, ok := decoded.(*image.YCbCr); ok {
		return fromPlanes(planes, jpegConversion(planes)), nil
	}
	return flatten(decoded)
}

// jpegConversion is libjpeg's, which interpolates chroma only where it was halved, rounds
// neighbours in opposite directions, and uses the full range of levels.
func jpegConversion(planes *image.YCbCr) conversion {
	c := conversion{toRGB: fullRangeRow}
	// It repeats chroma that is at most two samples wide.
	wide := planes.Rect.Dx() > 4
	switch ratio := planes.SubsampleRatio; {
	case ratio == image.YCbCrSubsampleRatio420 && wide:
		c.blendAcross, c.blendDown, c.rounding = true, true, [2][2]uint16{{8, 7}, {8, 7}}
	case ratio == image.YCbCrSubsampleRatio422 && wide:
		c.blendAcross, c.rounding = true, [2][2]uint16{{4, 8}, {4, 8}}
	case ratio == image.YCbCrSubsampleRatio440:
		c.blendDown, c.rounding = true, [2][2]uint16{{4, 4}, {8, 8}}
	}
	return c
}

// fullRangeRow is JFIF's conversion, with 16 fractional bits.
func fullRangeRow(row, luma, blue, red []byte) {
	for x, level := range luma {
		y, cb, cr := int32(level)<<16+1<<15, int32(blue[x])-128, int32(red[x])-128
		*(*[channels]byte)(row[x*channels:]) = [channels]byte{
			clampToByte((y + 91881*cr) >> 16),
			clampToByte((y - 22554*cb - 46802*cr) >> 16),
			clampToByte((y + 116130*cb) >> 16),
		}
	}
}
