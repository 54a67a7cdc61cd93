package picture

import "image"

// conversion is how a format's own decoder gets from luma and chroma planes to RGB. Go repeats
// chroma samples, which is up to 125 levels away from that at a coloured edge.
type conversion struct {
	// Along these axes chroma is three parts the nearest sample and one part the next.
	blendAcross, blendDown bool
	// rounding is added to the sixteenths, by the parity of the row and the column.
	rounding [2][2]uint16
	toRGB    func(row, luma, blue, red []byte)
}

// chromaShifts are the base-2 logarithms of the pixels that share a sample, across and down.
var chromaShifts = map[image.YCbCrSubsampleRatio][2]int{
	image.YCbCrSubsampleRatio422: {1, 0},
	image.YCbCrSubsampleRatio420: {1, 1},
	image.YCbCrSubsampleRatio440: {0, 1},
	image.YCbCrSubsampleRatio411: {2, 0},
	image.YCbCrSubsampleRatio410: {2, 1},
}

func fromPlanes(planes *image.YCbCr, c conversion) raster {
	out := newRaster(planes.Rect.Dx(), planes.Rect.Dy())
	shifts := chromaShifts[planes.SubsampleRatio]
	across, down := shifts[0], shifts[1]
	chromaWidth, lastChromaRow := (out.width-1)>>across+1, (out.height-1)>>down
	out.onCores(func(top, bottom int) {
		blue, red, quarters := make([]byte, out.width), make([]byte, out.width), make([]uint16, chromaWidth)
		for y := top; y < bottom; y++ {
			near, far := y>>down, y>>down
			if c.blendDown {
				far = min(max(near+2*(y%2)-1, 0), lastChromaRow)
			}
			blend(quarters, planes.Cb[near*planes.CStride:], planes.Cb[far*planes.CStride:])
			c.widen(blue, quarters, across, y)
			blend(quarters, planes.Cr[near*planes.CStride:], planes.Cr[far*planes.CStride:])
			c.widen(red, quarters, across, y)
			c.toRGB(out.row(y), planes.Y[y*planes.YStride:][:out.width], blue, red)
		}
	})
	return out
}

func blend(quarters []uint16, near, far []byte) {
	near, far = near[:len(quarters)], far[:len(quarters)]
	for x := range quarters {
		quarters[x] = 3*uint16(near[x]) + uint16(far[x])
	}
}

// widen gives each pixel of row y a chroma sample.
func (c conversion) widen(row []byte, quarters []uint16, shift, y int) {
	even, odd := c.rounding[y%2][0], c.rounding[y%2][1]
	if !c.blendAcross {
		for x := range row {
			row[x] = byte((4*quarters[x>>shift] + even) >> 4)
		}
		return
	}
	left := quarters[0]
	for x, near := range quarters {
		row[2*x] = byte((3*near + left + even) >> 4)
		if 2*x+1 < len(row) {
			row[2*x+1] = byte((3*near + quarters[min(x+1, len(quarters)-1)] + odd) >> 4)
		}
		left = near
	}
}
