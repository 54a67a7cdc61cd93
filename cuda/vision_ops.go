//go:build cgo && linux

package cuda

// #include "abi.h"
import "C"

import "github.com/s1q/s1q/engine/device"

// This fails to compile unless the device's constant is the kernels'.
var _ [C.S1Q_AXIAL_BASE]bool = [device.AxialBase]bool{}

var (
	pixelFormats  = map[device.PixelFormat]C.int32_t{device.TwoFrames: C.S1Q_TWO_FRAMES, device.Centred: C.S1Q_CENTRED, device.Levels: C.S1Q_LEVELS}
	positionKinds = map[device.PositionKind]C.int32_t{device.Sampled: C.S1Q_SAMPLED, device.AxisFirst: C.S1Q_AXIS_FIRST, device.AxisSecond: C.S1Q_AXIS_SECOND}
)

func (p *pass) sideOf(b device.Buffer) C.int32_t {
	return C.int32_t(p.capacity.SideOf(b.(*buffer).kind))
}

func (p *pass) CutPatches(out device.Buffer, format device.PixelFormat) {
	launch(p.Device, &entry.cut_patches, &C.S1qPatchRows{batch: p.images, out: rowsOf(out), merge: p.sideOf(out), kind: pixelFormats[format]})
}

func (p *pass) AddPositions(residual device.Buffer, table device.PositionTable) {
	launch(p.Device, &entry.add_positions, &C.S1qPatchRows{
		batch: p.images, out: rowsOf(residual), merge: p.sideOf(residual),
		kind: positionKinds[table.Kind], table: vectorOf(table.Values), side: C.int32_t(table.Side),
	})
}

func (p *pass) AddLayerNorm(out, residual, update device.Buffer, norm device.LayerNorm) {
	launch(p.Device, &entry.add_layer_norm, &C.S1qAddNorm{
		out: rowsOf(out), residual: rowsOf(residual), update: rowsOf(update), rows: p.rowCount(residual),
		weight: vectorOf(norm.Weight), bias: vectorOf(norm.Bias), epsilon: C.float(norm.Epsilon),
	})
}

func (p *pass) VisionAttention(out, projected device.Buffer) {
	p.attendWithinImages(&C.S1qVision{out: rowsOf(out), in: rowsOf(projected)})
}

func (p *pass) AxialAttention(out, projected device.Buffer, queryNorm, keyNorm device.Vector) {
	p.attendWithinImages(&C.S1qVision{
		out: rowsOf(out), in: rowsOf(projected), query_norm: vectorOf(queryNorm), key_norm: vectorOf(keyNorm), epsilon: C.float(p.layout.Epsilon),
	})
}

// attendWithinImages has a pass's first layer make the rotary table for all.
func (p *pass) attendWithinImages(args *C.S1qVision) {
	if args.batch, args.scratch = p.images, p.scratch.visionTiles; !p.rotated {
		launch(p.Device, &entry.vision_rotations, args)
		p.rotated = true
	}
	launch(p.Device, &entry.vision_attention_prepare, args)
	launch(p.Device, &entry.vision_attention, args)
}

func (p *pass) Clamp(out, in device.Buffer, bounds device.Bounds, piece int) {
	width := int(rowsOf(in).width)
	launch(p.Device, &entry.clamp, &C.S1qClamp{
		out: window(rowsOf(out), 0, piece*width, width), in: rowsOf(in), rows: p.rowCount(in),
		least: vectorOf(bounds.Least), most: vectorOf(bounds.Most),
	})
}

func (p *pass) PoolNorm(out, in device.Buffer, pooling device.Pooling) {
	launch(p.Device, &entry.pool_norm, &C.S1qPoolNorm{
		out: rowsOf(out), in: rowsOf(in), rows: p.rowCount(out), pooled: p.rowCount(in) / p.rowCount(out),
		scale: C.float(pooling.Scale), bias: vectorOf(pooling.Bias), factors: vectorOf(pooling.Factors), epsilon: C.float(p.layout.Epsilon),
	})
}

func (p *pass) StoreFeatures(in device.Buffer) {
	launch(p.Device, &entry.store_features, &C.S1qStoreFeatures{batch: p.images, out: p.pools.features, in: rowsOf(in), rows: p.rowCount(in)})
}
