package picture

import (
	"cmp"
	"math"
)

// The side of the square of pixels that becomes one image token.
const (
	qwenTokenSide  = 32
	gemmaTokenSide = 48
)

const (
	smallestArea   = 1 << 16
	largestArea    = 1 << 24
	maxAspectRatio = 200
)

// fit is the size that the model's processor gives a picture.
func (l Limits) fit(width, height int) (Size, Grid) {
	fit, side := l.fitAreas, qwenTokenSide
	if l.Tokens > 0 {
		fit, side = l.fillBudget, gemmaTokenSide
	}
	grid := fit(float64(width), float64(height))
	return Size{grid.Columns * side, grid.Rows * side}, grid
}

// budget is Tokens, or the fewer that ResizePixels leaves.
func (l Limits) budget() int {
	if l.ResizePixels > 0 {
		return min(l.Tokens, max(l.ResizePixels/(gemmaTokenSide*gemmaTokenSide), 1))
	}
	return l.Tokens
}

// fillBudget is Gemma's resizing: the most whole tokens that keep the picture's shape. A small picture grows.
func (l Limits) fillBudget(w, h float64) Grid {
	factor := math.Sqrt(float64(l.budget()*gemmaTokenSide*gemmaTokenSide) / (w * h))
	grid := Grid{int(factor * w / gemmaTokenSide), int(factor * h / gemmaTokenSide)}
	switch {
	case grid.Rows == 0:
		return Grid{min(int(w/h), l.budget()), 1}
	case grid.Columns == 0:
		return Grid{1, min(int(h/w), l.budget())}
	}
	return grid
}

// areas bounds a resized picture. ResizePixels replaces Qwen3.5's own bound, but never lifts a
// lower one, which a model was trained with.
func (l Limits) areas() (least, most int) {
	least, most = cmp.Or(l.LeastArea, smallestArea), cmp.Or(l.MostArea, largestArea)
	if l.ResizePixels > 0 && (most >= largestArea || l.ResizePixels < most) {
		most = l.ResizePixels
	}
	return least, most
}

// fitAreas is Qwen's smart_resize: the nearest whole tokens, within the bounds on the area.
func (l Limits) fitAreas(w, h float64) Grid {
	minArea, maxArea := l.areas()
	columns, rows := math.RoundToEven(w/qwenTokenSide), math.RoundToEven(h/qwenTokenSide)
	switch area := int(columns*rows) * qwenTokenSide * qwenTokenSide; {
	case area > maxArea:
		shrink := math.Sqrt(w * h / float64(maxArea))
		columns, rows = max(1, math.Floor(w/shrink/qwenTokenSide)), max(1, math.Floor(h/shrink/qwenTokenSide))
	case area < minArea:
		grow := math.Sqrt(float64(minArea) / (w * h))
		columns, rows = math.Ceil(w*grow/qwenTokenSide), math.Ceil(h*grow/qwenTokenSide)
	}
	return Grid{int(columns), int(rows)}
}

// MostTokens bounds the tokens of any picture within the limits, allowing for the row and the
// column that rounding can add.
func (l Limits) MostTokens() int {
	if l.Tokens > 0 {
		return l.budget()
	}
	const tokenPixels = qwenTokenSide * qwenTokenSide
	least, most := l.areas()
	area := max(min(l.Pixels, most), least)
	longestSide := math.Sqrt(float64(area)*maxAspectRatio) / qwenTokenSide
	tokens := area/tokenPixels + int(longestSide+longestSide/maxAspectRatio) + 2
	return min(tokens, max(most, 2*least, largestArea)/tokenPixels)
}
