//go:build cgo && linux

package cuda

// #include "abi.h"
import "C"

import (
	"fmt"

	"github.com/s1q/s1q/engine/device"
)

const patchBlockRun = C.S1Q_PATCH_BLOCK_RUN

// imageBatch describes the running image batch to the kernels. All geometry is here and none in
// a graph, so images of equal area and different shape can share one.
type imageBatch struct {
	geometry    mirror
	counts      []C.S1qCounts
	blocks      []C.S1qPatchBlock
	featureRows []device.FeatureRow
	patches     []C.S1qPatch

	pictures mirror
	pixels   []byte

	onCard C.S1qImageBatch
}

func (d *Device) reserveImageBatch() {
	p, patches := &d.images, paddedCapacity(d.capacity).Patches
	p.geometry = d.newMirror(func(m *mirror) {
		p.counts, p.onCard.counts = take[C.S1qCounts](m, 1)
		p.blocks, p.onCard.blocks = take[C.S1qPatchBlock](m, maxPatchBlocks(patches, d.capacity.Images))
		p.featureRows, p.onCard.feature_rows = take[device.FeatureRow](m, patches/d.capacity.MergedPatches())
		d.takeSegments(m, d.capacity.Images, device.PatchRows, device.MergedRows)
		p.patches, p.onCard.patches = take[C.S1qPatch](m, patches)
	})
	p.pictures = d.newMirror(func(m *mirror) { p.pixels, p.onCard.pixels = take[byte](m, patches*device.PatchBytes) })
	p.onCard.rotations = d.allocate(patches * d.layout.VisionHeadSize * floatBytes)
	p.onCard.head_size = C.int32_t(d.layout.VisionHeadSize)
}

// visionBlockBytes is attention's scratch for one block of patches.
func visionBlockBytes(layout device.Layout) int {
	return layout.VisionHeads * blockCount(layout.VisionHeadSize) * C.S1Q_VISION_BYTES
}

// sized is the batch as the kernels of one padded size see it.
func (p *imageBatch) sized(patches, images int) C.S1qImageBatch {
	batch := p.onCard
	batch.rows, batch.max_blocks = C.int32_t(patches), C.int32_t(maxPatchBlocks(patches, images))
	return batch
}

// sendImages uploads a batch's description and returns its padded count of patches.
func (d *Device) sendImages(batch *device.ImageBatch) (int, error) {
	p, perToken := &d.images, d.capacity.MergedPatches()
	total := 0
	for _, image := range batch.Images {
		total += image.Patches()
	}
	if total == 0 || total > d.capacity.Patches || len(batch.Images) > d.capacity.Images {
		return 0, fmt.Errorf("a batch of %d patches in %d images is outside the device's capacity", total, len(batch.Images))
	}
	padded, firstStep := paddedPatches(total, d.capacity), batch.Steps.From == 0
	p.counts[0] = C.S1qCounts{}
	patches, merged := d.segments[device.PatchRows].reset(), d.segments[device.MergedRows].reset()
	row := 0
	for _, image := range batch.Images {
		slots, err := d.residents.SlotsOf(image.Adapter)
		if err != nil {
			return 0, err
		}
		patches.add(image.Patches(), image.Adapter, slots)
		merged.add(image.Patches()/perToken, image.Adapter, slots)
		p.addImage(image, row, d.capacity.MergeSide())
		if firstStep {
			copy(p.pixels[row*device.PatchBytes:], image.Pixels)
		}
		row += image.Patches()
	}
	for ; row < padded; row++ {
		p.patches[row], p.featureRows[row/perToken] = p.patches[0], C.S1Q_NONE
	}
	patches.pad(padded)
	merged.pad(padded / perToken)
	d.send(p.geometry, (len(p.patches)-padded)*sizeOf[C.S1qPatch]())
	if firstStep {
		d.send(p.pictures, len(p.pixels)-total*device.PatchBytes)
	}
	return padded, nil
}

func (p *imageBatch) addImage(image device.Image, row, merge int) {
	rows, columns, count := image.Height/device.PatchSide, image.Width/device.PatchSide, image.Patches()
	for i := range count {
		y, x := image.PatchAt(i, merge)
		p.patches[row+i] = C.S1qPatch{
			pixels: C.int32_t(row * device.PatchBytes), rows: C.int32_t(rows), columns: C.int32_t(columns),
			row: C.int32_t(y), column: C.int32_t(x),
		}
	}
	copy(p.featureRows[row/(merge*merge):], image.Features)

	counts := &p.counts[0]
	blocks := p.blocks[counts.blocks:][:roundUp(blockCount(count), patchBlockRun)]
	for i := range blocks {
		offset := i * device.BlockTokens
		blocks[i] = C.S1qPatchBlock{
			row: C.int32_t(row + offset), count: C.int32_t(max(0, min(device.BlockTokens, count-offset))),
			image_block: counts.blocks, image_patches: C.int32_t(count),
		}
	}
	counts.blocks += C.int32_t(len(blocks))
}
