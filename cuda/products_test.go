//go:build cgo && linux

package cuda

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/s1q/s1q/engine/device"
)

var (
	bothAdapterModes = map[string]Options{"merged": {}, "separate": {Separate: true}, "portable": {Portable: true}}
	separateAdapters = map[string]Options{"native": {Separate: true}, "portable": {Separate: true, Portable: true}}
	activations      = []device.Activation{device.Identity, device.GELUTanh, device.GELUErf}
)

func (r *rig) parts(inputs int, outputs ...int) (parts []device.MatrixPart) {
	for i, count := range outputs {
		parts = append(parts, device.MatrixPart{Name: fmt.Sprint("part ", i), Weight: r.tensor(0, 1/math.Sqrt(float64(inputs)), count, inputs)})
	}
	return parts
}

// adapter updates each part at its rank, unless that is 0, by as much as a third of the weight.
func (r *rig) adapter(parts []device.MatrixPart, ranks ...int) device.Adapter {
	spec := device.AdapterSpec{Updates: map[string]device.LowRank{}}
	for i, part := range parts {
		if rank, outputs, inputs := ranks[i], part.Weight.Shape[0], part.Weight.Shape[1]; rank > 0 {
			spec.Updates[part.Name] = device.LowRank{
				A: r.tensor(0, 1/math.Sqrt(float64(inputs)), rank, inputs), B: r.tensor(0, 0.16/math.Sqrt(float64(rank)), outputs, rank), Scale: 2,
			}
		}
	}
	return r.add(spec)
}

func (r *rig) add(spec device.AdapterSpec) device.Adapter {
	adapter, err := r.NewAdapter(spec)
	must(r, err)
	r.adapters = append(r.adapters, adapter)
	return adapter
}

// unlikeAdapters makes the base model and adapters of one to four slots, some of which skip a part.
func (r *rig) unlikeAdapters(parts []device.MatrixPart) {
	r.adapters = []device.Adapter{nil}
	for _, ranks := range [][]int{{16, 16, 16, 16}, {64, 4, 0, 33}, {0, 24, 8, 0}, {1, 0, 0, 0}} {
		r.adapter(parts, ranks...)
	}
}

// mixedBatch has bands of 16 rows with one adapter, with several, and with one on both sides of another.
func (r *rig) mixedBatch(last int) device.Batch {
	batch := batchOf(r.random, 1, 2, 3, 5, 5, 40, 9, 64, 17, last)
	for i, adapter := range []int{1, 2, 1, 0, 3, 2, 4, 4, 0, 1} {
		batch.Sequences[i].Adapter = r.adapters[adapter]
	}
	return batch
}

func (r *rig) linearSpec(activation device.Activation, inputs int, outputs ...int) (spec device.MatrixSpec, width int) {
	if activation != device.Identity {
		outputs = outputs[:1]
	}
	if spec.Parts = r.parts(inputs, outputs...); activation != device.Identity {
		spec.Parts[0].Bias = new(r.tensor(0, 0.5, outputs[0]))
	}
	for _, count := range outputs {
		width += count
	}
	return spec, width
}

func TestKernelLinear(t *testing.T) {
	for _, activation := range activations {
		t.Run(fmt.Sprint("activation ", activation), func(t *testing.T) {
			againstCPU(t, 2*roundedInputs, bothAdapterModes, func(r *rig) {
				spec, width := r.linearSpec(activation, 320, 128, 64, 4)
				r.adapter(spec.Parts, 16, 0, 0)
				r.adapter(spec.Parts, 16, 16, 0)
				r.adapter(spec.Parts, 0, 0, 0)
				weights := r.matrix(spec)
				r.capacity.Tokens = 128
				out, in := r.buffer(device.TokenRows, width), r.buffer(device.TokenRows, 320)
				pass := func(ops device.Ops) { ops.Linear(out, in, weights, activation) }
				r.start(pass, nil)
				for i, adapter := range r.adapters {
					batch := batchOf(r.random, 1+50*i)
					batch.Sequences[0].Adapter = adapter
					rows, _ := r.run(batch, pass, in)
					r.keep(fmt.Sprint("adapter ", i), out, rows)
				}
			})
		})
	}
}

// FP8's own rounding is checked in fp8_test.go. Here a large bias dwarfs it, so that a misplaced one shows.
func TestKernelBiasedParts(t *testing.T) {
	againstCPU(t, 2*roundedInputs, andFP8(bothAdapterModes), func(r *rig) {
		matrix := func(use device.MatrixUse, outputs ...int) device.MatrixSpec {
			spec := device.MatrixSpec{Use: use, Parts: r.parts(320, outputs...)}
			for i, count := range outputs {
				part := &spec.Parts[i]
				part.Name, part.Bias, part.Large = fmt.Sprint(use, part.Name), new(r.tensor(0, 30, count)), true
			}
			return spec
		}
		plain, gated := matrix(device.ForLinear, 128, 64, 64), matrix(device.ForGatedLinear, 128, 128)
		r.adapter(plain.Parts, 16, 0, 16)
		plainWeights, gatedWeights := r.matrix(plain), r.matrix(gated)
		r.capacity.Tokens = 128
		in, out, product := r.buffer(device.TokenRows, 320), r.buffer(device.TokenRows, 256), r.buffer(device.TokenRows, 128)
		pass := func(ops device.Ops) {
			ops.Linear(out, in, plainWeights, device.Identity)
			ops.GatedLinear(product, in, gatedWeights, device.SiLU)
		}
		r.start(pass, nil)
		batch := batchOf(r.random, 70)
		batch.Sequences[0].Adapter = r.adapters[0]
		rows, _ := r.run(batch, pass, in)
		r.keep("plain", out, rows)
		r.keep("gated", product, rows)
	})
}

func TestKernelMixedAdapters(t *testing.T) {
	// The depths are within one split of a sum, and past the four that are loaded at once. The parts
	// end inside a lane's eight outputs.
	for i, depth := range []int{10256, 320, 2576} {
		activation := activations[i]
		t.Run(fmt.Sprint("activation ", activation), func(t *testing.T) {
			againstCPU(t, 2*roundedInputs, separateAdapters, func(r *rig) {
				spec, width := r.linearSpec(activation, depth, 552, 66, 2, 6)
				r.unlikeAdapters(spec.Parts)
				weights := r.matrix(spec)
				r.capacity.Tokens = 192
				out, in := r.buffer(device.TokenRows, width), r.buffer(device.TokenRows, depth)
				finalOut, finalIn := r.buffer(device.ReadRows, width), r.buffer(device.ReadRows, depth)
				pass := func(ops device.Ops) {
					ops.Linear(out, in, weights, activation)
					ops.KeepReads(finalIn, in)
					ops.Linear(finalOut, finalIn, weights, activation)
				}
				r.start(pass, nil)
				for _, last := range []int{46, 1} {
					batch := r.mixedBatch(last)
					if last == 1 {
						batch.Sequences[1].Reads = nil
					}
					rows, logits := r.run(batch, pass, in)
					r.keep("tokens", out, rows)
					r.keep("final rows", finalOut, len(logits))
				}
			})
		})
	}
}

// The weights are zero, so that the GPU can leave out the product and the trials of its algorithms.
// Those of cuBLASLt fault under compute-sanitizer's racecheck, though not under its memcheck.
func TestKernelUpdatesAlone(t *testing.T) {
	againstCPU(t, 2*roundedInputs, separateAdapters, func(r *rig) {
		// Deep enough that a thread block takes several bands.
		const width, depth = 64, 7696
		parts := r.parts(depth, 16, 16, 16, 16)
		r.unlikeAdapters(parts)
		for i := range parts {
			parts[i].Weight = r.tensor(0, 0, 16, depth)
		}
		weights := r.matrix(device.MatrixSpec{Parts: parts})
		r.capacity.Tokens = 192
		out, in := r.buffer(device.TokenRows, width), r.buffer(device.TokenRows, depth)
		pass := func(ops device.Ops) { ops.Linear(out, in, weights, device.Identity) }
		must(r, r.Reserve(r.layout, r.capacity, rigPools))
		if d, onGPU := r.inspected.(*Device); onGPU {
			d.graphs.off = true
			d.reserveShrunk(pass, nil)
			for shape := range d.surveyProducts([]device.Adapter{nil}, pass, nil) {
				d.algorithms[shape] = []algorithm{{}}
			}
			d.aroundKernel = func(name string, launch func()) {
				if name == "product" {
					d.fill(rowsOf(out).data, r.capacity.Tokens*width*bf16Bytes, 0)
				} else {
					launch()
				}
			}
		}
		rows, _ := r.run(r.mixedBatch(46), pass, in)
		r.keep("updates", out, rows)
	})
}

func TestKernelMixedAdaptersInTheTower(t *testing.T) {
	againstCPU(t, 2*roundedInputs, separateAdapters, func(r *rig) {
		spec, width := r.linearSpec(device.GELUTanh, 128, 256)
		r.unlikeAdapters(spec.Parts)
		weights := r.matrix(spec)
		r.capacity.Patches = 512
		out, in := r.buffer(device.PatchRows, width), r.buffer(device.PatchRows, 128)
		mergedOut, mergedIn := r.buffer(device.MergedRows, width), r.buffer(device.MergedRows, 128)
		tower := func(ops device.Ops) {
			ops.Linear(out, in, weights, device.GELUTanh)
			ops.Linear(mergedOut, mergedIn, weights, device.GELUTanh)
		}
		r.start(func(device.Ops) {}, tower)
		images := []device.Image{picture(r.random, 160, 480, 0), picture(r.random, 32, 32, 200), picture(r.random, 288, 64, 300)}
		images[0].Adapter, images[2].Adapter = r.adapters[2], r.adapters[1]
		const patches = 300 + 4 + 72
		r.write(in, patches, 1)
		r.write(mergedIn, patches/r.capacity.MergedPatches(), 1)
		r.placer.placeFor(r, r, nil, images)
		must(r, r.RunTower(&device.ImageBatch{Images: images}, tower))
		r.keep("patches", out, patches)
		r.keep("merged rows", mergedOut, patches/r.capacity.MergedPatches())
	})
}

// algorithmsToCheck has a product's candidates for few rows and for many, and every tile in the largest cluster.
func algorithmsToCheck(t *trial) (all []algorithm) {
	add := func(choice algorithm) {
		if !slices.ContainsFunc(all, func(a algorithm) bool { return a.Tiling == choice.Tiling }) {
			all = append(all, choice)
		}
	}
	for rows := minTokens; rows <= 4096; rows += min(rows, minRows) {
		for _, choice := range t.candidates(rows) {
			add(choice)
		}
	}
	for rows := int32(32); rows <= 256 && t.product.beside == 0; rows += 32 {
		for width := int32(16); width <= 256; width += 8 {
			choice := algorithm{Rows: minRows, Tiling: tiling{rows, width, 4, 2}}
			if err := t.attempt(func() { t.run(choice) }); err == nil || !strings.Contains(err.Error(), "has that tile") {
				add(choice)
			}
		}
	}
	return all
}

func (r *rig) everyAlgorithm(pass func(device.Ops), run func(algorithm)) {
	d, onGPU := r.inspected.(*Device)
	if !onGPU || d.card.hopper == 0 {
		return
	}
	for shape, use := range d.surveyProducts([]device.Adapter{d.mergedIn(r.adapters[0])}, pass, nil) {
		trial := d.newTrial(use)
		all := algorithmsToCheck(trial)
		trial.close()
		r.Logf("%d algorithms for %s", len(all), shape)
		for _, choice := range all {
			d.algorithms[shape] = []algorithm{choice}
			d.dropGraphs()
			run(choice)
		}
	}
}

// runEveryAlgorithm keeps a product of inputs that FP8 too holds exactly, and holds every tiling to its bits.
// It is gated unless gate is Identity.
func runEveryAlgorithm(r *rig, gate device.Activation, parts []device.MatrixPart, draw func(rows, width int) []float32) {
	const rows = 590
	use := device.ForGatedLinear
	if gate == device.Identity {
		use = device.ForLinear
	}
	width, depth := 0, parts[0].Weight.Shape[1]
	for _, part := range parts {
		width += part.Weight.Shape[0]
	}
	batch, values := batchOf(r.random, rows), roundToFP8(draw(rows, depth), depth)
	if r.adapters != nil {
		batch = r.mixedBatch(444)
	}
	weights := r.matrix(device.MatrixSpec{Use: use, Parts: parts})
	if r.capacity.Tokens = 640; use == device.ForGatedLinear {
		width /= 2
	}
	out, in := r.buffer(device.TokenRows, width), r.buffer(device.TokenRows, depth)
	pass := func(ops device.Ops) {
		if use == device.ForGatedLinear {
			ops.GatedLinear(out, in, weights, gate)
		} else {
			ops.Linear(out, in, weights, device.Identity)
		}
	}
	r.start(pass, nil)
	want := r.runOn(batch, pass, out, in, values)
	r.results = append(r.results, result{"product", width, want})
	r.everyAlgorithm(pass, func(choice algorithm) {
		requireEqualValues(r, fmt.Sprint("tiling ", choice.Tiling), r.runOn(batch, pass, out, in, values), want)
	})
}

// The first shape has a block take several tiles, and no side is a whole number of them. The second
// goes round the ring of slots many times.
func TestKernelLinearInEveryTiling(t *testing.T) {
	for _, shape := range [][2]int{{8276, 448}, {336, 9216}} {
		t.Run(fmt.Sprint(shape), func(t *testing.T) {
			againstCPU(t, roundedOnce, map[string]Options{"native": {}}, func(r *rig) {
				runEveryAlgorithm(r, device.Identity, r.parts(shape[1], shape[0]), r.mild)
			})
		})
	}
}

// At this depth, a large tile's results leave during the next tile's sums, and large clusters leave the last columns
// to pairs. The small tiles, which do neither, are among those that must agree.
func TestKernelLateResultsInEveryTiling(t *testing.T) {
	const depth = 1216
	for _, gate := range []device.Activation{device.Identity, device.SiLU, device.GELUTanh} {
		for _, precision := range bothPrecisions {
			t.Run(fmt.Sprint("activation ", gate, " in ", precision.name), func(t *testing.T) {
				options := precision.options
				options.Separate = gate == device.GELUTanh
				r := newRig(t, openGPU(t, options))
				parts := r.largeParts(depth, []int{gatedWidth, gatedWidth})
				if options.Separate {
					r.unlikeAdapters(parts)
				}
				runEveryAlgorithm(r, gate, parts, r.uneven)
			})
		}
	}
}

// Small tiles cut the longest of these into more pieces than a grid can count.
func TestAProductOfAnyLengthHasCandidates(t *testing.T) {
	for _, precision := range bothPrecisions {
		t.Run(precision.name, func(t *testing.T) {
			d := openGPU(t, precision.options)
			r := newRig(t, d)
			r.capacity.Tokens = minRows
			parts := r.parts(256, 12288)
			parts[0].Large = true
			weights := r.matrix(device.MatrixSpec{Parts: parts})
			out, in := r.buffer(device.TokenRows, 12288), r.buffer(device.TokenRows, 256)
			pass := func(ops device.Ops) { ops.Linear(out, in, weights, device.Identity) }
			r.start(pass, nil)
			products := slices.Collect(maps.Values(d.surveyProducts(r.adapters, pass, nil)))
			for _, rows := range []int{minTokens, 8192, 1 << 17} {
				if len((&trial{Device: d, surveyed: products[0]}).candidates(rows)) == 0 {
					t.Errorf("%d rows have no candidate", rows)
				}
			}
		})
	}
}

// gatedWidth has a thread block take several tiles, and is not a whole number of them.
const gatedWidth = 4160

func TestKernelGatedLinear(t *testing.T) {
	againstCPU(t, 2*roundedInside, bothAdapterModes, func(r *rig) {
		runEveryAlgorithm(r, device.SiLU, r.parts(448, gatedWidth, gatedWidth), r.mild)
	})
}

func TestKernelGatedLinearWithOneAdapter(t *testing.T) {
	againstCPU(t, 2*roundedInside, bothAdapterModes, func(r *rig) {
		parts := r.parts(448, gatedWidth, gatedWidth)
		adapter := r.adapter(parts, 16, 16)
		weights := r.matrix(device.MatrixSpec{Use: device.ForGatedLinear, Parts: parts})
		r.capacity.Tokens = 640
		out, in := r.buffer(device.TokenRows, gatedWidth), r.buffer(device.TokenRows, 448)
		pass := func(ops device.Ops) { ops.GatedLinear(out, in, weights, device.SiLU) }
		r.start(pass, nil)
		for _, length := range []int{3, 590} {
			batch := batchOf(r.random, length)
			batch.Sequences[0].Adapter = adapter
			rows, _ := r.run(batch, pass, in)
			r.keep(fmt.Sprint(rows, " rows"), out, rows)
		}
	})
}

func TestKernelGatedMixedAdapters(t *testing.T) {
	for _, size := range [][2]int{{gatedWidth, 448}, {200, 2624}} {
		t.Run(fmt.Sprint("depth ", size[1]), func(t *testing.T) {
			againstCPU(t, 2*roundedInside, separateAdapters, func(r *rig) {
				parts := r.parts(size[1], size[0], size[0])
				r.unlikeAdapters(parts)
				runEveryAlgorithm(r, device.SiLU, parts, r.mild)
			})
		})
	}
}
