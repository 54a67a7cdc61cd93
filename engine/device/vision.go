package device

import "cmp"

const (
	// PatchSide is a patch's, in pixels.
	PatchSide = 16
	// PatchBytes is the values in a patch: three for each pixel.
	PatchBytes = 3 * PatchSide * PatchSide
	// AxialBase is the rotary base of AxialAttention.
	AxialBase = 100
)

// VisionHeadSizes are those of the smaller towers, and of the larger.
var VisionHeadSizes = []int{64, 72}

// VisionOps work on patch rows, and where noted on merged rows.
type VisionOps interface {
	// CutPatches writes each patch's pixels, or to merged rows those of each token's whole square.
	CutPatches(out Buffer, format PixelFormat)
	// AddPositions adds the table's entry for each row's place. A merged row's place is among the tokens.
	AddPositions(residual Buffer, table PositionTable)
	// AddLayerNorm adds update, unless it is nil, to residual in place, and writes the residual's norm to
	// out, which may be the same. It also takes merged rows. When only out has those, each takes its
	// patches end to end.
	AddLayerNorm(out, residual, update Buffer, norm LayerNorm)
	// VisionAttention attends within each image. A row of projected is [queries | keys | values]. A query
	// or key turns as a whole head, half of its pairs by the patch's row and half by its column.
	VisionAttention(out, projected Buffer)
	// AxialAttention differs from that in three ways. It first takes the RMS norm of each query, key and
	// value. A head's first half turns by the column and its second by the row, each as if it were a head.
	// And the scores are not scaled.
	AxialAttention(out, projected Buffer, queryNorm, keyNorm Vector)
	// Clamp writes in, held within bounds, to one of the pieces of its width that out is cut into.
	Clamp(out, in Buffer, bounds Bounds, piece int)
	// PoolNorm writes to merged rows the RMS norm, with no weight, of each token's pooled patches. If in
	// has merged rows too, each is its own mean.
	PoolNorm(out, in Buffer, pooling Pooling)
	// StoreFeatures copies merged rows to the images' feature rows.
	StoreFeatures(in Buffer)
}

// PixelFormat is the order and the range of a patch's values.
type PixelFormat int

// The formats.
const (
	TwoFrames PixelFormat = iota // channel, time, y, x, from −1 to 1; both times are the same. Only for patch rows
	Centred                      // y, x, channel, from −1 to 1
	Levels                       // y, x, channel, from 0 to 255
)

// PositionTable is learned embeddings of places.
type PositionTable struct {
	Kind   PositionKind
	Values Vector
	Side   int
}

// PositionKind is a table's shape.
type PositionKind int

// The kinds. In the last two a place gets the sum of axis 0's entry for its column and axis 1's for its row.
const (
	Sampled    PositionKind = iota // [Side][Side][width], stretched bilinearly over the image. Only for patch rows
	AxisFirst                      // [2][Side][width]
	AxisSecond                     // [Side][2][width]
)

// LayerNorm is Weight ⊙ c / √(mean(c²) + Epsilon) + Bias, where c = x − mean(x).
type LayerNorm struct {
	Weight, Bias Vector
	Epsilon      float32
}

// Bounds has one value in each vector.
type Bounds struct {
	Least, Most Vector
}

// Pooling is (mean · Scale − Bias) ⊙ Factors, all in fp32. The vectors may both be nil.
type Pooling struct {
	Scale         float32
	Bias, Factors Vector
}

// ImageBatch is images packed for the vision tower. Their adapters are in slots.
type ImageBatch struct {
	Images []Image
	Steps  Steps
}

// Image is a resized picture and the place for its features.
type Image struct {
	Adapter       Adapter
	Width, Height int    // multiples of Capacity.MergeSide patches
	Pixels        []byte // RGB, row by row
	// Features has the destination of each image token, row by row.
	Features []FeatureRow
}

// Patches counts the image's rows in a patch buffer.
func (i Image) Patches() int {
	return i.Width / PatchSide * (i.Height / PatchSide)
}

// PatchAt finds one of those in the image's grid. They go token by token, and row by row within each.
func (i Image) PatchAt(patch, mergeSide int) (y, x int) {
	token, corner, across := patch/(mergeSide*mergeSide), patch%(mergeSide*mergeSide), i.Width/PatchSide/mergeSide
	return token/across*mergeSide + corner/mergeSide, token%across*mergeSide + corner%mergeSide
}

// MergeSide counts the patches along one side of an image token.
func (c Capacity) MergeSide() int { return cmp.Or(c.Merge, 2) }

// MergedPatches counts the patches in one image token.
func (c Capacity) MergedPatches() int { return c.MergeSide() * c.MergeSide() }

// SideOf counts the patches along one side of what a patch row or a merged row stands for.
func (c Capacity) SideOf(rows Rows) int {
	if rows == MergedRows {
		return c.MergeSide()
	}
	return 1
}
