//go:build cgo && linux

package cuda

import (
	"fmt"
	"slices"
	"testing"

	"github.com/s1q/s1q/engine/device"
)

// towerRig drives the vision operations over three images, whose patches do not fill whole blocks.
type towerRig struct {
	*rig
	batch device.ImageBatch
	rows  map[device.Buffer]int
}

// towerTokens is the images' sizes in tokens.
var towerTokens = [][2]int{{11, 13}, {1, 1}, {9, 2}}

func towerAgainstCPU(t *testing.T, merge int, rowShare float64, setups map[string]Options, scenario func(*towerRig)) {
	againstCPU(t, rowShare, setups, func(r *rig) {
		r.capacity.Merge = merge
		tower, side := &towerRig{rig: r, rows: map[device.Buffer]int{}}, merge*device.PatchSide
		for i, size := range towerTokens {
			tower.batch.Images = append(tower.batch.Images, pictureFor(r.capacity, r.random, size[0]*side, size[1]*side, 150*i))
		}
		scenario(tower)
	})
}

func (r *towerRig) buffer(kind device.Rows, width int) device.Buffer {
	buffer, side := r.rig.buffer(kind, width), r.capacity.SideOf(kind)
	for _, image := range r.batch.Images {
		r.rows[buffer] += image.Patches() / (side * side)
	}
	return buffer
}

func (r *towerRig) encode(tower func(device.Ops), outputs []device.Buffer, inputs ...device.Buffer) {
	r.start(func(device.Ops) {}, tower)
	for _, output := range outputs {
		r.poisonRows(output, r.rows[output])
	}
	for _, input := range inputs {
		r.write(input, r.rows[input], 1.5)
	}
	r.placer.placeFor(r, r, nil, r.batch.Images)
	must(r, r.RunTower(&r.batch, tower))
	for i, output := range outputs {
		r.keep(fmt.Sprint("output ", i), output, r.rows[output])
	}
}

func (r *towerRig) layerNorm(width int, epsilon float32) device.LayerNorm {
	return device.LayerNorm{Weight: r.vector(width, 1, 0.2), Bias: r.vector(width, 0, 0.2), Epsilon: epsilon}
}

func TestKernelPatchesAndPositions(t *testing.T) {
	for name, test := range map[string]struct {
		merge           int
		rows            device.Rows
		format          device.PixelFormat
		values, entries int
		positions       device.PositionKind
	}{
		"two frames":    {2, device.PatchRows, device.TwoFrames, 2 * device.PatchBytes, 48 * 48, device.Sampled},
		"centred":       {3, device.PatchRows, device.Centred, device.PatchBytes, 2 * 48, device.AxisFirst},
		"whole squares": {3, device.MergedRows, device.Levels, 9 * device.PatchBytes, 2 * 48, device.AxisSecond},
	} {
		t.Run(name, func(t *testing.T) {
			towerAgainstCPU(t, test.merge, roundedOnce, bothKernelSets, func(r *towerRig) {
				table := device.PositionTable{Kind: test.positions, Values: r.vector(test.entries*144, 0, 1), Side: 48}
				pixels, residual := r.buffer(test.rows, test.values), r.buffer(test.rows, 144)
				r.encode(func(ops device.Ops) {
					ops.CutPatches(pixels, test.format)
					ops.AddPositions(residual, table)
				}, []device.Buffer{pixels, residual}, residual)
			})
		})
	}
}

func TestKernelAddLayerNorm(t *testing.T) {
	towerAgainstCPU(t, 2, roundedOnce, bothKernelSets, func(r *towerRig) {
		norm := r.layerNorm(128, 1e-6)
		residual, update := r.buffer(device.PatchRows, 128), r.buffer(device.PatchRows, 128)
		out, merged := r.buffer(device.PatchRows, 128), r.buffer(device.MergedRows, 4*128)
		r.encode(func(ops device.Ops) {
			ops.AddLayerNorm(out, residual, nil, norm)
			ops.AddLayerNorm(merged, residual, update, norm)
		}, []device.Buffer{out, merged, residual}, residual, update)
	})
}

func TestKernelLayerNormOfWholeSquaresInPlace(t *testing.T) {
	towerAgainstCPU(t, 3, roundedOnce, bothKernelSets, func(r *towerRig) {
		// A nearly flat picture, as screens are, shows the epsilon and any rounding of the pixels.
		for i, level := range r.batch.Images[0].Pixels {
			r.batch.Images[0].Pixels[i] = 200 + level%2
		}
		norm, pixels := r.layerNorm(9*device.PatchBytes, 0.65), r.buffer(device.MergedRows, 9*device.PatchBytes)
		r.encode(func(ops device.Ops) {
			ops.CutPatches(pixels, device.Levels)
			ops.AddLayerNorm(pixels, pixels, nil, norm)
		}, []device.Buffer{pixels})
	})
}

func TestKernelVisionAttention(t *testing.T) {
	for _, size := range device.VisionHeadSizes {
		for name, merge := range map[string]int{"plain": 2, "axial": 3} {
			t.Run(fmt.Sprint(name, " heads of ", size), func(t *testing.T) {
				towerAgainstCPU(t, merge, roundedInside, bothKernelSets, func(r *towerRig) {
					r.layout.VisionHeads, r.layout.VisionHeadSize = 3, size
					queryNorm, keyNorm := r.vector(size, 0.4, 0.1), r.vector(size, 0.6, 0.15)
					out, projected := r.buffer(device.PatchRows, 3*size), r.buffer(device.PatchRows, 3*3*size)
					tower := func(ops device.Ops) { ops.VisionAttention(out, projected) }
					if name == "axial" {
						tower = func(ops device.Ops) { ops.AxialAttention(out, projected, queryNorm, keyNorm) }
					}
					r.encode(tower, []device.Buffer{out}, projected)
				})
			})
		}
	}
}

func TestKernelClamp(t *testing.T) {
	towerAgainstCPU(t, 3, 0, bothKernelSets, func(r *towerRig) {
		var bounds []device.Bounds
		for _, both := range [][]float32{{-1, 2}, {-2.5, 0.5}, {0.25, 100}} {
			bounds = append(bounds, device.Bounds{Least: r.vectorOf(both[:1]), Most: r.vectorOf(both[1:])})
		}
		out, in := r.buffer(device.PatchRows, 3*144), r.buffer(device.PatchRows, 144)
		r.encode(func(ops device.Ops) {
			for piece, own := range slices.Backward(bounds) {
				ops.Clamp(out, in, own, piece)
			}
		}, []device.Buffer{out}, in)
	})
}

func TestKernelPoolNorm(t *testing.T) {
	for _, width := range []int{144, 1152} {
		t.Run(fmt.Sprint(width), func(t *testing.T) {
			towerAgainstCPU(t, 3, roundedOnce, bothKernelSets, func(r *towerRig) {
				standard := device.Pooling{Scale: 12, Bias: r.vector(width, 0, 5), Factors: r.vector(width, 1, 0.3)}
				patches, tokens := r.buffer(device.PatchRows, width), r.buffer(device.MergedRows, width)
				outputs := []device.Buffer{r.buffer(device.MergedRows, width), r.buffer(device.MergedRows, width), r.buffer(device.MergedRows, width)}
				r.encode(func(ops device.Ops) {
					ops.PoolNorm(outputs[0], patches, standard)
					ops.PoolNorm(outputs[1], patches, device.Pooling{Scale: 0.002}) // so small that the epsilon shows
					ops.PoolNorm(outputs[2], tokens, device.Pooling{Scale: 1})
				}, outputs, patches, tokens)
			})
		})
	}
}

// The 31B's MLP is the only one whose width is no multiple of 64, and has no bias.
func TestKernelTheLargestTowersMLP(t *testing.T) {
	const width, hidden = 144, 4304
	towerAgainstCPU(t, 3, 4*roundedInputs, separateAdapters, func(r *towerRig) {
		part := func(name string, outputs, inputs int, deviation float64) []device.MatrixPart {
			return []device.MatrixPart{{Name: name, Weight: r.tensor(0, deviation, outputs, inputs)}}
		}
		gate, up, down := part("gate", hidden, width, 0.08), part("up", hidden, width, 0.08), part("down", width, hidden, 0.015)
		r.unlikeAdapters(slices.Concat(gate, up, down))
		var matrices []device.Matrix
		for _, parts := range [][]device.MatrixPart{gate, up, down} {
			matrices = append(matrices, r.matrix(device.MatrixSpec{Parts: parts}))
		}
		r.batch.Images[0].Adapter, r.batch.Images[2].Adapter = r.adapters[2], r.adapters[1]
		in, out := r.buffer(device.PatchRows, width), r.buffer(device.PatchRows, width)
		gates, ups := r.buffer(device.PatchRows, hidden), r.buffer(device.PatchRows, hidden)
		r.encode(func(ops device.Ops) {
			ops.Linear(gates, in, matrices[0], device.Identity)
			ops.Linear(ups, in, matrices[1], device.Identity)
			ops.Gate(gates, ups, 0)
			ops.Linear(out, gates, matrices[2], device.Identity)
		}, []device.Buffer{ups, out}, in)
	})
}
