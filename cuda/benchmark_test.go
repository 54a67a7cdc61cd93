//go:build cgo && linux

package cuda

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
	"github.com/s1q/s1q/engine/device"
)

// The H100's datasheet limits, for a microsecond.
const (
	peakOperations = 989e6
	peakBytes      = 3.35e6
)

// BenchmarkDevice times cold passes of the 4B with random weights, with no engine around them,
// and prints each kernel's share. Run it with -benchtime=9x.
func BenchmarkDevice(b *testing.B) {
	setups := []struct {
		name    string
		options Options
		lengths []int
	}{
		{"merged", Options{}, []int{139, 218, 292, 712, 2048, 4096, 15446}},
		{"separate", Options{Separate: true}, []int{218, 2048}},
		{"fp8", Options{FP8: true}, []int{139, 218, 292, 712, 2048, 4096, 15446}},
		{"portable", Options{Portable: true}, []int{2048}},
	}
	for _, setup := range setups {
		b.Run(setup.name, func(b *testing.B) {
			setup.options.SelectionDir = os.Getenv("S1Q_TEST_SELECTIONS")
			started := time.Now()
			l := load(b, setup.options, checkpointtest.Size4B(), device.Capacity{Tokens: 2048, Sequences: 64, PromptTokens: 16384, Patches: 8192, Images: 4})
			fmt.Printf("%s on %s: loaded in %v\n", setup.name, l.Info().Name, time.Since(started).Round(time.Millisecond))
			random := rand.New(rand.NewPCG(1, 1))
			for _, length := range setup.lengths {
				l.placer.place(b, l, l.textAdapter)
				l.measure(b, fmt.Sprint("tokens=", length), length, l.promptWork(random, length))
			}
			if setup.options.Separate {
				l.measureManyAdapters(b, random)
			}
			image := picture(random, 1024, 1024, 0)
			l.placer.place(b, l, l.imageAdapter)
			l.measure(b, "tower=1024x1024", image.Patches(), l.towerWork(image))
		})
	}
}

// measureManyAdapters fills a pass with steps as short as a game's, on one adapter and on one each.
func (l loaded) measureManyAdapters(b *testing.B, random *rand.Rand) {
	const sequences, length = 28, 73
	batch, adapters := batchOf(random, slices.Repeat([]int{length}, sequences)...), []device.Adapter{}
	for seed := range uint64(sequences) {
		adapters = append(adapters, l.newAdapter(16, checkpointtest.Usual, seed))
	}
	for _, count := range []int{1, sequences} {
		for i := range batch.Sequences {
			batch.Sequences[i].Adapter = adapters[i%count]
		}
		l.placer.placeFor(b, l, batch.Sequences, nil)
		l.measure(b, fmt.Sprint("adapters=", count), sequences*length, func(wrap wrapper) {
			_, err := l.Run(&batch, wrap(l.model.Language))
			must(b, err)
		})
	}
	b.Run("place", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			l.placer.place(b, l, adapters[i%sequences])
		}
		b.ReportMetric(float64(l.slots.bytes)/(1<<20), "slot-MiB")
	})
}

func chunked(random *rand.Rand, length, most int) (chunks []device.Sequence) {
	for start := 0; start < length; start += most {
		chunk := sequence(random, start, min(most, length-start), 0)
		if chunk.Resume = device.State(len(chunks) % 2); start+most < length {
			chunk.Reads, chunk.Saves = nil, []device.Save{{Boundary: start + most, State: 1 - chunk.Resume}}
		}
		chunks = append(chunks, chunk)
	}
	return chunks
}

type wrapper = func(func(device.Ops)) func(device.Ops)

func (l loaded) measure(b *testing.B, name string, rows int, work func(wrapper)) {
	timeMedian(b, name, work)
	l.profile(rows, work).print()
}

func timeMedian(b *testing.B, name string, work func(wrapper)) {
	unwrapped := func(pass func(device.Ops)) func(device.Ops) { return pass }
	b.Run(name, func(b *testing.B) {
		work(unwrapped)
		var times []float64
		for b.Loop() {
			started := time.Now()
			work(unwrapped)
			times = append(times, time.Since(started).Seconds()*1000)
		}
		slices.Sort(times)
		b.ReportMetric(times[len(times)/2], "median-ms")
	})
}

type kernelTotal struct {
	launches          int
	microseconds      float64
	operations, bytes float64
}

type kernelTotals map[string]kernelTotal

// labelling notes which product is running, since all of them are one entry point.
type labelling struct {
	device.Ops
	product *matrix
	rows    device.Rows
	gates   bool // whether the next launch is the product's part in bf16
}

// costInFP8 counts an operation in FP8 as half of one, since the card does twice as many.
func (l *labelling) costInFP8(rows float64) (name string, operations, bytes float64) {
	m, gates := l.product, l.gates
	l.gates = !gates && m.fp8Outputs < m.outputs
	name, inputs, outputs, size := "product", float64(m.inputs), float64(m.fp8Outputs), 1.0
	if gates {
		name, outputs, size = "gates of", float64(m.outputs-m.fp8Outputs), bf16Bytes
	}
	return name, size * rows * inputs * outputs, size*inputs*(outputs+rows) + bf16Bytes*rows*outputs
}

func (l *labelling) Linear(out, in device.Buffer, weights device.Matrix, activation device.Activation) {
	l.product, l.rows = weights.(*matrix), in.(*buffer).kind
	l.Ops.Linear(out, in, weights, activation)
}

func (l *labelling) GatedLinear(out, in device.Buffer, weights device.Matrix, activation device.Activation) {
	l.product, l.rows = weights.(*matrix), in.(*buffer).kind
	l.Ops.GatedLinear(out, in, weights, activation)
}

// profile runs the work kernel by kernel between time marks. The marks cost a few microseconds
// each and stop kernels from overlapping, so the sum is above the replayed pass.
func (l loaded) profile(rows int, work func(wrapper)) kernelTotals {
	graphs := l.graphs
	l.graphs.off, l.graphs.recorded = true, nil
	const delayBytes = 1 << 30
	delay := l.allocate(delayBytes)
	totals, ops, passes := kernelTotals{}, &labelling{}, 0
	var settle []func()
	l.aroundKernel = func(name string, launch func()) {
		watch := l.stopwatch(launch)
		operations, bytes := l.cost(name, float64(rows))
		if name == "product" || name == "shrink" || name == "expand" {
			count := float64(device.Capacity{Tokens: rows, Sequences: 1, Patches: rows}.Rows(ops.rows))
			inputs, outputs := float64(ops.product.inputs), float64(ops.product.outputs)
			bytes = bf16Bytes * map[string]float64{"product": inputs*outputs + count*(inputs+outputs), "shrink": count * inputs, "expand": 2 * count * outputs}[name]
			operations = map[string]float64{"product": 2 * count * inputs * outputs}[name]
			if name == "product" && ops.product.fp8Outputs > 0 {
				name, operations, bytes = ops.costInFP8(count)
			}
			name = fmt.Sprintf("%s %dx%d%s", name, ops.product.outputs, ops.product.inputs, map[device.Rows]string{device.ReadRows: " final"}[ops.rows])
		}
		settle = append(settle, func() {
			total := totals[name]
			totals[name] = kernelTotal{total.launches + 1, total.microseconds + watch(), total.operations + operations/float64(passes), total.bytes + bytes/float64(passes)}
		})
	}
	work(func(pass func(device.Ops)) func(device.Ops) {
		return func(inner device.Ops) {
			// Keep the card busy, so that the host is ahead and its launches are not timed.
			for range 20 {
				l.fill(delay, delayBytes, 0)
			}
			ops.Ops, passes = inner, passes+1
			pass(ops)
		}
	})
	for _, add := range settle {
		add()
	}
	l.free(delay)
	l.aroundKernel, l.graphs = nil, graphs
	must(l, l.err)
	return totals
}

// cost is the arithmetic and the least traffic of one layer's kernel over all rows.
func (l loaded) cost(kernel string, rows float64) (operations, bytes float64) {
	layout := l.layout
	values, queries := float64(layout.ValueHeads*device.DeltaHeadSize), float64(layout.QueryHeads*layout.HeadSize)
	channels, vision := float64(layout.ConvolutionChannels()), float64(layout.VisionHeads*layout.VisionHeadSize)
	keysAndValues := float64(2 * layout.KVHeads * layout.HeadSize)
	elementsPerRow := map[string]float64{
		"embed": 2 * float64(layout.Hidden), "add_norm": 4 * float64(layout.Hidden),
		"delta_solve": 2*channels + values, "delta_scan": channels + 3*values,
		"attention_prepare": 2 * (queries + keysAndValues), "attention": 3*queries + keysAndValues,
		"add_layer_norm": 4 * vision, "vision_attention_prepare": 6 * vision, "vision_attention": 4 * vision,
	}
	// The last attention layer computes final rows only.
	fullLayers := float64(layout.AttentionLayers-1) / float64(layout.AttentionLayers)
	operationsPerRow := map[string]float64{
		"delta_scan": 2 * values * (3*device.DeltaHeadSize + 2*block), "attention": 2 * queries * rows * fullLayers, "vision_attention": 4 * vision * rows,
	}
	return rows * operationsPerRow[kernel], rows * elementsPerRow[kernel] * bf16Bytes
}

func (totals kernelTotals) print() {
	names := slices.SortedFunc(maps.Keys(totals), func(a, b string) int { return cmp.Compare(totals[b].microseconds, totals[a].microseconds) })
	for _, name := range names {
		t := totals[name]
		limit := max(t.operations/peakOperations, t.bytes/peakBytes)
		fmt.Printf("    %-28s %4d x %7.1f µs = %8.0f µs  %3.0f%% of its limit\n", name, t.launches, t.microseconds/float64(t.launches), t.microseconds, 100*limit/t.microseconds)
	}
}
