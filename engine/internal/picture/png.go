package picture

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"image/png"
)

const (
	pngSignature = "\x89PNG\r\n\x1a\n"
	// Colour types.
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
	// keyed says that a tRNS chunk makes some colours transparent.
	keyed bool
	// compressedBytes is the length of the IDAT chunks' content.
	compressedBytes int
}

func openPNG(data []byte) (encoded, error) { return (&pngFile{data: data}).open() }

func (p *pngFile) open() (encoded, error) {
	data := p.data
	var exif []byte
	for rest := data[len(pngSignature):]; ; {
		first := len(rest) == len(data)-len(pngSignature)
		chunk, whole := nextPNGChunk(&rest)
		if !whole {
			return encoded{}, errTruncated
		}
		switch kind := chunk.kind(); {
		case !chunk.intact():
			return encoded{}, fmt.Errorf("its %q chunk is damaged", []byte(chunk[4:8]))
		case first != (kind == "IHDR"):
			return encoded{}, errors.New("its header is missing or repeated")
		case kind == "IHDR":
			if err := p.readHeader(chunk.content()); err != nil {
				return encoded{}, err
			}
		case kind == "acTL" && len(chunk.content()) >= 4 && binary.BigEndian.Uint32(chunk.content()) > 1:
			return encoded{}, errAnimated
		case kind == "tRNS":
			p.keyed = true
		case kind == "eXIf":
			exif = chunk.content()
		case kind == "IDAT":
			p.compressedBytes += len(chunk.content())
		case kind == "IEND":
			return encoded{
				width: p.width, height: p.height, orientation: readOrientation(exif),
				densest: p.compressedBytes * bestDeflateRatio * 8 / p.bitsPerPixel(),
				scratch: p.scratch(), decode: p.decode,
			}, nil
		}
	}
}

// pngChunk is a length, a kind, the content and a checksum. All but the content have four bytes.
type pngChunk []byte

const pngFraming = 12

func (c pngChunk) kind() string    { return string(c[4:8]) }
func (c pngChunk) content() []byte { return c[8 : len(c)-4] }

func (c pngChunk) intact() bool {
	return crc32.ChecksumIEEE(c[4:len(c)-4]) == binary.BigEndian.Uint32(c[len(c)-4:])
}

func nextPNGChunk(rest *[]byte) (chunk pngChunk, whole bool) {
	data := *rest
	if len(data) < pngFraming || int64(binary.BigEndian.Uint32(data)) > int64(len(data)-pngFraming) {
		return nil, false
	}
	end := pngFraming + int(binary.BigEndian.Uint32(data))
	*rest = data[end:]
	return data[:end], true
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
	return p.depth == 8 && !p.interlaced && !p.keyed && (p.colourType == pngRGB || p.colourType == pngRGBA)
}

// scratch allows for image/png's four samples to a pixel, held twice if the file is interlaced.
func (p *pngFile) scratch() float64 {
	switch samples := 4 * max(1, float64(p.depth)/8); {
	case p.isScreenshot():
		return 0
	case p.interlaced:
		return 2 * samples
	default:
		return samples
	}
}

func (p *pngFile) decode(early func(raster)) (raster, error) {
	if p.isScreenshot() {
		return p.decodeScreenshot(early)
	}
	decoded, err := png.Decode(bytes.NewReader(p.data))
	if err != nil {
		return raster{}, err
	}
	return flatten(decoded)
}
