package engine

import "github.com/s1q/s1q/engine/device"

func textPositions(tokens int) []device.Position {
	return appendText(make([]device.Position, 0, tokens), 0, tokens)
}

// imagePositions places a prompt with an image of rows×columns tokens at offset. The image
// stands at one point in time, and the text resumes after its longer side.
func imagePositions(tokens, offset, rows, columns int) []device.Position {
	positions := appendText(make([]device.Position, 0, tokens), 0, offset)
	for row := range rows {
		for column := range columns {
			positions = append(positions, device.Position{int32(offset), int32(offset + row), int32(offset + column)})
		}
	}
	return appendText(positions, offset+max(rows, columns), tokens-len(positions))
}

func appendText(positions []device.Position, first, count int) []device.Position {
	for p := int32(first); p < int32(first+count); p++ {
		positions = append(positions, device.Position{p, p, p})
	}
	return positions
}
