package cpu

import (
	"github.com/s1q/s1q/engine/cpu/internal/kernel"
	"github.com/s1q/s1q/engine/device"
)

// patchAt finds a patch in the image's grid. Patches are ordered in squares, one for each image token.
func (p *pass) patchAt(image *device.Image, patch int) (y, x int) {
	return image.PatchAt(patch, p.capacity.MergeSide())
}

// eachSquare visits a buffer's patch rows or merged rows. Each stands for a square of so many patches a
// side, and y and x count such squares.
func (p *pass) eachSquare(b *buffer, task func(row []float32, image *device.Image, y, x, side int)) {
	side := p.capacity.SideOf(b.kind)
	p.eachSpan(func(s span) {
		image := &p.images[s.owner]
		for i := range s.count {
			if y, x := p.patchAt(image, s.offset+i); y%side == 0 && x%side == 0 {
				task(b.row((s.row+i)/(side*side)), image, y/side, x/side, side)
			}
		}
	})
}

func (p *pass) CutPatches(out device.Buffer, format device.PixelFormat) {
	const channels = 3
	p.eachSquare(out.(*buffer), func(row []float32, image *device.Image, y, x, patches int) {
		side := patches * device.PatchSide
		area := side * side
		for i := range area {
			pixel := (y*side+i/side)*image.Width + x*side + i%side
			for channel, level := range image.Pixels[pixel*channels:][:channels] {
				switch centred := (float32(level) - 127.5) / 127.5; format {
				case device.TwoFrames:
					row[2*channel*area+i], row[(2*channel+1)*area+i] = centred, centred
				case device.Centred:
					row[i*channels+channel] = centred
				case device.Levels:
					row[i*channels+channel] = float32(level)
				}
			}
		}
	})
}

func (p *pass) AddPositions(residual device.Buffer, table device.PositionTable) {
	sums := residual.(*buffer)
	entries := kernel.Rows{Values: table.Values.([]float32), Stride: sums.Stride}
	p.eachSquare(sums, func(row []float32, image *device.Image, y, x, _ int) {
		for _, tap := range positionTaps(table, image, y, x) {
			for i, value := range entries.Row(tap.index, len(row)) {
				row[i] += tap.weight * value
			}
		}
	})
}

// positionTaps lists the table's entries that make up one place's.
func positionTaps(table device.PositionTable, image *device.Image, y, x int) (taps []tap) {
	switch table.Kind {
	case device.AxisFirst:
		taps = []tap{{x, 1}, {table.Side + y, 1}}
	case device.AxisSecond:
		taps = []tap{{2 * x, 1}, {2*y + 1, 1}}
	case device.Sampled:
		for _, down := range bilinearTaps(y, image.Height/device.PatchSide, table.Side) {
			for _, across := range bilinearTaps(x, image.Width/device.PatchSide, table.Side) {
				taps = append(taps, tap{down.index*table.Side + across.index, down.weight * across.weight})
			}
		}
	}
	return taps
}

type tap struct {
	index  int
	weight float32
}

// bilinearTaps aligns the corners of a grid of count places with those of the table.
func bilinearTaps(place, count, side int) [2]tap {
	at := float64(place*(side-1)) / float64(count-1)
	below := int(at)
	share := float32(at - float64(below))
	return [2]tap{{below, 1 - share}, {min(below+1, side-1), share}}
}

func (p *pass) AddLayerNorm(out, residual, update device.Buffer, norm device.LayerNorm) {
	sums, weights, biases := residual.(*buffer), norm.Weight.([]float32), norm.Bias.([]float32)
	// A merged row is patch rows end to end, so both kinds have the same layout.
	normed := kernel.Rows{Values: out.(*buffer).Values, Stride: sums.Stride}
	p.eachRow(sums, func(row int) {
		values, centred := addUpdate(sums, update, row), normed.Row(row, sums.Stride)
		var total float64
		for _, value := range values {
			total += float64(value)
		}
		mean := float32(total / float64(len(values)))
		for i, value := range values {
			centred[i] = value - mean
		}
		factor := inverseRMS(centred, norm.Epsilon)
		for i, value := range centred {
			centred[i] = value*factor*weights[i] + biases[i]
		}
	})
}

func (p *pass) Clamp(out, in device.Buffer, bounds device.Bounds, piece int) {
	rows, least, most := in.(*buffer), bounds.Least.([]float32)[0], bounds.Most.([]float32)[0]
	p.eachRow(rows, func(row int) {
		clamped := out.(*buffer).row(row)[piece*rows.Stride:]
		for i, value := range rows.row(row) {
			clamped[i] = min(max(value, least), most)
		}
	})
}

func (p *pass) PoolNorm(out, in device.Buffer, pooling device.Pooling) {
	pooled, rows := out.(*buffer), in.(*buffer)
	count := p.rows[rows.kind] / p.rows[pooled.kind]
	p.eachRow(pooled, func(row int) {
		values := pooled.row(row)
		clear(values)
		for i := range count {
			add(values, rows.row(row*count+i))
		}
		if scale(values, pooling.Scale/float32(count)); pooling.Bias != nil {
			biases, factors := pooling.Bias.([]float32), pooling.Factors.([]float32)
			for i, value := range values {
				values[i] = (value - biases[i]) * factors[i]
			}
		}
		scale(values, inverseRMS(values, p.layout.Epsilon))
	})
}

func (p *pass) StoreFeatures(in device.Buffer) {
	row := 0
	for _, image := range p.images {
		for _, feature := range image.Features {
			copy(p.feature(feature), in.(*buffer).row(row))
			row++
		}
	}
}
