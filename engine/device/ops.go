package device

// Ops are the steps of a forward pass, each over the whole running batch. They return nothing:
// a device reports its first failure from Run or RunTower.
type Ops interface {
	LanguageOps
	VisionOps

	// Linear is out = activation(weights·in + bias), each row under its adapter.
	Linear(out, in Buffer, weights Matrix, activation Activation)
	// Gate is gates ← gelu(gates) ⊙ one of the pieces of their width that inputs is cut into.
	Gate(gates, inputs Buffer, piece int)
}

// Activation is what follows a product.
type Activation int

// The activations.
const (
	Identity Activation = iota
	GELUTanh
	GELUErf
	SiLU // only for GatedLinear
)

// LanguageOps work on token rows, and where noted on read rows.
type LanguageOps interface {
	// Embed looks up each token and multiplies it by scale, as rounded to the device's precision. A
	// picture's token takes its features as they are.
	Embed(out Buffer, table Matrix, scale float32)
	// EmbedLayerInputs turns a projection of the embeddings, [layer][Width], into each layer's input, in place.
	EmbedLayerInputs(rows Buffer, inputs LayerInputs)
	// AddNorm adds update, unless it is nil, to residual in place, and writes the residual's
	// RMS norm, scaled by weight, to out. It also takes read rows.
	AddNorm(out, residual, update Buffer, weight Vector)
	// SandwichNorm is AddNorm with a Branch, which may be zero, for its update. With a nil out it only
	// adds. It takes rows of any kind.
	SandwichNorm(out, residual Buffer, branch Branch, weight Vector)
	// GatedLinear is out = activation(gate·in + bias) ⊙ (up·in + bias), for SiLU or GELUTanh. It takes rows of any kind.
	GatedLinear(out, in Buffer, weights Matrix, activation Activation)
	// DeltaRule runs from the convolution to the gated norm, resuming and saving states.
	// A row of projected is [queries | keys | values | z | a | b].
	DeltaRule(out, projected Buffer, layer DeltaLayer)
	// Attention runs from the query and key norms to the output gate, and writes the pages.
	// A token sees what Capacity.Visible says, or in a sliding layer Layout.Reach. That resumes and saves states.
	// A row of projected is [queries | keys | values]. In a gated layer each query is followed by its gate.
	Attention(out, projected Buffer, layer AttentionLayer)
	// KeepReads copies the token rows of in that the sequences read to the read rows of out.
	KeepReads(out, in Buffer)
	// SpreadReads copies them back, and leaves the other token rows alone.
	SpreadReads(out, in Buffer)
	// ReadOut multiplies read rows by a matrix, [Layout.Outputs][hidden]. That is what Run returns.
	ReadOut(in Buffer, matrix Vector)
}

// Branch is a block's output on its way into the residual: x ← (x + Norm ⊙ Rows / rms(Rows)) · Scalar.
type Branch struct {
	Rows   Buffer
	Norm   Vector
	Scalar Vector // of one value, or nil for 1
}

// LayerInputs makes each piece p of a row into (Norm ⊙ q / rms(q) + its piece of Table[token] · √Width) / √2,
// where q = p / √hidden. A picture's tokens look up token 0.
type LayerInputs struct {
	Table Matrix
	Norm  Vector
	Width int
}

// DeltaLayer is one gated delta-rule layer, between its projections.
type DeltaLayer struct {
	Index       int    // among the delta-rule layers
	Convolution Vector // [channel][ConvolutionWidth]
	ALog        Vector
	DtBias      Vector
	Norm        Vector
}

// AttentionLayer is one attention layer, between its projections.
type AttentionLayer struct {
	Index    int // of the keys that it uses, among the layers of its kind that have their own
	Sliding  bool
	Projects Projection
	// QueryNorm and KeyNorm scale an RMS norm of each head, before it turns. They are nil without one.
	QueryNorm, KeyNorm Vector
	// NormsValues divides each value by its RMS.
	NormsValues bool
	Scale       float32 // of the scores
	// Gated multiplies the output by the sigmoid of its gate.
	Gated bool
	// ReadsOnly says that only KeepReads reads the output, so other rows may be left unwritten.
	ReadsOnly bool
}

// Projection says what follows the queries in a row of an attention layer's input.
type Projection int

// The projections.
const (
	KeysAndValues Projection = iota
	KeysAsValues             // the keys, before their norm, serve as the values too
	// QueriesOnly uses what layer Index has written. A sliding one must be the last to have written.
	QueriesOnly
)
