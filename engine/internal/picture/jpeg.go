package picture

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"image"
	"image/color"
	"image/jpeg"
)

const (
	// maxScans bounds the passes of a progressive file over all its pixels. Encoders use about 10.
	maxScans = 100
	// jpegPixelsPerByte is at one bit for each 8×8 block, the least that a block can take.
	jpegPixelsPerByte = 8 * 64
)

// Markers.
const (
	progressiveFrame = 0xc2
	huffmanTables    = 0xc4
	firstRestart     = 0xd0
	startOfImage     = 0xd8
	endOfImage       = 0xd9
	startOfScan      = 0xda
	restartInterval  = 0xdd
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
	if err := walkJPEG(data, func(s segment) { counts[s.marker]++ }); err != nil {
		return encoded{}, err
	}
	if counts[startOfScan] > maxScans {
		return encoded{}, fmt.Errorf("it has more than %d scans", maxScans)
	}
	config, err := jpeg.DecodeConfig(bytes.NewReader(data))
	// Up to four planes and a copy of them, and if the file is progressive, 32-bit coefficients.
	decode, scratch := decodeJPEG, 8+16*min(1, counts[progressiveFrame])
	if counts[progressiveFrame] > 0 && counts[restartInterval] > 0 && config.ColorModel == color.YCbCrModel {
		decode = decodeLumaApart
	}
	return encoded{config.Width, config.Height, len(data) * jpegPixelsPerByte, scratch, func() (raster, error) { return jpegRaster(decode(data)) }}, err
}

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
