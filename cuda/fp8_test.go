//go:build cgo && linux

package cuda

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/s1q/s1q/engine/device"
)

var (
	fp8KernelSets = fp8Forms(bothKernelSets)
	fp8Separate   = fp8Forms(separateAdapters)
)

func fp8Forms(setups map[string]Options) map[string]Options {
	forms := map[string]Options{}
	for name, options := range setups {
		options.FP8 = true
		forms["fp8 "+name] = options
	}
	return forms
}

// andFP8 has each set-up in both precisions.
func andFP8(setups map[string]Options) map[string]Options {
	both := fp8Forms(setups)
	maps.Copy(both, setups)
	return both
}

// roundToFP8 gives what is left of each row after the quantisation of kernels/fp8.cuh.
func roundToFP8(values []float32, width int) []float32 {
	rounded := make([]float32, 0, len(values))
	for row := range slices.Chunk(values, width) {
		scale := 0x1p-126
		for largest := float64(max(slices.Max(row), -slices.Min(row))); largest > 448*scale; {
			scale *= 2
		}
		for _, value := range row {
			_, exponent := math.Frexp(float64(value) / scale)
			step := math.Ldexp(scale, max(exponent-4, -9))
			rounded = append(rounded, float32(math.RoundToEven(float64(value)/step)*step))
		}
	}
	return rounded
}

func TestRoundToFP8(t *testing.T) {
	got := roundToFP8([]float32{448, 17, 19, -0.001, 0.0009, 449, 17, 0.3, 0.003, 0.0019}, 5)
	if want := []float32{448, 16, 20, -0x1p-9, 0, 448, 16, 0.3125, 0x1p-8, 0}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// readFP8 gives codes times scales.
func readFP8(d *Device, codes, scales address, rows, width int) []float32 {
	values, factors := make([]float32, rows*width), widen(download[uint16](d, scales, rows))
	for i, code := range download[uint8](d, codes, rows*width) {
		exponent, fraction := int(code>>3&15), float64(code&7)
		magnitude := math.Ldexp(fraction+float64(8*min(exponent, 1)), max(exponent, 1)-10)
		values[i] = float32(math.Copysign(magnitude, float64(int8(code)))) * factors[i/width]
	}
	return values
}

func requireEqualValues(tb testing.TB, name string, got, want []float32) {
	tb.Helper()
	for i := range want {
		if got[i] != want[i] {
			tb.Fatalf("%s: element %d is %v, want %v", name, i, got[i], want[i])
		}
	}
}

// outlierColumns hold values a thousand times the median, as a few of a real model's do.
var outlierColumns = []int{5, 41}

// uneven draws rows of unlike sizes, so that their scales differ. Every third has outliers.
func (r *rig) uneven(rows, width int) []float32 {
	const median = 0.6745 // of a normal value's magnitude
	var values []float32
	for i := range rows {
		size := math.Exp2(12*r.random.Float64() - 8)
		row := r.normal(width, 0, size)
		for _, column := range outlierColumns {
			if i%3 == 0 {
				row[column] = float32(math.Copysign(1000*median*size, float64(row[column])))
			}
		}
		values = append(values, row...)
	}
	return widen(narrow(values))
}

// mild has no outliers. They make many sums all but cancel, and a product of two sums magnifies that.
func (r *rig) mild(rows, width int) (values []float32) {
	for row := range rows {
		values = append(values, r.normal(width, 0, float64(int(1)<<(row%3)))...)
	}
	return values
}

func (r *rig) signs(rows, width int) []float32 {
	values := make([]float32, rows*width)
	for i := range values {
		values[i] = float32(r.random.IntN(3) - 1)
	}
	return values
}

func tensorOf(values []float32, width int) device.Tensor {
	return device.Tensor{Name: "test", DType: device.F32, Shape: []int{len(values) / width, width}, Data: bytes.NewReader(view[byte](values))}
}

// largeParts have weights that FP8 holds exactly, in rows of unlike scales. The small ones need bf16.
func (r *rig) largeParts(inputs int, large []int, small ...int) []device.MatrixPart {
	parts := r.parts(inputs, slices.Concat(large, small)...)
	for i, outputs := range large {
		var values []float32
		for range outputs {
			values = append(values, r.normal(inputs, 0, (0.5+r.random.Float64())/math.Sqrt(float64(inputs)))...)
		}
		parts[i].Weight, parts[i].Large = tensorOf(roundToFP8(values, inputs), inputs), true
	}
	return parts
}

// runOn is run with given inputs, and returns the output.
func (r *rig) runOn(batch device.Batch, pass func(device.Ops), out, in device.Buffer, values []float32) []float32 {
	must(r, r.Poison(nil, nil))
	must(r, r.WriteBuffer(in, values))
	r.placer.placeFor(r, r, batch.Sequences, nil)
	_, err := r.Run(&batch, pass)
	must(r, err)
	got, err := r.ReadBuffer(out, len(values)/r.widths[in])
	must(r, err)
	return got
}

// keepProduct takes one part, and up to 128 rows.
func (r *rig) keepProduct(parts []device.MatrixPart, values []float32) {
	weights, width, depth := r.matrix(device.MatrixSpec{Parts: parts}), parts[0].Weight.Shape[0], parts[0].Weight.Shape[1]
	r.capacity.Tokens = 128
	out, in := r.buffer(device.TokenRows, width), r.buffer(device.TokenRows, depth)
	pass := func(ops device.Ops) { ops.Linear(out, in, weights, device.Identity) }
	r.start(pass, nil)
	r.results = append(r.results, result{"product", width, r.runOn(batchOf(r.random, len(values)/depth), pass, out, in, values)})
}

func TestKernelFP8Rows(t *testing.T) {
	const rows = 64
	for _, width := range []int{64, 2560, 17408} {
		d := openGPU(t, Options{FP8: true})
		r := newRig(t, d)
		r.capacity.Tokens, d.fp8.width = rows, width
		weight := r.vector(width, 1, 0.3)
		in, normed := r.buffer(device.TokenRows, width), r.buffer(device.TokenRows, width)
		r.start(func(device.Ops) {}, nil)
		values := r.uneven(rows, width)
		clear(values[width : 2*width])
		values[2*width], values[4*width] = 448*64, -450*64 // on both sides of a change of scale
		must(t, r.WriteBuffer(in, values))
		check := func(kernel string, from device.Buffer) {
			source, err := r.ReadBuffer(from, rows)
			must(t, err)
			requireEqualValues(t, fmt.Sprint(kernel, " at ", width), readFP8(d, d.fp8.rows.codes, d.fp8.rows.scales, rows, width), roundToFP8(source, width))
		}
		p := d.languagePass(nil, wholeSize(r.capacity, rows))
		p.fp8Input(in.(*buffer))
		check("quantize", in)
		if width <= maxNormWidth {
			p.AddNorm(normed, in, nil, weight)
			check("add_norm", normed)
		}
	}
}

func TestKernelFP8MergedWeights(t *testing.T) {
	const depth, large, small = 320, 96, 8
	loadWith := func(options Options) (*Device, *matrix, device.Adapter) {
		d := openGPU(t, options)
		r := newRig(t, d)
		parts := r.parts(depth, large, small)
		parts[0].Large, r.adapters = true, []device.Adapter{nil}
		adapter := r.adapter(parts, 16, 16)
		return d, r.matrix(device.MatrixSpec{Parts: parts}).(*matrix), adapter
	}
	exact, whole, its := loadWith(Options{})
	d, m, adapter := loadWith(Options{FP8: true})
	for key, copies := range map[device.Adapter][2]address{nil: {whole.base.data, m.base.data}, adapter: {whole.merged[its].data, m.merged[adapter].data}} {
		want := widen(download[uint16](exact, copies[0], (large+small)*depth))
		requireEqualValues(t, "the large part", readFP8(d, m.fp8[key].codes, m.fp8[key].scales, large, depth), roundToFP8(want[:large*depth], depth))
		requireEqualValues(t, "the small part", widen(download[uint16](d, copies[1], small*depth)), want[large*depth:])
	}
}

// The first shape has a block take several tiles, and no side is a whole number of them. The second
// is the toy's: less than one tile, and one step.
func TestKernelFP8Linear(t *testing.T) {
	for _, shape := range [][2]int{{8208, 448}, {16, 64}} {
		t.Run(fmt.Sprint(shape), func(t *testing.T) {
			againstCPU(t, roundedInputs, fp8KernelSets, func(r *rig) {
				runEveryAlgorithm(r, device.Identity, r.largeParts(shape[1], []int{shape[0], 48}, 34, 34), r.uneven)
			})
		})
	}
}

// These go round the ring of slots many times. Sums of signs are exact in any precision, so one lost term shows.
func TestKernelFP8DeepSums(t *testing.T) {
	const depth = 9216
	againstCPU(t, 0, fp8KernelSets, func(r *rig) {
		runEveryAlgorithm(r, device.Identity, []device.MatrixPart{{Weight: tensorOf(r.signs(336, depth), depth), Large: true}}, r.signs)
	})
}

// Hopper cuts each term of an FP8 sum at the running sum's 14th bit. After an outlier, that loses up
// to 2⁻¹³ of it 9,216 times, with either sign. This allows five deviations of the total.
func TestKernelFP8SumsAfterAnOutlier(t *testing.T) {
	const rows, depth, width = 64, 9216, 64
	againstCPU(t, 5*math.Sqrt(depth/3)*0x1p-13, fp8KernelSets, func(r *rig) {
		weights, values := r.normal(width*depth, 0, 1), r.normal(rows*depth, 0, 1)
		for row := range rows {
			weights[row*depth], values[row*depth] = 4, 704
		}
		parts := []device.MatrixPart{{Weight: tensorOf(roundToFP8(weights, depth), depth), Large: true}}
		r.keepProduct(parts, roundToFP8(values, depth))
	})
}

func TestKernelFP8GatedLinear(t *testing.T) {
	againstCPU(t, roundedInside, fp8KernelSets, func(r *rig) {
		runEveryAlgorithm(r, device.SiLU, r.largeParts(448, []int{gatedWidth, gatedWidth}), r.mild)
	})
}

func TestKernelFP8MixedAdapters(t *testing.T) {
	againstCPU(t, 2*roundedInputs, fp8Separate, func(r *rig) {
		parts := r.largeParts(320, []int{560, 64}, 2, 6)
		r.unlikeAdapters(parts)
		runEveryAlgorithm(r, device.Identity, parts, r.uneven)
	})
	againstCPU(t, 2*roundedInside, fp8Separate, func(r *rig) {
		parts := r.largeParts(448, []int{gatedWidth, gatedWidth})
		r.unlikeAdapters(parts)
		runEveryAlgorithm(r, device.SiLU, parts, r.mild)
	})
}

// The weights ignore the outliers, so the result is made of the values that they push down FP8's range.
func TestKernelFP8BesideOutliers(t *testing.T) {
	// Rounding both sides to 4 bits is off by 3.7% of a sum's RMS. This is six times that.
	const roundedToFP8, rows, depth, width = 0.22, 96, 2560, 256
	againstCPU(t, roundedToFP8, fp8KernelSets, func(r *rig) {
		values := r.normal(width*depth, 0, 0.02)
		for row := range slices.Chunk(values, depth) {
			for _, column := range outlierColumns {
				row[column] = 0
			}
		}
		r.keepProduct([]device.MatrixPart{{Weight: tensorOf(values, depth), Large: true}}, r.uneven(rows, depth))
	})
}

func TestKernelFP8AfterANorm(t *testing.T) {
	const rows, depth, large, small = 100, 320, 64, 64
	againstCPU(t, roundedInputs, fp8KernelSets, func(r *rig) {
		weights, norm := r.matrix(device.MatrixSpec{Parts: r.largeParts(depth, []int{large}, small)}), r.vector(depth, 1, 0.3)
		r.capacity.Tokens = 128
		in, normed := r.buffer(device.TokenRows, depth), r.buffer(device.TokenRows, depth)
		fused, apart := r.buffer(device.TokenRows, large+small), r.buffer(device.TokenRows, large+small)
		pass := func(ops device.Ops) {
			ops.AddNorm(normed, in, nil, norm)
			ops.Linear(fused, normed, weights, device.Identity)
			ops.Linear(apart, normed, weights, device.Identity)
		}
		r.start(pass, nil)
		got := r.runOn(batchOf(r.random, rows), pass, fused, in, r.normal(rows*depth, 0, 1))
		want, err := r.ReadBuffer(apart, rows)
		must(r, err)
		requireEqualValues(r, "with the norm's own codes", got, want)
		gates := result{name: "the small part, whose input stays in bf16", width: small}
		for row := range slices.Chunk(got, large+small) {
			gates.values = append(gates.values, row[large:]...)
		}
		r.results = append(r.results, gates)
	})
}

func TestFP8HidesNoValueThatIsNotFinite(t *testing.T) {
	for name, options := range fp8KernelSets {
		const side = 64
		r := newRig(t, openGPU(t, options))
		weights := r.matrix(device.MatrixSpec{Parts: r.largeParts(side, []int{side})})
		r.capacity.Tokens = 64
		out, in := r.buffer(device.TokenRows, side), r.buffer(device.TokenRows, side)
		pass := func(ops device.Ops) { ops.Linear(out, in, weights, device.Identity) }
		r.start(pass, nil)
		values := r.normal(3*side, 0, 1)
		values[7], values[side+9] = float32(math.Inf(-1)), float32(math.NaN())
		for i, value := range r.runOn(batchOf(r.random, 3), pass, out, in, values) {
			if math.IsNaN(float64(value)) != (i < 2*side) {
				t.Fatalf("%s: row %d has %v", name, i/side, value)
			}
		}
	}
}
