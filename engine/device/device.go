// Package device is the seam between the forward pass and the hardware that runs it.
// It is not a public API.
//
// A device promises that a sequence's results depend on its own tokens and adapter alone: not on its
// neighbours in a batch, not on where it was split, not on its adapter's slots, and not on what its
// memory held before.
package device

// Device holds a model's memory and runs passes over it. Loading comes first, in the order of the
// methods below. After Prepare a device allocates nothing but the passes that it records and the
// host memory of new adapters and of its tier. Only Info, Stats, HostTier's methods and, when
// adapters are separate, NewAdapter may be called while another method runs.
type Device interface {
	Info() Info
	Rehearser

	// NewAdapter reads a separate adapter at once, and a merged one as the matrices are made.
	NewAdapter(spec AdapterSpec) (Adapter, error)
	NewMatrix(spec MatrixSpec) (Matrix, error)
	// NewVector holds a tensor of any shape, flattened, in fp32.
	NewVector(values Tensor) (Vector, error)
	// NewBuffer holds activations. All matrices are made before the first buffer.
	NewBuffer(rows Rows, width int, capacity Capacity) (Buffer, error)
	// Footprint says what one page, state, feature row and slot of this layout cost.
	Footprint(layout Layout) Footprint
	// Reserve allocates the pools, the slots and the operations' own scratch.
	Reserve(layout Layout, capacity Capacity, pools Pools) error
	// Prepare does the work that would otherwise slow the first jobs, such as choosing
	// algorithms and recording the language pass for the adapters known so far. tower is all of
	// the vision tower's steps, or nil.
	Prepare(adapters []Adapter, language, tower func(Ops)) error

	// Place puts an adapter into as many slots as it needs, in place of those that had them. Any
	// error is fatal to the device.
	Place(adapter Adapter, slots []Slot) error
	// Run computes one batch and returns the outputs of each row that it reads, in order. A device
	// may record the pass and replay it, so the pass must issue the same operations every
	// time that batch.Steps is zero. Token buffers keep their contents from one call to the next.
	// Outputs mean nothing before the last layer. Any error is fatal to the device.
	Run(batch *Batch, language func(Ops)) ([][]float32, error)
	// LogSumExp gives log Σ exp(Cap(head·in)), over all the rows of a matrix that is ForLookup, for some of
	// the read rows that the last Run has left. Any error is fatal to the device.
	LogSumExp(in Buffer, head Matrix, rows []int) ([]float32, error)
	// RunTower runs part of the vision tower. The pass must issue the same operations for the
	// same batch.Steps. Patch buffers keep their contents from one call to the next, and Run
	// leaves them alone, so one image batch can be spread between language batches.
	RunTower(batch *ImageBatch, tower func(Ops)) error

	HostTier
	Stats() Stats
	Close() error
}

// Info describes a device to people, with all of it that decides an answer's bits.
type Info struct {
	Kind        string // "cpu" or "cuda"
	Name        string
	Precision   string // of weights and activations: "fp32", "bf16", or "fp8" for the large products
	AdapterMode AdapterMode
	// SharesHostMemory is true of the CPU, and of a card with no memory of its own.
	SharesHostMemory bool
}

// Stats is a device's running totals. The memory figures are the card's on a GPU and the
// host's on the CPU.
type Stats struct {
	UsedBytes    int64 // allocated by this device
	ContextBytes int64 // about what opening the device took, which is neither used nor free
	FreeBytes    int64
	TotalBytes   int64
	GraphReplays int64
}

// Inspector lets tests see and spoil a device's memory. Both devices implement it.
type Inspector interface {
	// WriteBuffer and ReadBuffer move whole rows, from the first.
	WriteBuffer(buffer Buffer, values []float32) error
	ReadBuffer(buffer Buffer, rows int) ([]float32, error)
	// ReadState and WriteState move one delta-rule layer's share of a state.
	ReadState(state State, layer int) (LayerState, error)
	WriteState(state State, layer int, values LayerState) error
	// Poison fills these pages and states, and every buffer of token or read rows, with NaN.
	// Where Capacity.Uncut, it leaves the token rows, in which batches may have paused.
	Poison(pages []Page, states []State) error
	// PoisonHost fills these host pages with NaN. It may be called while a pass runs.
	PoisonHost(pages []HostPage)
}

// LayerState is what a delta-rule layer needs in order to resume.
type LayerState struct {
	Recurrent   []float32 // [value head][value][key]
	Convolution []float32 // [ConvolutionWidth-1][channel], oldest row first
}
