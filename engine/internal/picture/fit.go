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

// areas bounds a resized picture. ResizePixels replaces Qwen3.5's own bound, but never lifts a
// lower one, which a model was trained with.
func (l Limits) areas() (least, most int) {
	least, most = cmp.Or(l.LeastArea, smallestArea), cmp.Or(l.MostArea, largestArea)
	if l.ResizePixels > 0 && (most >= largestArea || l.ResizePixels < most) {
		most = l.ResizePixels
	}
	return least, most
}

// fit is the reference's smart_resize: the nearest whole tokens, within the bounds on the area.
func (l Limits) fit(width, height int) (fitWidth, fitHeight int) {
	minArea, maxArea := l.areas()
	w, h := float64(width), float64(height)
	columns, rows := math.RoundToEven(w/TokenSide), math.RoundToEven(h/TokenSide)
	switch area := int(columns*rows) * TokenSide * TokenSide; {
	case area > maxArea:
		shrink := math.Sqrt(w * h / float64(maxArea))
		columns, rows = max(1, math.Floor(w/shrink/TokenSide)), max(1, math.Floor(h/shrink/TokenSide))
	case area < minArea:
		grow := math.Sqrt(float64(minArea) / (w * h))
		columns, rows = math.Ceil(w*grow/TokenSide), math.Ceil(h*grow/TokenSide)
	}
	return int(columns) * TokenSide, int(rows) * TokenSide
}

// MostTokens bounds the tokens of any picture within the limits, allowing for the row and the
// column that rounding can add.
func (l Limits) MostTokens() int {
	const tokenPixels = TokenSide * TokenSide
	least, most := l.areas()
	area := max(min(l.Pixels, most), least)
	longestSide := math.Sqrt(float64(area)*maxAspectRatio) / TokenSide
	tokens := area/tokenPixels + int(longestSide+longestSide/maxAspectRatio) + 2
	return min(tokens, max(most, 2*least, largestArea)/tokenPixels)
}
