package picture

import (
	"cmp"
	"math"
)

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

// MostTokens bounds the tokens of any picture within the limits, allowing for the row and the
// column that rounding can add.
func (l Limits) MostTokens() int {
	const tokenPixels = TokenSide * TokenSide
	area := max(min(l.Pixels, cmp.Or(l.ResizePixels, largestArea)), smallestArea)
	longestSide := math.Sqrt(float64(area)*maxAspectRatio) / TokenSide
	tokens := area/tokenPixels + int(longestSide+longestSide/maxAspectRatio) + 2
	return min(tokens, max(l.ResizePixels, largestArea)/tokenPixels)
}
