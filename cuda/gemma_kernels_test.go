//go:build cgo && linux

package cuda

import (
	"fmt"
	"math"
	"testing"

	"github.com/s1q/s1q/engine/device"
)

// gemmaShape is a layer with two key heads. It slides if it has a window.
type gemmaShape struct {
	queryHeads, size, window int
	projects                 device.Projection
}

// in is a layerOf. If the layer has only queries, the layer whose keys it uses goes first.
func (a gemmaShape) in(r *rig) (pass func(device.Ops), out, projected device.Buffer) {
	heads := device.Heads{KVHeads: 2, HeadSize: a.size, Frequencies: device.RotaryFrequencies(1e4, a.size/2)}
	r.layout.QueryHeads, r.layout.DeltaLayers, r.layout.PicturesBothWays = a.queryHeads, 0, true
	if a.window > 0 {
		r.layout.Window = device.Window{Layers: 3, Tokens: a.window, Heads: heads}
	} else {
		r.layout.Heads = heads
	}
	// The scores get a deviation of 1.5. At 2, rounding queries and keys to bf16 can alone pass the allowance
	// where the keys are the values too.
	size := math.Sqrt(1.5 / math.Sqrt(float64(a.size)))
	layer := device.AttentionLayer{
		Index: 1, Sliding: a.window > 0, Projects: a.projects, Scale: 1, NormsValues: true,
		QueryNorm: r.vector(a.size, size, size/8), KeyNorm: r.vector(a.size, size, size/8),
	}
	r.inputSize = 3
	out, projected = r.buffer(device.TokenRows, a.queryHeads*a.size), r.buffer(device.TokenRows, (a.queryHeads+2*heads.KVHeads)*a.size)
	earlier := layer
	earlier.Projects, earlier.QueryNorm = device.KeysAndValues, layer.KeyNorm
	return func(ops device.Ops) {
		if a.projects == device.QueriesOnly {
			ops.Attention(out, projected, earlier)
		}
		ops.Attention(out, projected, layer)
	}, out, projected
}

// Twelve heads or more make the larger batches take them in pairs.
var gemmaShapes = []gemmaShape{
	{16, 256, 130, device.KeysAndValues}, {2, 256, 65, device.QueriesOnly}, {12, 256, 1024, device.KeysAndValues},
	{4, 64, 1, device.KeysAndValues}, {4, 128, 24, device.KeysAndValues},
	{8, 512, 0, device.KeysAsValues}, {2, 512, 0, device.KeysAndValues}, {4, 512, 0, device.QueriesOnly}, {4, 128, 0, device.KeysAsValues},
}

func TestKernelAttentionOfGemma(t *testing.T) {
	for _, shape := range gemmaShapes {
		t.Run(fmt.Sprint(shape), func(t *testing.T) {
			againstCPU(t, roundedInside, bothKernelSets, func(r *rig) {
				pass, out, projected := shape.in(r)
				r.start(pass, nil)
				runColdThenResumed(r, pass, out, projected)
			})
		})
	}
}

func TestKernelAttentionOfGemmaBranches(t *testing.T) {
	for _, shape := range []gemmaShape{gemmaShapes[0], gemmaShapes[1], gemmaShapes[4], gemmaShapes[6]} {
		checkBranches(t, shape, shape.in)
	}
}

// One picture is longer than the window and comes in two runs, and the next batch starts inside it.
func TestKernelAttentionOverPictures(t *testing.T) {
	for _, shape := range []gemmaShape{gemmaShapes[0], gemmaShapes[4]} {
		t.Run(fmt.Sprint(shape), func(t *testing.T) {
			againstCPU(t, roundedInside, bothKernelSets, func(r *rig) {
				pass, out, projected := shape.in(r)
				r.start(pass, nil)
				cold := batchOf(r.random, 700, 90)
				cold.Sequences[0].Images = []device.FeatureRun{{Offset: 60, Count: 10}, {Offset: 72, Count: 200}, {Offset: 272, Count: 130}}
				cold.Sequences[0].Saves = []device.Save{{Boundary: 320, State: 3}}
				cold.Sequences[1].Images = []device.FeatureRun{{Offset: 0, Count: 90}}
				resumed := sequence(r.random, 320, 100, 20)
				resumed.Resume, resumed.Images = 3, []device.FeatureRun{{Offset: 0, Count: 82}}
				for i, batch := range []device.Batch{cold, {Sequences: []device.Sequence{resumed}}} {
					rows, _ := r.run(batch, pass, projected)
					r.keep(fmt.Sprint("batch ", i), out, rows)
				}
			})
		})
	}
}

func TestKernelSandwichNorm(t *testing.T) {
	for _, width := range []int{144, 5376} {
		t.Run(fmt.Sprint(width), func(t *testing.T) {
			againstCPU(t, 2*roundedOnce, bothKernelSets, func(r *rig) {
				weight, branchNorm, scalar := r.vector(width, 1, 0.3), r.vector(width, 2, 0.5), r.vectorOf([]float32{0.3})
				rows := func() device.Buffer { return r.buffer(device.TokenRows, width) }
				plain, out, residual, other, update := rows(), rows(), rows(), rows(), rows()
				pass := func(ops device.Ops) {
					ops.SandwichNorm(plain, residual, device.Branch{}, weight)
					ops.SandwichNorm(out, residual, device.Branch{Rows: update, Norm: branchNorm, Scalar: scalar}, weight)
					ops.SandwichNorm(nil, other, device.Branch{Rows: update, Norm: branchNorm}, nil)
				}
				r.start(pass, nil)
				r.inputSize = 3
				count, _ := r.run(batchOf(r.random, 70, 5), pass, residual, other, update)
				r.keep("without a branch", plain, count)
				r.keep("norm", out, count)
				r.keep("residual", residual, count)
				r.keep("without a norm", other, count)
			})
		})
	}
}

func TestKernelLayerInputs(t *testing.T) {
	const layers = 5
	for _, width := range []int{16, 256} {
		t.Run(fmt.Sprint(width), func(t *testing.T) {
			againstCPU(t, roundedInputs, bothKernelSets, func(r *rig) {
				inputs := device.LayerInputs{
					Table: r.matrix(device.MatrixSpec{Use: device.ForLookup, Parts: []device.MatrixPart{{Weight: r.tensor(0, 0.1, 256, layers*width)}}}),
					Norm:  r.vector(width, 1, 0.3), Width: width,
				}
				projected, gates := r.buffer(device.TokenRows, layers*width), r.buffer(device.TokenRows, width)
				reads, spread := r.buffer(device.ReadRows, width), r.buffer(device.TokenRows, width)
				pass := func(ops device.Ops) {
					ops.EmbedLayerInputs(projected, inputs)
					ops.Gate(gates, projected, 3)
					ops.KeepReads(reads, gates)
					ops.SpreadReads(spread, reads)
				}
				r.start(pass, nil)
				batch := batchOf(r.random, 70, 5)
				batch.Sequences[0].Images, batch.Sequences[0].Reads = []device.FeatureRun{{Offset: 3, Count: 6}}, []int{4, 66}
				rows, _ := r.run(batch, pass, projected, gates, spread)
				r.keep("inputs", projected, rows)
				r.keep("gates", gates, rows)
				r.keep("spread", spread, rows)
			})
		})
	}
}

func TestKernelGatedByGELU(t *testing.T) {
	againstCPU(t, 2*roundedInside, bothAdapterModes, func(r *rig) {
		runEveryAlgorithm(r, device.GELUTanh, r.parts(448, gatedWidth, gatedWidth), r.mild)
	})
	againstCPU(t, roundedInside, fp8KernelSets, func(r *rig) {
		runEveryAlgorithm(r, device.GELUTanh, r.largeParts(448, []int{gatedWidth, gatedWidth}), r.mild)
	})
	againstCPU(t, 2*roundedInside, separateAdapters, func(r *rig) {
		parts := r.parts(448, gatedWidth, gatedWidth)
		r.unlikeAdapters(parts)
		runEveryAlgorithm(r, device.GELUTanh, parts, r.mild)
	})
}
