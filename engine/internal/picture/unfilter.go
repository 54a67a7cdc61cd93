package picture

import (
	"encoding/binary"
	"fmt"
)

// PNG's row filters. Each predicts a byte from its neighbours, and a line holds the differences.
const (
	filterNone = iota
	filterSub
	filterUp
	filterAverage
	filterPaeth
)

// unfilter makes a row from its differences and the row above. A pixel has 3 or 4 bytes.
func unfilter(filter byte, row, differences, above []byte, pixelBytes int) error {
	switch filter {
	case filterNone:
		copy(row, differences)
	case filterSub:
		addLeft(row, differences, pixelBytes)
	case filterUp:
		addAbove(row, differences, above)
	case filterAverage:
		addAverage(row, differences, above, pixelBytes)
	case filterPaeth:
		addPaeth(row, differences, above, pixelBytes)
	default:
		return fmt.Errorf("a row has the unknown filter %d", filter)
	}
	return nil
}

// addLeft keeps the running pixel in registers.
func addLeft(row, differences []byte, pixelBytes int) {
	var r, g, b, a byte
	for i := 0; i < len(row); i += pixelBytes {
		to, from := row[i:i+3], differences[i:i+3]
		r, g, b = r+from[0], g+from[1], b+from[2]
		to[0], to[1], to[2] = r, g, b
		if pixelBytes == 4 {
			a += differences[i+3]
			row[i+3] = a
		}
	}
}

// addAbove adds eight bytes at a time, keeping carries from crossing them.
func addAbove(row, differences, above []byte) {
	const high = 0x8080808080808080
	copy(row, above)
	i := 0
	for ; i+8 <= len(row); i += 8 {
		if x, y := word(differences, i), word(row, i); x == 0 {
			i += leadingZeros(differences[i:]) - 8
		} else {
			binary.LittleEndian.PutUint64(row[i:i+8], (x&^high+y&^high)^((x^y)&high))
		}
	}
	for ; i < len(row); i++ {
		row[i] += differences[i]
	}
}

// leadingZeros counts the bytes in the first words that are zero.
func leadingZeros(data []byte) int {
	rest := data
	for len(rest) >= 32 && word(rest, 0)|word(rest, 8)|word(rest, 16)|word(rest, 24) == 0 {
		rest = rest[32:]
	}
	for len(rest) >= 8 && word(rest, 0) == 0 {
		rest = rest[8:]
	}
	return len(data) - len(rest)
}

func addAverage(row, differences, above []byte, pixelBytes int) {
	for i := range pixelBytes {
		row[i] = differences[i] + above[i]/2
	}
	for i := pixelBytes; i < len(row); i++ {
		row[i] = differences[i] + byte((int(row[i-pixelBytes])+int(above[i]))/2)
	}
}

func addPaeth(row, differences, above []byte, pixelBytes int) {
	differences, above = differences[:len(row)], above[:len(row)]
	copy(row, above)
	for i := range pixelBytes {
		row[i] += differences[i]
	}
	for i := pixelBytes; i < len(row); {
		// Where the pixel to the left equals the one above it, the prediction is the byte above.
		// With nothing to add, that carries on: most of a screenshot is skipped here.
		if i+8 <= len(row) && row[i-1] == above[i-1] && row[i-2] == above[i-2] && row[i-3] == above[i-3] && row[i-pixelBytes] == above[i-pixelBytes] {
			i += leadingZeros(differences[i:])
		}
		for end := min(i+8, len(row)); i < end; i++ {
			row[i] = differences[i] + paeth(row[i-pixelBytes], above[i], above[i-pixelBytes])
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
