package picture

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"image"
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
	firstRestart     = 0xd0
	startOfImage     = 0xd8
	endOfImage       = 0xd9
	startOfScan      = 0xda
	restartInterval  = 0xdd
)

type jpegFile struct {
	data []byte
	// segments counts each marker's.
	segments [256]int
}

func openJPEG(data []byte) (file, error) {
	j := &jpegFile{data: data}
	if err := j.countSegments(); err != nil {
		return file{}, err
	}
	if j.segments[startOfScan] > maxScans {
		return file{}, fmt.Errorf("it has more than %d scans", maxScans)
	}
	config, err := jpeg.DecodeConfig(bytes.NewReader(data))
	return file{config.Width, config.Height, len(data) * jpegPixelsPerByte, j.decode}, err
}

// countSegments walks to the end marker. It steps over segments whole, as a thumbnail inside
// one has an end marker of its own.
func (j *jpegFile) countSegments() error {
	for data := j.data; ; {
		at := bytes.IndexByte(data, 0xff)
		if at < 0 || at+1 == len(data) {
			return errTruncated
		}
		data = data[at+1:]
		switch marker := data[0]; {
		case marker == endOfImage:
			return nil
		case marker == 0 || marker == 0xff || firstRestart <= marker && marker <= startOfImage:
			// An escaped byte, padding, or a marker without a segment.
		case len(data) < 3 || int(binary.BigEndian.Uint16(data[1:])) >= len(data):
			return errTruncated
		default:
			data = data[1+int(binary.BigEndian.Uint16(data[1:])):]
			j.segments[marker]++
		}
	}
}

func (j *jpegFile) decode() (raster, error) {
	decoded, err := jpeg.Decode(bytes.NewReader(j.data))
	if err != nil && j.segments[progressiveFrame] > 0 && j.segments[restartInterval] > 0 {
		// image/jpeg miscounts the intervals of these, and then meets a marker too soon.
		err = fmt.Errorf("progressive files with both restart markers and subsampled chroma are not supported (%w)", err)
	}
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
