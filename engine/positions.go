package engine

import (
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/picture"
)

// positions places a prompt whose pictures start at these offsets. Each picture stands at one point
// in time, and the text resumes after its longer side. Given no pictures, it counts all tokens as text.
func positions(tokens int, offsets []int, pictures []*picture.File) []device.Position {
	placed, next := make([]device.Position, 0, tokens), int32(0)
	placeText := func(end int) {
		for ; len(placed) < end; next++ {
			placed = append(placed, device.Position{next, next, next})
		}
	}
	for i, p := range pictures {
		placeText(offsets[i])
		rows, columns := int32(p.Rows), int32(p.Columns)
		for row := range rows {
			for column := range columns {
				placed = append(placed, device.Position{next, next + row, next + column})
			}
		}
		next += max(rows, columns)
	}
	placeText(tokens)
	return placed
}
