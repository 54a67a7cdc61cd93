package device

import (
	"io"
	"math"
)

// The sizes that the kernels are built for. A checkpoint with others is refused.
const (
	// BlockTokens is the delta rule's chunk, a KV page, and the grid on which sequences split.
	BlockTokens      = 64
	DeltaHeadSize    = 128
	ConvolutionWidth = 4
)

var (
	// HeadSizes are those of the language model's attention.
	HeadSizes = []int{64, 128, 256, 512}
	// SlidingHeadSizes are those that it may have in a window.
	SlidingHeadSizes = []int{64, 128, 256}
)

// Handles, which only the device that made them can read. A nil one means "none" wherever an
// operation allows that.
type (
	// Matrix is weights laid out for one operation.
	Matrix any
	// Vector is a small tensor in fp32.
	Vector any
	// Buffer is rows of activations.
	Buffer any
)

// DType is a tensor's element type, spelled as safetensors spells it.
type DType string

// The element types that checkpoints use.
const (
	BF16 DType = "BF16"
	F16  DType = "F16"
	F32  DType = "F32"
)

// Size is the bytes in one element.
func (d DType) Size() int {
	if d == F32 {
		return 4
	}
	return 2
}

// Tensor is a little-endian, row-major array that has not been read yet.
type Tensor struct {
	Name  string
	DType DType
	Shape []int
	Data  io.ReaderAt // safe for concurrent reads; offset 0 is the first element
}

// MatrixPart is one weight of a checkpoint. Dimensions after the first are its inputs.
type MatrixPart struct {
	Name   string // what an adapter calls it
	Weight Tensor
	Bias   *Tensor // in all the parts of a matrix, or in none
	// Large lets a device hold it in FP8, if the parts before it are large too.
	Large bool
}

// MatrixUse is the one operation that a matrix is laid out for.
type MatrixUse int

// The uses of a matrix.
const (
	ForLinear      MatrixUse = iota // the parts' outputs, side by side
	ForGatedLinear                  // two parts: gate, then up
	ForLookup                       // one part without updates, read by row
)

// MatrixSpec describes weights that share an input.
type MatrixSpec struct {
	Use   MatrixUse
	Parts []MatrixPart
	// Adapters lists those that will run with this matrix, for a device that merges them.
	Adapters []Adapter
}

// Rows says what one row of a buffer stands for, and so how many rows an operation covers.
type Rows int

// The kinds of row.
const (
	TokenRows  Rows = iota // a batch's tokens, sequence after sequence
	ReadRows               // the tokens that its sequences read
	PatchRows              // an image batch's patches, image after image and token after token
	MergedRows             // its image tokens: one for every Capacity.MergedPatches
)

// Capacity bounds one batch.
type Capacity struct {
	Tokens       int // a multiple of BlockTokens
	Sequences    int
	Reads        int // read rows, where that is more than one a sequence: then at least BlockTokens
	PromptTokens int // the longest sequence, with what it resumes from
	Patches      int // 0 without a vision tower
	Merge        int // the patches along one side of an image token; 0 means 2
	Images       int
	Slots        int // for the batch's adapters together, and all that the device has
	// BothWays is for a model whose attention also looks ahead. Each sequence is then a whole prompt
	// without pages or states, so a batch may be as long as the longest prompt.
	BothWays bool
	// BlockMask is for a model in whose attention the tokens before a prompt's Grid.Restart, its state
	// block, see each other both ways, and the rest see the whole prompt. A batch may be as long too.
	BlockMask bool
	// Restarts lets sequences have a Grid.
	Restarts bool
}

// Uncut reports whether attention looks ahead, so that a long prompt cannot be cut into passes.
func (c Capacity) Uncut() bool { return c.BothWays || c.BlockMask }

// PromptBlocks is the most blocks in a prompt, and so its most pages.
func (c Capacity) PromptBlocks() int {
	blocks := Grid{}.Blocks(c.PromptTokens)
	if c.Restarts {
		blocks++
	}
	return blocks
}

// Rows is the most rows of this kind that a batch can have.
func (c Capacity) Rows(rows Rows) int {
	tokens := c.Tokens
	if c.Uncut() {
		tokens = max(tokens, (c.PromptTokens+BlockTokens-1)/BlockTokens*BlockTokens)
	}
	return [...]int{tokens, max(c.Reads, c.Sequences), c.Patches, c.Patches / c.MergedPatches()}[rows]
}

// Layout is the part of a model's configuration that operations need.
type Layout struct {
	Hidden  int
	Epsilon float32
	Outputs int // of the read-out, for each read row
	// LogitCap, unless it is 0, is the bound that Cap puts on the output head's logits.
	LogitCap float32
	Steps    int // between which a batch may pause

	AttentionLayers int // that have keys of their own, in pages
	QueryHeads      int
	Heads

	// FlatPositions numbers a picture's tokens as it does text, and not by their row and column.
	FlatPositions bool

	Window Window
	// PicturesBothWays says that in a sliding layer the tokens of a picture see each other. No sequence may
	// then end inside one. It may start there, from what a sequence with the whole picture has saved.
	PicturesBothWays bool

	DeltaLayers int
	KeyHeads    int
	ValueHeads  int

	VisionHeads    int // 0 without attention in a vision tower
	VisionHeadSize int
}

// Heads is the shape of one kind of attention layer.
type Heads struct {
	KVHeads  int
	HeadSize int
	// Frequencies has the turn, for one position, of a head's value j with its value j+len(Frequencies).
	// Pair j goes by a position's axis j%3. The rest of a head does not turn.
	Frequencies []float32
}

// HeadsOf gives a layer's.
func (l Layout) HeadsOf(layer AttentionLayer) Heads {
	if layer.Sliding {
		return l.Window.Heads
	}
	return l.Heads
}

// Cap replaces each logit by LogitCap·tanh(logit / LogitCap).
func (l Layout) Cap(logits []float32) {
	for i := 0; l.LogitCap > 0 && i < len(logits); i++ {
		logits[i] = float32(SoftCap(float64(logits[i]), float64(l.LogitCap)))
	}
}

// SoftCap squeezes a logit to within a bound, unless that is 0.
func SoftCap(logit, bound float64) float64 {
	if bound == 0 || math.IsInf(logit, 0) { // an overflow must still show
		return logit
	}
	return bound * math.Tanh(logit/bound)
}

// RotaryFrequencies is base^(−j/pairs) for each pair j. It rounds where Transformers does, which shows
// at large positions.
func RotaryFrequencies(base float64, pairs int) []float32 {
	frequencies := make([]float32, pairs)
	for j := range frequencies {
		frequencies[j] = 1 / float32(math.Pow(base, float64(j)/float64(pairs)))
	}
	return frequencies
}

// ConvolutionChannels is the width of a delta-rule layer's queries, keys and values together.
func (l Layout) ConvolutionChannels() int {
	return (2*l.KeyHeads + l.ValueHeads) * DeltaHeadSize
}

type (
	// Page indexes the keys and values of one block, in every attention layer.
	Page int32
	// State indexes the recurrent state and convolution rows of every delta-rule layer, or else the Window.
	State int32
	// FeatureRow indexes one image token's output from the vision tower.
	FeatureRow int32
)

// Pools counts the memory that outlives a batch.
type Pools struct {
	Pages       int
	States      int
	FeatureRows int
}

// Footprint is the bytes that one entry of each pool takes.
type Footprint struct {
	Page       int64
	State      int64 // 0 for a model with no recurrent state and no window
	FeatureRow int64
	Slot       int64 // 0 where slots are only a record
}
