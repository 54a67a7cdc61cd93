package picture

import (
	"math"
	"slices"
)

// filter resamples one axis as torchvision's antialiased bicubic resize does 8-bit pixels, bit for bit.
// Output i is a weighted sum of the taps inputs from first[i] on.
type filter struct {
	taps  int
	first []int32
	// weights fit 16 bits, of which precision are the fraction.
	weights   []int32
	precision int
}

func newFilter(in, out int) *filter {
	scale := float64(in) / float64(out)
	radius := 2 * max(scale, 1)
	// Every window has the same length, padded with zero weights and kept inside the input.
	f := &filter{taps: min(int(math.Ceil(2*radius))+1, in), first: make([]int32, out)}
	weights := make([]float64, out*f.taps)
	for i := range out {
		centre := float64(scale * (float64(i) + 0.5))
		from, to := max(0, int(centre-radius+0.5)), min(in, int(centre+radius+0.5))
		first := min(from, in-f.taps)
		f.first[i] = int32(first)
		weigh(weights[i*f.taps:][from-first:to-first], float64(from)-centre, 1/max(scale, 1))
	}
	f.quantise(weights)
	return f
}

func weigh(window []float64, offset, step float64) {
	var total float64
	for j := range window {
		window[j] = bicubic(math.Abs((float64(j) + offset + 0.5) * step))
		total += window[j]
	}
	for j := range window {
		window[j] /= total
	}
}

// bicubic is Keys' kernel with a = −0.5. The conversions forbid fused multiply-adds, which some
// processors would round differently.
func bicubic(x float64) float64 {
	switch {
	case x < 1:
		return float64((float64(1.5*x)-2.5)*x*x) + 1
	case x < 2:
		return float64((float64((2.5-0.5*x)*x)-4)*x) + 2
	default:
		return 0
	}
}

func (f *filter) quantise(weights []float64) {
	largest := slices.Max(weights)
	f.precision = 22
	for int(0.5+math.Ldexp(largest, f.precision)) > math.MaxInt16 {
		f.precision--
	}
	f.weights = make([]int32, len(weights))
	for i, weight := range weights {
		f.weights[i] = int32(math.Round(weight * float64(int(1)<<f.precision)))
	}
}

func (f *filter) window(i int) []int32 { return f.weights[i*f.taps:][:f.taps] }

func (f *filter) half() int32 { return 1 << (f.precision - 1) }

// across resamples one row, from the pixel start on.
func (f *filter) across(row, source []byte, start int) {
	for x := start; x < len(f.first); x++ {
		r, g, b := f.half(), f.half(), f.half()
		for tap, weight := range f.window(x) {
			pixel := source[(int(f.first[x])+tap)*channels:][:channels]
			r, g, b = r+weight*int32(pixel[0]), g+weight*int32(pixel[1]), b+weight*int32(pixel[2])
		}
		*(*[channels]byte)(row[x*channels:]) = [channels]byte{
			clampToByte(r >> f.precision), clampToByte(g >> f.precision), clampToByte(b >> f.precision),
		}
	}
}

// down makes row y out of its window's rows, from the byte start on.
func (f *filter) down(row, rows []byte, y, start int) {
	window := f.window(y)
	for i := start; i < len(row); i++ {
		sum := f.half()
		for tap, weight := range window {
			sum += weight * int32(rows[tap*len(row)+i])
		}
		row[i] = clampToByte(sum >> f.precision)
	}
}
