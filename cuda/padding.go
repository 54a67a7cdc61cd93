//go:build cgo && linux

package cuda

import (
	"math/bits"
	"slices"

	"github.com/s1q/s1q/engine/device"
)

// Batches are padded to a few sizes, so that each size has its algorithms and its graph.

const (
	// minTokens is the fewest rows in a language batch, which is the smallest tile's.
	minTokens = 32
	// minRows is the fewest rows of any other kind.
	minRows = 64
	// patchUnit is about the finest step between the tower's sizes.
	patchUnit = 256
)

func paddedCapacity(capacity device.Capacity) device.Capacity {
	capacity.Reads = roundUp(capacity.Rows(device.ReadRows), minRows)
	capacity.Patches = roundUp(capacity.Patches, imageTokenUnit(capacity)*capacity.MergedPatches())
	return capacity
}

// textSize is a padded language batch.
type textSize struct {
	tokens, sequences, blocks int
}

// wholeSize holds any batch of these tokens. A grid that restarts gives a sequence a second short block.
func wholeSize(capacity device.Capacity, tokens int) textSize {
	shortBlocks := capacity.Sequences
	if capacity.Restarts {
		shortBlocks *= 2
	}
	return textSize{tokens, capacity.Sequences, maxBlocks(tokens, shortBlocks)}
}

// textSizes lists the sizes in rising order. The last is the whole capacity.
func textSizes(capacity device.Capacity) []textSize {
	var sizes []textSize
	usual := device.BlockTokens // tokens in a sequence
	if capacity.Restarts {
		usual /= 4 // its questions are sequences of their own
	}
	for tokens := minTokens; tokens < capacity.Tokens; tokens += tokenStep(tokens) {
		// Launches are sized for the most sequences, so small batches allow few.
		sequences := min(capacity.Sequences, 3+tokens/usual)
		sizes = append(sizes, textSize{tokens, sequences, maxBlocks(tokens, sequences)})
	}
	return append(sizes, wholeSize(capacity, capacity.Tokens))
}

func graphRows(capacity device.Capacity) (rows []int) {
	for _, size := range textSizes(capacity) {
		rows = append(rows, size.tokens)
	}
	return rows
}

// longRows lists the sizes past those, in rising order, for prompts that attend both ways.
func longRows(capacity device.Capacity) (rows []int) {
	for tokens, most := capacity.Tokens, capacity.Rows(device.TokenRows); tokens < most; {
		tokens = min(roundUp(tokens+1, max(tokenStep(tokens), device.BlockTokens)), most)
		rows = append(rows, tokens)
	}
	return rows
}

func tokenStep(tokens int) int {
	if tokens < 1024 {
		return 16
	}
	return highestPowerOfTwo(tokens) / 16
}

// imageTokenUnit is that step in image tokens, which must fill whole bands.
func imageTokenUnit(capacity device.Capacity) int {
	return patchUnit / capacity.MergedPatches() / bandRows * bandRows
}

func paddedPatches(patches int, capacity device.Capacity) int {
	merged := capacity.MergedPatches()
	tokens := max(roundUp(patches, merged)/merged, minRows)
	return min(roundUp(tokens, max(imageTokenUnit(capacity), highestPowerOfTwo(tokens)/16))*merged, paddedCapacity(capacity).Patches)
}

// paddedImageRows counts a kind of row in a pass of the tower over these patches.
func paddedImageRows(kind device.Rows, patches int, capacity device.Capacity) int {
	capacity.Patches = paddedPatches(patches, capacity)
	return capacity.Rows(kind)
}

func highestPowerOfTwo(n int) int { return 1 << (bits.Len(uint(n)) - 1) }

func maxBlocks(tokens, shortBlocks int) int {
	return (tokens + shortBlocks*(device.BlockTokens-1)) / device.BlockTokens
}

// maxPatchBlocks allows for each image being rounded up to a run of blocks.
func maxPatchBlocks(patches, images int) int {
	const run = patchBlockRun * device.BlockTokens
	return patchBlockRun * ((patches + images*(run-1)) / run)
}

// timedRows lists, in rising order, the row counts at which a kind of product is timed.
func timedRows(kind device.Rows, capacity device.Capacity) []int {
	most := paddedCapacity(capacity).Rows(kind)
	var rows []int
	switch kind {
	case device.TokenRows:
		rows = graphRows(capacity)
		// A prompt that attends both ways can be longer than a batch.
		for _, tokens := range []int{3072, 4096, 8192} {
			if capacity.Tokens < tokens && tokens <= most {
				rows = append(rows, tokens)
			}
		}
	case device.ReadRows:
		rows = []int{most}
	case device.PatchRows, device.MergedRows:
		// 2,560 patches are Gemma's usual picture, 3,584 a 720p screen, and 8,192 a 1080p one. Larger images gain nothing.
		for _, patches := range []int{256, 512, 1024, 2048, 2560, 3072, 3584, 4096, 6144, 8192} {
			if patches <= paddedCapacity(capacity).Patches {
				rows = append(rows, paddedImageRows(kind, patches, capacity))
			}
		}
	}
	return slices.Compact(rows)
}
