package picture

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"image"
	"image/png"
	"io"
	"slices"

	"github.com/klauspost/compress/flate"
)

const (
	pngSignature = "\x89PNG\r\n\x1a\n"
	// Colour types.
	pngGrey = 0
	pngRGB  = 2
	pngRGBA = 6
	// bestDeflateRatio is the most that a deflate stream can grow.
	bestDeflateRatio = 1032
)

type pngFile struct {
	data              []byte
	width, height     int
	depth, colourType byte
	interlaced        bool
	// compressed is the content of the IDAT chunks.
	compressed      [][]byte
	compressedBytes int
}

func openPNG(data []byte) (encoded, error) {
	p := &pngFile{data: data}
	for rest := data[len(pngSignature):]; ; {
		first := len(rest) == len(data)-len(pngSignature)
		kind, content, err := nextPNGChunk(&rest)
		switch {
		case err != nil:
			return encoded{}, err
		case first != (kind == "IHDR"):
			return encoded{}, errors.New("its header is missing or repeated")
		case kind == "IHDR":
			if err := p.readHeader(content); err != nil {
				return encoded{}, err
			}
		case kind == "acTL" && len(content) >= 4 && binary.BigEndian.Uint32(content) > 1:
			return encoded{}, errAnimated
		case kind == "IDAT" && len(content) > 0:
			p.compressed, p.compressedBytes = append(p.compressed, content), p.compressedBytes+len(content)
		case kind == "IEND":
			return encoded{p.width, p.height, p.compressedBytes * bestDeflateRatio * 8 / p.bitsPerPixel(), p.scratch(), p.decode}, nil
		}
	}
}

func nextPNGChunk(rest *[]byte) (kind string, content []byte, err error) {
	const framing = 12 // length, kind, checksum
	data := *rest
	if len(data) < framing || int64(binary.BigEndian.Uint32(data)) > int64(len(data)-framing) {
		return "", nil, errTruncated
	}
	end := 8 + int(binary.BigEndian.Uint32(data))
	if crc32.ChecksumIEEE(data[4:end]) != binary.BigEndian.Uint32(data[end:]) {
		return "", nil, fmt.Errorf("its %q chunk is damaged", data[4:8])
	}
	*rest = data[end+4:]
	return string(data[4:8]), data[8:end], nil
}

func (p *pngFile) readHeader(header []byte) error {
	if len(header) != 13 || header[8] == 0 {
		return errors.New("its header is malformed")
	}
	p.width, p.height = int(binary.BigEndian.Uint32(header)), int(binary.BigEndian.Uint32(header[4:]))
	p.depth, p.colourType, p.interlaced = header[8], header[9], header[12] != 0
	return nil
}

// bitsPerPixel leaves out the alpha of grey, which only loosens the bound on the file's size.
func (p *pngFile) bitsPerPixel() int {
	switch p.colourType {
	case pngRGB:
		return 3 * int(p.depth)
	case pngRGBA:
		return 4 * int(p.depth)
	default:
		return int(p.depth)
	}
}

func (p *pngFile) isScreenshot() bool {
	return p.depth == 8 && !p.interlaced && (p.colourType == pngRGB || p.colourType == pngRGBA)
}

// scratch allows for image/png's four samples to a pixel, held twice if the file is interlaced.
func (p *pngFile) scratch() int {
	switch samples := 4 * max(1, int(p.depth)/8); {
	case p.isScreenshot():
		return 0
	case p.interlaced:
		return 2 * samples
	default:
		return samples
	}
}

func (p *pngFile) decode() (raster, error) {
	if p.isScreenshot() {
		return p.decodeScreenshot()
	}
	decoded, err := png.Decode(bytes.NewReader(p.data))
	if err != nil {
		return raster{}, err
	}
	if p.colourType == pngGrey && p.depth == 16 {
		return clipGrey16(decoded), nil
	}
	return flatten(decoded)
}

// decodeScreenshot reads the two layouts that screen grabbers write, several times faster than
// image/png. It skips zlib's checksum, since the chunks' checksums cover the same data.
func (p *pngFile) decodeScreenshot() (raster, error) {
	const zlibHeader, deflateMethod = 2, 8
	stream := slices.Concat(p.compressed...)
	if len(stream) < zlibHeader || stream[0]&0x0f != deflateMethod {
		return raster{}, errors.New("its pixels are not a zlib stream")
	}
	inflated := flate.NewReader(bytes.NewReader(stream[zlibHeader:]))
	out := newRaster(p.width, p.height)
	pixelBytes := p.bitsPerPixel() / 8
	// A line is its filter's number, then its pixels.
	line, above := make([]byte, 1+p.width*pixelBytes), make([]byte, 1+p.width*pixelBytes)
	for y := range p.height {
		if _, err := io.ReadFull(inflated, line); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return raster{}, errTruncated
		} else if err != nil {
			return raster{}, err
		}
		if err := unfilter(line[0], line[1:], above[1:], pixelBytes); err != nil {
			return raster{}, err
		}
		if p.colourType == pngRGB {
			copy(out.row(y), line[1:])
		} else {
			dropAlpha(out.row(y), line[1:])
		}
		line, above = above, line
	}
	return out, nil
}

// dropAlpha is rgba8.toRGB, two pixels at a time.
func dropAlpha(row, source []byte) {
	for len(row) >= 8 && len(source) >= 8 {
		two := binary.LittleEndian.Uint64(source)
		binary.LittleEndian.PutUint64(row, two&0xffffff|two>>32<<24)
		row, source = row[6:], source[8:]
	}
	rgba8.toRGB(row, source)
}

// clipGrey16 follows Pillow, which clips 16-bit grey to 255 where it scales every other layout.
func clipGrey16(decoded image.Image) raster {
	level := func(x, y int) uint32 {
		if m, ok := decoded.(*image.NRGBA64); ok { // A transparent level gives this type.
			return uint32(m.NRGBA64At(x, y).R)
		}
		value, _, _, _ := decoded.At(x, y).RGBA()
		return value
	}
	return newRaster(decoded.Bounds().Dx(), decoded.Bounds().Dy()).fill(func(row []byte, y int) {
		for x := range len(row) / channels {
			value := byte(min(level(x, y), 255))
			row[x*channels], row[x*channels+1], row[x*channels+2] = value, value, value
		}
	})
}
