package architecture

import "github.com/s1q/s1q/engine/device"

// Tensors are named as in Transformers, less "model." and "language_model.".
const (
	// Embeddings is the table of token embeddings.
	Embeddings = "embed_tokens.weight"
	// LayerEmbeddings is the table of what each layer of Gemma's E2B and E4B gets.
	LayerEmbeddings = "embed_tokens_per_layer.weight"
	// OutputHead exists only in an untied checkpoint.
	OutputHead = "lm_head.weight"
	// VisionPrefix starts the name of every tensor in Qwen3.5's vision tower. IsVision knows every model's.
	VisionPrefix = "visual."
)

// Source supplies what a model is made of.
type Source interface {
	// Matrix fuses the weights of modules that share an input.
	Matrix(use device.MatrixUse, modules []Module) device.Matrix
	// Vector is a tensor with offset added to each of its values.
	Vector(name string, shape []int, offset float32) device.Vector
	Buffer(Activations) device.Buffer
}

// Module is a weight, [outputs][inputs…], that may have a bias.
type Module struct {
	Name  string // without ".weight"
	Shape []int
	Bias  bool
	// Large lets a device compute it in FP8.
	Large bool
}

// Activations identifies a buffer. Blocks that ask for equal ones share it.
type Activations struct {
	Role  string
	Rows  device.Rows
	Width int
	// Paused says that it holds a batch which has paused on this track.
	Paused bool
	Track  device.Track
}

// scope asks a source on behalf of one module, whose tensors' names start with prefix.
type scope struct {
	source Source
	prefix string
}

func (s scope) within(module string) scope {
	s.prefix += module + "."
	return s
}

// linear is one of the language model's large products.
func linear(name string, outputs, inputs int, bias bool) Module {
	return Module{Name: name, Shape: []int{outputs, inputs}, Bias: bias, Large: true}
}

func (s scope) matrix(use device.MatrixUse, modules ...Module) device.Matrix {
	for i := range modules {
		modules[i].Name = s.prefix + modules[i].Name
	}
	return s.source.Matrix(use, modules)
}

func (s scope) vector(name string, shape ...int) device.Vector {
	return s.source.Vector(s.prefix+name, shape, 0)
}

// scalar is a tensor of no dimensions.
func (s scope) scalar(name string) device.Vector {
	return s.source.Vector(s.prefix+name, []int{}, 0)
}

// normKind gives the factors of an RMS norm.
type normKind func(s scope, module string, width int) device.Vector

// plainNorm scales by w.
func plainNorm(s scope, module string, width int) device.Vector {
	return s.within(module).vector("weight", width)
}

// zeroCentredNorm scales by 1 + w.
func zeroCentredNorm(s scope, module string, width int) device.Vector {
	return s.source.Vector(s.within(module).prefix+"weight", []int{width}, 1)
}

func (s scope) buffer(role string, rows device.Rows, width int) device.Buffer {
	return s.source.Buffer(Activations{Role: role, Rows: rows, Width: width})
}

func (s scope) trackBuffer(role string, track device.Track, rows device.Rows, width int) device.Buffer {
	return s.source.Buffer(Activations{Role: role, Rows: rows, Width: width, Paused: true, Track: track})
}

// inventory is a Source that supplies nothing, and notes the shape of each tensor.
type inventory map[string][]int

func (shapes inventory) Matrix(_ device.MatrixUse, modules []Module) device.Matrix {
	for _, module := range modules {
		if shapes[module.Name+".weight"] = module.Shape; module.Bias {
			shapes[module.Name+".bias"] = module.Shape[:1]
		}
	}
	return nil
}

func (shapes inventory) Vector(name string, shape []int, _ float32) device.Vector {
	shapes[name] = shape
	return nil
}

func (inventory) Buffer(Activations) device.Buffer { return nil }
