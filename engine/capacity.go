package engine

import "github.com/s1q/s1q/engine/device"

const batchImages = 16

func capacity(options Options, seesImages bool) device.Capacity {
	c := device.Capacity{Tokens: options.BatchTokens, Sequences: batchSequences, PromptTokens: options.Limits.PromptTokens}
	c.Reads, c.BothWays = options.family.Reads, options.family.BothWays
	c.BlockMask, c.Restarts = options.family.BlockMask, options.family.BlockMask || options.family.StateFirst && !c.BothWays
	if seesImages {
		largest := min(options.pictureLimits().MostTokens(), c.PromptTokens)
		c.Merge = options.merge
		// However small the largest image is, a pass of the tower has about the work of a language pass.
		c.Patches, c.Images = max(largest*c.MergedPatches(), 8*c.Tokens), batchImages
	}
	return c
}
