package picture

import (
	"bytes"
	"errors"
	"io"

	"github.com/klauspost/compress/flate"
)

// Inflating cannot be shared between cores, so it has one to itself. It hands strips of whole lines
// to another, and is at most this far ahead.
const (
	stripBytes  = 96 << 10
	stripsAhead = 8
)

// decodeScreenshot reads the two layouts of PNG that screen grabbers write.
func (p *pngFile) decodeScreenshot(early func(raster)) (raster, error) {
	full, empty := make(chan []byte, stripsAhead), make(chan []byte, stripsAhead)
	var out raster
	restored := make(chan error, 1)
	go func() {
		out = newRaster(p.width, p.height)
		restored <- p.restore(out, full, empty, early)
	}()
	inflateErr := p.inflate(full, empty)
	if err := <-restored; err != nil {
		return raster{}, err
	}
	return out, inflateErr
}

// A line is its filter's number, then its pixels.
func (p *pngFile) lineBytes() int { return 1 + p.width*p.bitsPerPixel()/8 }

func (p *pngFile) compressed() []byte {
	stream := make([]byte, 0, p.compressedBytes)
	for rest := p.data[len(pngSignature):]; len(stream) < p.compressedBytes; {
		if chunk, _ := nextPNGChunk(&rest); chunk.kind() == "IDAT" { // openPNG has seen them whole
			stream = append(stream, chunk.content()...)
		}
	}
	return stream
}

// inflate skips zlib's checksum, since the chunks' checksums cover the same data.
func (p *pngFile) inflate(full chan<- []byte, empty <-chan []byte) error {
	defer close(full)
	const zlibHeader, deflateMethod = 2, 8
	stream := p.compressed()
	if len(stream) < zlibHeader || stream[0]&0x0f != deflateMethod {
		return errors.New("its pixels are not a zlib stream")
	}
	inflated := flate.NewReader(bytes.NewReader(stream[zlibHeader:]))
	lines := max(1, stripBytes/p.lineBytes())
	for y, strips := 0, 0; y < p.height; y += lines {
		var strip []byte
		if size := min(lines, p.height-y) * p.lineBytes(); len(empty) == 0 && strips < stripsAhead {
			strip, strips = make([]byte, size), strips+1
		} else {
			strip = (<-empty)[:size]
		}
		if _, err := io.ReadFull(inflated, strip); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return errTruncated
		} else if err != nil {
			return err
		}
		full <- strip
	}
	return nil
}

// restore turns lines into rows. It gives every strip back, even after an error.
func (p *pngFile) restore(out raster, full <-chan []byte, empty chan<- []byte, early func(raster)) (err error) {
	lineBytes, y := p.lineBytes(), 0
	lastOfStrip := make([]byte, lineBytes-1)
	for strip := range full {
		above := lastOfStrip
		for rest := strip; len(rest) > 0 && err == nil; rest, y = rest[lineBytes:], y+1 {
			pixels := rest[1:lineBytes]
			err = unfilter(rest[0], pixels, above, p.bitsPerPixel()/8)
			if above = pixels; p.colourType == pngRGB {
				copy(out.row(y), pixels)
			} else {
				fromRGBA8(out.row(y), pixels)
			}
		}
		copy(lastOfStrip, above)
		empty <- strip
		early(out.rows(0, y))
	}
	return err
}
