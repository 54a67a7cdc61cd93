//go:build cgo && linux

package cuda

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/s1q/s1q/engine/device"
)

// awkwardLengths sit on both sides of a block's edge, and are shorter than the convolution.
var awkwardLengths = []int{1, 2, 3, 63, 64, 65, 400, 128}

func TestKernelAddNorm(t *testing.T) {
	againstCPU(t, roundedOnce, bothKernelSets, func(r *rig) {
		weight := r.vector(320, 1, 0.3)
		out, plain := r.buffer(device.TokenRows, 320), r.buffer(device.TokenRows, 320)
		residual, update := r.buffer(device.TokenRows, 320), r.buffer(device.TokenRows, 320)
		pass := func(ops device.Ops) {
			ops.AddNorm(plain, residual, nil, weight)
			ops.AddNorm(out, residual, update, weight)
		}
		r.start(pass, nil)
		rows, _ := r.run(batchOf(r.random, 70, 5), pass, residual, update)
		r.keep("without an update", plain, rows)
		r.keep("norm", out, rows)
		r.keep("residual", residual, rows)
	})
}

func TestKernelEmbedAndHead(t *testing.T) {
	againstCPU(t, roundedOnce, bothKernelSets, func(r *rig) {
		table := r.matrix(device.MatrixSpec{Use: device.ForLookup, Parts: []device.MatrixPart{{Weight: r.tensor(0, 1, 256, 320)}}})
		letters := r.vector(r.layout.Outputs*320, 0, 1)
		features, tokens, final := r.buffer(device.MergedRows, 320), r.buffer(device.TokenRows, 320), r.buffer(device.ReadRows, 320)
		tower := func(ops device.Ops) { ops.StoreFeatures(features) }
		pass := func(ops device.Ops) {
			ops.Embed(tokens, table, 17.875)
			ops.KeepReads(final, tokens)
			ops.ReadOut(final, letters)
		}
		r.start(pass, tower)
		r.write(features, 6+4, 1)
		must(r, r.RunTower(&device.ImageBatch{Images: []device.Image{picture(r.random, 96, 64, 100), picture(r.random, 64, 64, 7)}}, tower))

		batch := batchOf(r.random, 30, 64, 9)
		batch.Sequences[0].Images = []device.FeatureRun{{Offset: 3, Count: 6, First: 100}}
		batch.Sequences[1].Reads = nil
		batch.Sequences[2].Images = []device.FeatureRun{{Offset: 6, Count: 3, First: 8}}
		rows, logits := r.run(batch, pass)
		r.keep("embeddings", tokens, rows)
		r.results = append(r.results, result{"logits", r.layout.Outputs, slices.Concat(logits...)})
	})
}

// runColdThenResumed runs awkward lengths, then continues two of them from saved boundaries.
func runColdThenResumed(r *rig, pass func(device.Ops), out, projected device.Buffer) {
	cold := batchOf(r.random, awkwardLengths...)
	long, whole := &cold.Sequences[6], &cold.Sequences[7]
	long.Saves = []device.Save{{Boundary: 64, State: 5}, {Boundary: 384, State: 2}}
	whole.Saves, whole.Reads = []device.Save{{Boundary: 128, State: 0}}, nil
	rows, _ := r.run(cold, pass, projected)
	r.keep("cold", out, rows)

	resumed := device.Batch{Sequences: []device.Sequence{sequence(r.random, 128, 2, 30), sequence(r.random, 384, 200, 34)}}
	copy(resumed.Sequences[0].Pages, whole.Pages)
	copy(resumed.Sequences[1].Pages, long.Pages[:6])
	resumed.Sequences[1].Resume, resumed.Sequences[1].Saves = 2, []device.Save{{Boundary: 512, State: 7}}
	rows, _ = r.run(resumed, pass, projected)
	r.keep("resumed", out, rows)
}

// spaced goes evenly from low to high.
func (r *rig) spaced(count int, low, high float32) device.Vector {
	values := make([]float32, count)
	for i := range values {
		values[i] = low + (high-low)*float32(i)/float32(count-1)
	}
	return r.vectorOf(values)
}

// deltaRule makes a pass of layer 1.
func (r *rig) deltaRule(valueHeads int, largestALog float32) (pass func(device.Ops), out, projected device.Buffer) {
	// With smaller inputs a prompt's first q·k can all but cancel, and the norm then magnifies
	// the model's own rounding of q and k past any bound.
	r.layout.ValueHeads, r.inputSize = valueHeads, 2
	channels, width := r.layout.ConvolutionChannels(), valueHeads*device.DeltaHeadSize
	layer := device.DeltaLayer{
		Index: 1, Convolution: r.vector(channels*device.ConvolutionWidth, 0, 0.4), ALog: r.spaced(valueHeads, -6, largestALog),
		DtBias: r.vector(valueHeads, -1.5, 1), Norm: r.vector(device.DeltaHeadSize, 1, 0.1),
	}
	out, projected = r.buffer(device.TokenRows, width), r.buffer(device.TokenRows, channels+width+2*valueHeads)
	return func(ops device.Ops) { ops.DeltaRule(out, projected, layer) }, out, projected
}

func TestKernelDeltaRule(t *testing.T) {
	for _, valueHeads := range []int{2, 4, 6} {
		t.Run(fmt.Sprint(valueHeads, " value heads"), func(t *testing.T) {
			againstCPU(t, 2*roundedInside, bothKernelSets, func(r *rig) {
				pass, out, projected := r.deltaRule(valueHeads, 5) // trained layers reach 4.9
				r.start(pass, nil)
				runColdThenResumed(r, pass, out, projected)
				for _, saved := range []device.State{0, 2, 5, 7} {
					state, err := r.ReadState(saved, 1)
					must(r, err)
					r.results = append(r.results,
						result{fmt.Sprint("state ", saved), device.DeltaHeadSize * device.DeltaHeadSize, state.Recurrent},
						result{fmt.Sprint("convolution rows ", saved), r.layout.ConvolutionChannels(), state.Convolution})
				}
			})
		})
	}
}

// attentionShape is a layer's heads, and what it does to them.
type attentionShape struct {
	queryHeads, size, pairs int
	normed, gated           bool
}

// layerOf makes a pass of one layer.
type layerOf func(*rig) (pass func(device.Ops), out, projected device.Buffer)

// in is a layerOf, with two key heads.
func (a attentionShape) in(r *rig) (pass func(device.Ops), out, projected device.Buffer) {
	r.layout.QueryHeads, r.layout.HeadSize, r.layout.Frequencies = a.queryHeads, a.size, device.RotaryFrequencies(1e7, a.pairs)
	layer, heads := device.AttentionLayer{Index: 1, Scale: float32(1 / math.Sqrt(float64(a.size))), Gated: a.gated}, a.queryHeads+2*r.layout.KVHeads
	norm := func() device.Vector {
		weights := r.normal(a.size, 0.5, 0.1)
		for i := range weights {
			weights[i]++
		}
		return r.vectorOf(weights)
	}
	if r.inputSize = 1.5; a.normed {
		r.inputSize, layer.QueryNorm, layer.KeyNorm = 1, norm(), norm()
	}
	if a.gated {
		heads += a.queryHeads
	}
	out, projected = r.buffer(device.TokenRows, a.queryHeads*a.size), r.buffer(device.TokenRows, heads*a.size)
	return func(ops device.Ops) { ops.Attention(out, projected, layer) }, out, projected
}

func TestKernelAttention(t *testing.T) {
	// Twelve heads or more make the cold batch large enough for Hopper to take them in groups, and not the
	// resumed one. Fourteen leave a group spare.
	for _, shape := range []attentionShape{
		{2, 256, 32, true, true}, {16, 256, 32, true, true}, {16, 256, 128, false, false},
		{16, 128, 64, true, false}, {14, 128, 64, false, false}, {12, 128, 64, false, false},
		{16, 64, 32, false, false}, {14, 64, 32, true, false},
	} {
		t.Run(fmt.Sprint(shape), func(t *testing.T) {
			againstCPU(t, roundedInside, bothKernelSets, func(r *rig) {
				pass, out, projected := shape.in(r)
				r.start(pass, nil)
				runColdThenResumed(r, pass, out, projected)
			})
		})
	}
}

func TestKernelLogSumExp(t *testing.T) {
	setups := map[string]Options{"native": {}, "portable": {Portable: true}, "on the host": {HostEmbeddings: true}}
	againstCPU(t, 0, setups, func(r *rig) {
		// The vocabulary ends inside a run, and more rows are asked for than one launch takes.
		head := r.matrix(device.MatrixSpec{Use: device.ForLookup, Parts: []device.MatrixPart{{Weight: r.tensor(0, 0.3, 1003, 320)}}})
		r.capacity.Reads, r.layout.LogitCap = block, 8
		tokens, final := r.buffer(device.TokenRows, 320), r.buffer(device.ReadRows, 320)
		pass := func(ops device.Ops) { ops.KeepReads(final, tokens) }
		r.start(pass, nil)
		batch := batchOf(r.random, 40)
		batch.Sequences[0].Reads = count[int](0, 40)
		r.run(batch, pass, tokens)
		sums, err := r.LogSumExp(final, head, count[int](3, 20))
		must(r, err)
		for i := range sums {
			sums[i] = float32(math.Exp(float64(sums[i]))) // so that the allowance is a share of the sum itself
		}
		r.results = append(r.results, result{"sums", len(sums), sums})
	})
}

// runBranches has states that end inside a block, and one shorter than the convolution. Questions branch from
// them in the same batch, one from another, and in the next batch.
func runBranches(r *rig, pass func(device.Ops), out, projected device.Buffer) {
	page := 0
	branch := func(parent device.Sequence, resume device.State, start, length int, saves ...device.Save) device.Sequence {
		s, shared := sequence(r.random, start, length, 0), parent.Grid.Block(start)
		s.Grid, s.Resume, s.Saves = parent.Grid, resume, saves
		s.Pages = slices.Concat(parent.Pages[:shared], count[device.Page](page, s.Grid.Blocks(s.End())-shared))
		page += len(s.Pages) - shared
		return s
	}
	root := func(state, length int, saves ...device.Save) device.Sequence {
		return branch(device.Sequence{Grid: device.Grid{Restart: state}}, 0, 0, length, saves...)
	}
	long, short := root(330, 400, device.Save{Boundary: 330, State: 1}), root(2, 3, device.Save{Boundary: 2, State: 2})
	bare := root(129, 129, device.Save{Boundary: 129, State: 3})
	bare.Reads = nil
	first := []device.Sequence{long, short, branch(long, 1, 330, 1), bare, branch(short, 2, 2, 70), branch(bare, 3, 129, 64), branch(long, 1, 330, 140)}
	second := []device.Sequence{branch(long, 1, 330, 270), branch(short, 2, 2, 2), root(0, 70)}
	if !r.capacity.BlockMask {
		first[3].Saves = []device.Save{{Boundary: 128, State: 5}, {Boundary: 129, State: 3}}
		first[6].Saves = []device.Save{{Boundary: 394, State: 4}}
		first = append(first, branch(first[6], 4, 394, 5))
		again := branch(bare, 5, 128, 30, device.Save{Boundary: 129, State: 6})
		second = append(second, again, branch(again, 6, 129, 9))
	}
	for i, sequences := range [][]device.Sequence{first, second} {
		r.poisonRows(out, r.capacity.Rows(device.TokenRows))
		rows, _ := r.run(device.Batch{Sequences: sequences}, pass, projected)
		r.keep(fmt.Sprint("batch ", i), out, rows)
	}
}

func checkBranches(t *testing.T, shape any, layer layerOf) {
	for _, masked := range []bool{false, true} {
		t.Run(fmt.Sprint(shape, " masked ", masked), func(t *testing.T) {
			againstCPU(t, roundedInside, bothKernelSets, func(r *rig) {
				r.capacity.Restarts, r.capacity.BlockMask = true, masked
				pass, out, projected := layer(r)
				r.start(pass, nil)
				runBranches(r, pass, out, projected)
			})
		})
	}
}

func TestKernelAttentionBranches(t *testing.T) {
	for _, shape := range []attentionShape{{2, 256, 32, true, true}, {16, 256, 32, false, true}, {12, 128, 64, false, false}, {4, 64, 32, false, false}} {
		checkBranches(t, shape, shape.in)
	}
}

func TestKernelDeltaRuleBranches(t *testing.T) {
	againstCPU(t, 2*roundedInside, bothKernelSets, func(r *rig) {
		r.capacity.Restarts = true
		pass, out, projected := r.deltaRule(4, -1) // every head remembers, so a wrong state shows in each
		r.start(pass, nil)
		runBranches(r, pass, out, projected)
	})
}
