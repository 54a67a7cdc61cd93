package cpu

import (
	"math"
	"slices"

	"github.com/s1q/s1q/engine/device"
)

// This file has the language operations that treat each row alone.

func (p *pass) Embed(out device.Buffer, table device.Matrix, factor float32) {
	rows, embeddings := out.(*buffer), table.(device.Tensor)
	p.eachSpan(func(s span) {
		sequence := &p.sequences[s.owner]
		for i := range s.count {
			if feature, isImage := featureAt(sequence, s.offset+i); isImage {
				copy(rows.row(s.row+i), p.feature(feature))
			} else {
				lookUp(rows.row(s.row+i), embeddings, sequence.Tokens[s.offset+i], factor)
			}
		}
	})
}

func lookUp(row []float32, table device.Tensor, token int32, factor float32) {
	if err := table.ReadFloats(row, int(token)*len(row)); err != nil {
		panic("a token is outside the vocabulary")
	}
	scale(row, factor)
}

func (p *pass) EmbedLayerInputs(projected device.Buffer, inputs device.LayerInputs) {
	rows := projected.(*buffer)
	p.eachSpan(func(s span) {
		sequence, embedded := &p.sequences[s.owner], make([]float32, rows.Stride)
		for i := range s.count {
			row, token := rows.row(s.row+i), sequence.Tokens[s.offset+i]
			if _, isImage := featureAt(sequence, s.offset+i); isImage {
				token = 0
			}
			scale(row, inverseRoot(float32(p.layout.Hidden)))
			for piece := range slices.Chunk(row, inputs.Width) {
				rmsNorm(piece, piece, inputs.Norm.([]float32), p.layout.Epsilon)
			}
			lookUp(embedded, inputs.Table.(device.Tensor), token, float32(math.Sqrt(float64(inputs.Width))))
			add(row, embedded)
			scale(row, 1/math.Sqrt2)
		}
	})
}

func (p *pass) Gate(gates, inputs device.Buffer, piece int) {
	rows := gates.(*buffer)
	p.eachRow(rows, func(row int) {
		values := rows.row(row)
		p.activate(values, make([]float32, len(values)), device.GELUTanh)
		for i, input := range inputs.(*buffer).row(row)[piece*len(values):][:len(values)] {
			values[i] *= input
		}
	})
}

func featureAt(sequence *device.Sequence, offset int) (device.FeatureRow, bool) {
	for _, run := range sequence.Images {
		if offset >= run.Offset && offset < run.Offset+run.Count {
			return run.First + device.FeatureRow(offset-run.Offset), true
		}
	}
	return 0, false
}

func (p *pass) AddNorm(out, residual, update device.Buffer, weight device.Vector) {
	normed, sums := out.(*buffer), residual.(*buffer)
	p.eachRow(sums, func(row int) {
		rmsNorm(normed.row(row), addUpdate(sums, update, row), weight.([]float32), p.layout.Epsilon)
	})
}

func (p *pass) SandwichNorm(out, residual device.Buffer, branch device.Branch, weight device.Vector) {
	sums := residual.(*buffer)
	p.eachRow(sums, func(row int) {
		x := sums.row(row)
		if branch.Rows != nil {
			update, norm := branch.Rows.(*buffer).row(row), branch.Norm.([]float32)
			factor := inverseRMS(update, p.layout.Epsilon)
			for i := range x {
				x[i] += update[i] * factor * norm[i]
			}
		}
		if branch.Scalar != nil {
			scale(x, branch.Scalar.([]float32)[0])
		}
		if out != nil {
			rmsNorm(out.(*buffer).row(row), x, weight.([]float32), p.layout.Epsilon)
		}
	})
}

func (p *pass) SpreadReads(out, in device.Buffer) {
	reads := in.(*buffer)
	p.eachRow(reads, func(row int) {
		copy(out.(*buffer).row(p.readRows[row]), reads.row(row))
	})
}

func (p *pass) KeepReads(out, in device.Buffer) {
	reads := out.(*buffer)
	p.eachRow(reads, func(row int) {
		copy(reads.row(row), in.(*buffer).row(p.readRows[row]))
	})
}

func (p *pass) ReadOut(in device.Buffer, matrix device.Vector) {
	reads := in.(*buffer)
	for _, s := range p.segments[device.ReadRows] {
		weights := matrix.([]float32)
		if s.adapter.readOut != nil {
			weights = s.adapter.readOut
		}
		p.each(s.end-s.first, func(_ *thread, i int) {
			row := s.first + i
			for j := range p.outputs[row] {
				p.outputs[row][j] = dot(reads.row(row), weights[j*reads.Stride:])
			}
		})
	}
}

// addUpdate returns the residual's row.
func addUpdate(residual *buffer, update device.Buffer, row int) []float32 {
	if update != nil {
		add(residual.row(row), update.(*buffer).row(row))
	}
	return residual.row(row)
}

func rmsNorm(out, in, weight []float32, epsilon float32) {
	scale := inverseRMS(in, epsilon)
	out, weight = out[:len(in)], weight[:len(in)]
	for i, x := range in {
		out[i] = x * scale * weight[i]
	}
}

func inverseRMS(values []float32, epsilon float32) float32 {
	return inverseRoot(dot(values, values)/float32(len(values)) + epsilon)
}

func inverseRoot(x float32) float32 {
	return float32(1 / math.Sqrt(float64(x)))
}

// dot keeps four sums so that its additions overlap. The length is a multiple of four.
func dot(a, b []float32) float32 {
	var s0, s1, s2, s3 float32
	for b = b[:len(a)]; len(a) >= 4 && len(b) >= 4; a, b = a[4:], b[4:] {
		s0 += a[0] * b[0]
		s1 += a[1] * b[1]
		s2 += a[2] * b[2]
		s3 += a[3] * b[3]
	}
	return (s0 + s1) + (s2 + s3)
}

func add(sums, values []float32) {
	for i, value := range values[:len(sums)] {
		sums[i] += value
	}
}

func scale(values []float32, factor float32) {
	for i := range values {
		values[i] *= factor
	}
}

func fill(values []float32, value float32) {
	for i := range values {
		values[i] = value
	}
}
