//go:build cgo && linux

package cuda

import (
	"bytes"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/s1q/s1q/engine/cpu"
	"github.com/s1q/s1q/engine/device"
)

const block = device.BlockTokens

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func needGPU(tb testing.TB) {
	tb.Helper()
	if os.Getenv("S1Q_TEST_DEVICE") != "cuda" {
		tb.Skip("needs a GPU: run make test-gpu")
	}
}

func openGPU(tb testing.TB, options Options) *Device {
	tb.Helper()
	needGPU(tb)
	options.Library = os.Getenv("S1Q_TEST_LIBRARY")
	d, err := Open(options)
	must(tb, err)
	tb.Cleanup(func() { must(tb, d.Close()) })
	return d
}

type inspected interface {
	device.Device
	device.Inspector
}

// rig drives single operations on either device, with the same seeded values.
type rig struct {
	testing.TB
	inspected
	random    *rand.Rand
	inputSize float64
	layout    device.Layout
	capacity  device.Capacity
	widths    map[device.Buffer]int
	results   []result
	adapters  []device.Adapter
	placer    placer
}

type result struct {
	name   string
	width  int
	values []float32
}

var rigPools = device.Pools{Pages: 48, States: 8, FeatureRows: 512}

// placer hands out slots in turn, so that an adapter is in other ones each time.
type placer struct {
	slots, next int
}

func newPlacer(dev device.Device, slots int) placer {
	if dev.Info().AdapterMode == device.Merged {
		slots = 1
	}
	return placer{slots: slots}
}

func (p *placer) place(tb testing.TB, dev device.Device, adapters ...device.Adapter) {
	for i, adapter := range adapters {
		if adapter == nil || slices.Index(adapters, adapter) < i {
			continue
		}
		var slots []device.Slot
		for range adapter.Slots() {
			slots, p.next = append(slots, device.Slot(p.next)), (p.next+1)%p.slots
		}
		must(tb, dev.Place(adapter, slots))
	}
}

func (p *placer) placeFor(tb testing.TB, dev device.Device, sequences []device.Sequence, images []device.Image) {
	var adapters []device.Adapter
	for _, sequence := range sequences {
		adapters = append(adapters, sequence.Adapter)
	}
	for _, image := range images {
		adapters = append(adapters, image.Adapter)
	}
	p.place(tb, dev, adapters...)
}

func newRig(t *testing.T, dev inspected) *rig {
	placer := newPlacer(dev, 11)
	return &rig{
		TB: t, inspected: dev, placer: placer, inputSize: 1, random: rand.New(rand.NewPCG(1, 2)), widths: map[device.Buffer]int{},
		layout: device.Layout{
			Hidden: 320, Outputs: 26, Epsilon: 1e-6, AttentionLayers: 2, QueryHeads: 4,
			Heads:       device.Heads{KVHeads: 2, HeadSize: 256, Frequencies: device.RotaryFrequencies(1e7, 32)},
			DeltaLayers: 2, KeyHeads: 2, ValueHeads: 4, VisionHeads: 2, VisionHeadSize: 64,
		},
		capacity: device.Capacity{Tokens: 1024, Sequences: 12, PromptTokens: 2048, Patches: 1536, Images: 3, Slots: placer.slots},
	}
}

// normal draws values that bf16 holds exactly, so that both devices start from the same ones.
func (r *rig) normal(count int, mean, deviation float64) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(mean + deviation*r.random.NormFloat64())
	}
	return widen(narrow(values))
}

func (r *rig) tensor(mean, deviation float64, shape ...int) device.Tensor {
	tensor := device.Tensor{Name: "test", DType: device.F32, Shape: shape}
	tensor.Data = bytes.NewReader(view[byte](r.normal(tensor.Len(), mean, deviation)))
	return tensor
}

func (r *rig) vector(count int, mean, deviation float64) device.Vector {
	return r.vectorOf(r.normal(count, mean, deviation))
}

func (r *rig) vectorOf(values []float32) device.Vector {
	vector, err := r.NewVector(device.Tensor{DType: device.F32, Shape: []int{len(values)}, Data: bytes.NewReader(view[byte](values))})
	must(r, err)
	return vector
}

func (r *rig) matrix(spec device.MatrixSpec) device.Matrix {
	spec.Adapters = r.adapters
	matrix, err := r.NewMatrix(spec)
	must(r, err)
	return matrix
}

func (r *rig) buffer(rows device.Rows, width int) device.Buffer {
	buffer, err := r.NewBuffer(rows, width, r.capacity)
	must(r, err)
	r.widths[buffer] = width
	return buffer
}

// start ends loading, and poisons everything that a pass could read by mistake.
func (r *rig) start(language, tower func(device.Ops)) {
	if r.adapters == nil {
		r.adapters = []device.Adapter{nil}
	}
	must(r, r.Reserve(r.layout, r.capacity, rigPools))
	must(r, r.Prepare(r.adapters, language, tower))
	must(r, r.Poison(count[device.Page](0, rigPools.Pages), count[device.State](0, rigPools.States)))
}

func (r *rig) write(buffer device.Buffer, rows int, deviation float64) {
	must(r, r.WriteBuffer(buffer, r.normal(rows*r.widths[buffer], 0, deviation)))
}

func (r *rig) poisonRows(buffer device.Buffer, rows int) {
	must(r, r.WriteBuffer(buffer, r.normal(rows*r.widths[buffer], math.NaN(), 0)))
}

func (r *rig) keep(name string, buffer device.Buffer, rows int) {
	values, err := r.ReadBuffer(buffer, rows)
	must(r, err)
	r.results = append(r.results, result{name, r.widths[buffer], values})
}

// run poisons the buffers, fills the inputs, and returns the batch's rows and outputs.
func (r *rig) run(batch device.Batch, pass func(device.Ops), inputs ...device.Buffer) (int, [][]float32) {
	rows := 0
	for _, sequence := range batch.Sequences {
		rows += len(sequence.Tokens)
	}
	must(r, r.Poison(nil, nil))
	for _, input := range inputs {
		r.write(input, rows, r.inputSize)
	}
	r.placer.placeFor(r, r, batch.Sequences, nil)
	logits, err := r.Run(&batch, pass)
	must(r, err)
	return rows, logits
}

func count[Index ~int | ~int32](first, length int) []Index {
	indices := make([]Index, length)
	for i := range indices {
		indices[i] = Index(first + i)
	}
	return indices
}

// sequence is a run of random tokens whose prompt has consecutive pages from firstPage.
func sequence(random *rand.Rand, start, length, firstPage int) device.Sequence {
	s := device.Sequence{Start: start, Pages: count[device.Page](firstPage, blockCount(start+length)), Reads: []int{length - 1}}
	for i := range int32(length) {
		at := int32(start) + i
		s.Tokens = append(s.Tokens, random.Int32N(256))
		s.Positions = append(s.Positions, device.Position{at, at + i%7, at + i%11})
	}
	return s
}

func batchOf(random *rand.Rand, lengths ...int) device.Batch {
	var batch device.Batch
	page := 0
	for _, length := range lengths {
		batch.Sequences = append(batch.Sequences, sequence(random, 0, length, page))
		page += blockCount(length)
	}
	return batch
}

// picture is one of Qwen3.5's.
func picture(random *rand.Rand, width, height, firstFeature int) device.Image {
	return pictureFor(device.Capacity{}, random, width, height, firstFeature)
}

func pictureFor(capacity device.Capacity, random *rand.Rand, width, height, firstFeature int) device.Image {
	image := device.Image{Width: width, Height: height, Pixels: make([]byte, 3*width*height)}
	for i := range image.Pixels {
		image.Pixels[i] = byte(random.Uint32())
	}
	image.Features = count[device.FeatureRow](firstFeature, image.Patches()/capacity.MergedPatches())
	return image
}

// An element may be off by two roundings of its own size, and by a share of its row's RMS that
// grows with the roundings inside the operation.
const (
	ownRounding   = 1.0 / 128
	roundedOnce   = 1.0 / 256
	roundedInputs = 1.0 / 64
	roundedInside = 1.0 / 16
)

var bothKernelSets = map[string]Options{"native": {}, "portable": {Portable: true}}

// againstCPU runs a scenario on the CPU and in each GPU set-up, and compares every element.
func againstCPU(t *testing.T, rowShare float64, setups map[string]Options, scenario func(*rig)) {
	needGPU(t)
	twin := newRig(t, cpu.New(0))
	scenario(twin)
	must(t, twin.Close())
	for name, options := range setups {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, openGPU(t, options))
			scenario(r)
			if len(r.results) == 0 || len(r.results) != len(twin.results) {
				t.Fatalf("%d results on the GPU and %d on the CPU", len(r.results), len(twin.results))
			}
			worst := 0.0
			for i, want := range twin.results {
				worst = max(worst, compareElements(t, r.results[i].values, want, rowShare))
			}
			t.Logf("the worst element used %.2f of its allowance", worst)
		})
	}
}

func compareElements(t *testing.T, got []float32, want result, rowShare float64) (worst float64) {
	wrong := 0
	for first := 0; first < len(want.values); first += want.width {
		row, squares := want.values[first:][:want.width], 0.0
		for _, value := range row {
			squares += float64(value) * float64(value)
		}
		for column, value := range row {
			allowed := ownRounding*math.Abs(float64(value)) + rowShare*math.Sqrt(squares/float64(want.width))
			off := math.Abs(float64(got[first+column] - value))
			if off > 0 {
				worst = max(worst, off/allowed)
			}
			if !(off <= allowed) {
				if wrong++; wrong <= 3 {
					t.Errorf("%s: row %d, column %d is %v, want %v", want.name, first/want.width, column, got[first+column], value)
				}
			}
		}
	}
	if wrong > 0 {
		t.Errorf("%s: %d of %d elements are wrong", want.name, wrong, len(got))
	}
	return worst
}
