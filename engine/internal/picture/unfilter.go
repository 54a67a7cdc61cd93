package picture

import (
	"encoding/binary"
	"fmt"
)

// PNG's row filters.
const (
	filterNone = iota
	filterSub
	filterUp
	filterAverage
	filterPaeth
)

// unfilter adds each byte's prediction back, in place. A pixel has 3 or 4 bytes.
func unfilter(filter byte, row, above []byte, pixelBytes int) error {
	switch filter {
	case filterNone:
	case filterSub:
		addLeft(row, pixelBytes)
	case filterUp:
		addAbove(row, above)
	case filterAverage:
		addAverage(row, above, pixelBytes)
	case filterPaeth:
		addPaeth(row, above, pixelBytes)
	default:
		return fmt.Errorf("a row has the unknown filter %d", filter)
	}
	return nil
}

// addLeft keeps the running pixel in registers.
func addLeft(row []byte, pixelBytes int) {
	var r, g, b, a byte
	for ; len(row) >= pixelBytes; row = row[pixelBytes:] {
		r, g, b = r+row[0], g+row[1], b+row[2]
		row[0], row[1], row[2] = r, g, b
		if pixelBytes == 4 {
			a += row[3]
			row[3] = a
		}
	}
}

// addAbove adds eight bytes at a time, keeping carries from crossing them.
func addAbove(row, above []byte) {
	const high = 0x8080808080808080
	above = above[:len(row)]
	i := 0
	for ; i+8 <= len(row); i += 8 {
		x, y := word(row, i), word(above, i)
		if x == 0 {
			i += copyOverZeros(row[i:], above[i:]) - 8
			continue
		}
		binary.LittleEndian.PutUint64(row[i:i+8], (x&^high+y&^high)^((x^y)&high))
	}
	for ; i < len(row); i++ {
		row[i] += above[i]
	}
}

// copyOverZeros replaces the row's leading words of zeros with what is above, and counts their bytes.
func copyOverZeros(row, above []byte) (count int) {
	for count+len(zeros) <= len(row) && string(row[count:count+len(zeros)]) == zeros {
		count += len(zeros)
	}
	for count+8 <= len(row) && word(row, count) == 0 {
		count += 8
	}
	return copy(row[:count], above)
}

var zeros = string(make([]byte, 128))

func addAverage(row, above []byte, pixelBytes int) {
	for i := range pixelBytes {
		row[i] += above[i] / 2
	}
	for i := pixelBytes; i < len(row); i++ {
		row[i] += byte((int(row[i-pixelBytes]) + int(above[i])) / 2)
	}
}

func addPaeth(row, above []byte, pixelBytes int) {
	addAbove(row[:pixelBytes], above)
	for i := pixelBytes; i < len(row); {
		// Where the pixel to the left equals the one above it, the prediction is the byte above.
		// With nothing to add, that carries on: most of a screenshot is copied by this loop.
		if i+8 <= len(row) && (word(row, i-pixelBytes)^word(above, i-pixelBytes))<<(64-8*pixelBytes) == 0 {
			i += copyOverZeros(row[i:], above[i:])
		}
		for end := min(i+8, len(row)); i < end; i++ {
			row[i] += paeth(row[i-pixelBytes], above[i], above[i-pixelBytes])
		}
	}
}

// paeth is whichever neighbour is nearest to left + above − corner, the earliest on a tie.
func paeth(left, above, corner byte) byte {
	if above == corner {
		return left
	}
	down, across := int(above)-int(corner), int(left)-int(corner)
	nearest, distance := left, abs(down)
	if abs(across) < distance {
		nearest, distance = above, abs(across)
	}
	if abs(down+across) < distance {
		nearest = corner
	}
	return nearest
}

func abs(x int) int { return max(x, -x) }

func word(data []byte, at int) uint64 { return binary.LittleEndian.Uint64(data[at : at+8]) }
