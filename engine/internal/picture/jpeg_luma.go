package picture

import (
	"encoding/binary"
	"errors"
	"image"
	"math/bits"
	"slices"
)

// decodeLumaApart reads a progressive colour JPEG that has restart markers.
//
// In a scan of luma alone the markers count blocks, but image/jpeg counts the groups of blocks
// that share a chroma sample. So it gets the file without those scans, for the chroma, and then
// the luma as a grey file, in which the two counts agree.
func decodeLumaApart(data []byte) (image.Image, error) {
	var luma lumaWriter
	decoded, err := decodeJPEG(rewriteJPEG(data, luma.withoutLumaScans))
	if err != nil {
		return nil, err
	}
	// That has checked every header that asGrey reads.
	grey, err := decodeJPEG(rewriteJPEG(data, luma.asGrey))
	if err != nil {
		return nil, err
	}
	planes, isColour := decoded.(*image.YCbCr)
	plane, isGrey := grey.(*image.Gray)
	if !isColour || !isGrey {
		return nil, errors.New("its colour space changes between scans")
	}
	planes.Y, planes.YStride = plane.Pix, plane.Stride
	return planes, nil
}

func rewriteJPEG(data []byte, appendSegment func([]byte, segment) []byte) []byte {
	file := append(make([]byte, 0, len(data)), 0xff, startOfImage)
	_ = walkJPEG(data, func(s segment) { file = appendSegment(file, s) }) // openJPEG has walked it before
	return append(file, 0xff, endOfImage)
}

// lumaWriter follows the headers of a file whose first component is luma.
type lumaWriter struct {
	frame    []byte // the frame's header
	interval uint16
	dcTables [4][]byte // the count of codes of each length, and then their symbols
}

func (w *lumaWriter) isLumaScan(s segment) bool {
	return len(w.frame) > frameLuma && len(s.header) > 1 && s.header[0] == 1 && s.header[1] == w.frame[frameLuma]
}

func (w *lumaWriter) withoutLumaScans(file []byte, s segment) []byte {
	if s.marker == progressiveFrame {
		w.frame = s.header
	}
	if s.marker == startOfScan && w.isLumaScan(s) {
		return file
	}
	return s.appendTo(file)
}

func (w *lumaWriter) asGrey(file []byte, s segment) []byte {
	switch s.marker {
	case progressiveFrame:
		s.header = slices.Concat(s.header[:frameCount], []byte{1, s.header[frameLuma], 0x11, s.header[frameLuma+2]})
	case restartInterval:
		w.interval = binary.BigEndian.Uint16(s.header)
	case huffmanTables:
		w.keepDCTables(s.header)
	case startOfScan:
		if !w.isLumaScan(s) {
			return w.appendLumaOf(file, s)
		}
	}
	return s.appendTo(file)
}

const longestCode = 16

func (w *lumaWriter) keepDCTables(tables []byte) {
	for len(tables) > 0 {
		end := 1 + longestCode
		for _, count := range tables[1:end] {
			end += int(count)
		}
		if id := int(tables[0]); id < len(w.dcTables) {
			w.dcTables[id] = tables[1:end]
		}
		tables = tables[end:]
	}
}

// sampling is a component's blocks in each group.
func (w *lumaWriter) sampling(id byte) (across, down int) {
	for component := range slices.Chunk(w.frame[frameLuma:], 3) {
		if component[0] == id {
			across, down = int(component[1]>>4), int(component[1]&15)
		}
	}
	return across, down
}

// In the table that appendLumaOf writes, the code of each size is that size in five bits.
const sizeBits = 5

var sizeTable = segment{marker: huffmanTables, header: []byte{
	0, 0, 0, 0, 0, 17, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
	0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16,
}}

// appendLumaOf writes the luma in a scan of other components too, if it has any, as a scan of its
// own. Such a scan holds DC coefficients only: their high bits, or one more bit of each.
func (w *lumaWriter) appendLumaOf(file []byte, scan segment) []byte {
	components, progress := scan.header[1:len(scan.header)-3], scan.header[len(scan.header)-3:]
	refines := progress[2]>>4 != 0
	values := w.readLumaDC(components, refines, bitReader{data: scan.coded})
	if values == nil {
		return file
	}
	var out bitWriter
	previous := 0
	for _, value := range values {
		if refines {
			out.write(value, 1)
			continue
		}
		difference := value - previous
		size := bits.Len(uint(max(difference, -difference)))
		if previous = value; difference < 0 {
			difference--
		}
		out.write(size, sizeBits)
		out.write(difference, size)
	}
	out.write(-1, (8-out.count)%8)
	file = segment{marker: restartInterval, header: []byte{0, 0}}.appendTo(sizeTable.appendTo(file))
	file = segment{startOfScan, append([]byte{1, w.frame[frameLuma], 0}, progress...), out.data}.appendTo(file)
	return segment{marker: restartInterval, header: binary.BigEndian.AppendUint16(nil, w.interval)}.appendTo(file)
}

// readLumaDC returns what a scan says of each luma block, row by row, or nil if it has no luma.
func (w *lumaWriter) readLumaDC(components []byte, refines bool, in bitReader) []int {
	lumaID, luma := w.frame[frameLuma], -1
	for i := 0; i < len(components); i += 2 {
		if components[i] == lumaID {
			luma = i
		}
	}
	if luma < 0 {
		return nil
	}
	columns, rows := (int(binary.BigEndian.Uint16(w.frame[frameWidth:]))+7)/8, (int(binary.BigEndian.Uint16(w.frame[frameHeight:]))+7)/8
	across, down := w.sampling(lumaID)
	groupColumns, groupRows := (columns+across-1)/across, (rows+down-1)/down
	values, value := make([]int, columns*rows), 0
	for group := range groupColumns * groupRows {
		if w.interval > 0 && group > 0 && group%int(w.interval) == 0 {
			in.restart()
			value = 0
		}
		for i := 0; i < len(components); i += 2 {
			wide, high := w.sampling(components[i])
			for block := range wide * high {
				step := in.readDC(w.dcTables[components[i+1]>>4], refines)
				if i != luma {
					continue
				}
				if value += step; refines {
					value = step
				}
				if x, y := group%groupColumns*across+block%across, group/groupColumns*down+block/across; x < columns && y < rows {
					values[y*columns+x] = value
				}
			}
		}
	}
	return values
}
