package picture

import "math"

// TokenSide is the side of the square of pixels that becomes one image token.
const TokenSide = 32

const (
	smallestArea   = 1 << 16
	largestArea    = 1 << 24
	maxAspectRatio = 200
)

// fit is the reference's smart_resize: the nearest whole tokens, within the bounds on the area.
func fit(width, height, maxArea int) (fitWidth, fitHeight int) {
	if maxArea <= 0 {
		maxArea = largestArea
	}
	w, h := float64(width), float64(height)
	columns, rows := math.RoundToEven(w/TokenSide), math.RoundToEven(h/TokenSide)
	switch area := int(columns*rows) * TokenSide * TokenSide; {
	case area > maxArea:
		shrink := math.Sqrt(w * h / float64(maxArea))
		columns, rows = max(1, math.Floor(w/shrink/TokenSide)), max(1, math.Floor(h/shrink/TokenSide))
	case area < smallestArea:
		grow := math.Sqrt(smallestArea / (w * h))
		columns, rows = math.Ceil(w*grow/TokenSide), math.Ceil(h*grow/TokenSide)
	}
	return int(columns) * TokenSide, int(rows) * TokenSide
}
