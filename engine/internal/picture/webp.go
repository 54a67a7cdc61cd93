package picture

import (
	"bytes"
	"encoding/binary"
	"errors"
	"image"
	"math"

	"golang.org/x/image/vp8"
	"golang.org/x/image/vp8l"
)

// openWebP finds the frame itself, rather than through x/image/webp, so that the size we check
// is the size that is decoded, and an alpha plane is never read.
func openWebP(data []byte) (encoded, error) {
	chunks, _, err := riffContent(data)
	if err != nil || len(chunks) < len("WEBP") {
		return encoded{}, errTruncated
	}
	for chunks = chunks[len("WEBP"):]; len(chunks) > 0; {
		content, rest, err := riffContent(chunks)
		if err != nil {
			return encoded{}, err
		}
		switch string(chunks[:4]) {
		case "ANIM", "ANMF":
			return encoded{}, errAnimated
		case "VP8L":
			return openLossless(content)
		case "VP8 ":
			return openLossy(content)
		}
		chunks = rest
	}
	return encoded{}, errors.New("it holds no frame")
}

func riffContent(chunk []byte) (content, rest []byte, err error) {
	const header = 8 // kind, length
	if len(chunk) < header || int64(binary.LittleEndian.Uint32(chunk[4:])) > int64(len(chunk)-header) {
		return nil, nil, errTruncated
	}
	end := header + int(binary.LittleEndian.Uint32(chunk[4:]))
	return chunk[header:end], chunk[min(end+end%2, len(chunk)):], nil
}

func openLossless(frame []byte) (encoded, error) {
	config, err := vp8l.DecodeConfig(bytes.NewReader(frame))
	return encoded{config.Width, config.Height, math.MaxInt, 9, func() (raster, error) {
		decoded, err := vp8l.Decode(bytes.NewReader(frame))
		if err != nil {
			return raster{}, err
		}
		return flatten(decoded)
	}}, err
}

func openLossy(frame []byte) (encoded, error) {
	decoder := vp8.NewDecoder()
	decoder.Init(bytes.NewReader(frame), len(frame))
	header, err := decoder.DecodeFrameHeader()
	return encoded{header.Width, header.Height, math.MaxInt, 2, func() (raster, error) {
		planes, err := decoder.DecodeFrame()
		if err != nil {
			return raster{}, err
		}
		return fromWebPPlanes(planes), nil
	}}, err
}

func fromWebPPlanes(planes *image.YCbCr) raster {
	return fromPlanes(planes, conversion{
		blendAcross: true, blendDown: true, rounding: [2][2]uint16{{8, 8}, {8, 8}}, toRGB: limitedRangeRow,
	})
}

// limitedRangeRow is BT.601 with luma from 16 to 235, in libwebp's fixed point.
func limitedRangeRow(row, luma, blue, red []byte) {
	for x, level := range luma {
		y, cb, cr := int32(level)*19077>>8, int32(blue[x]), int32(red[x])
		*(*[channels]byte)(row[x*channels:]) = [channels]byte{
			clampToByte((y + cr*26149>>8 - 14234) >> 6),
			clampToByte((y - cb*6419>>8 - cr*13320>>8 + 8708) >> 6),
			clampToByte((y + cb*33050>>8 - 17685) >> 6),
		}
	}
}
