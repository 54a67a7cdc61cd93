package bench

import (
	"context"
	"hash/maphash"

	"github.com/s1q/s1q/engine/device"
)

const (
	// An episode's fork is found at its second step, and can be used from its third.
	firstComparedStep = 2
	// comparedEpisodes bounds the work of tokenizing a run's jobs again.
	comparedEpisodes = 64
)

// Ideal compares the cache with one that has no bound and a snapshot at every block, over the
// first episodes of a run and from the third step of each.
type Ideal struct {
	Skipped   int     `json:"skipped_tokens"`
	Skippable int     `json:"skippable_tokens"`
	Share     float64 `json:"share"`
}

// compareWithIdeal takes the samples in the order in which they were answered.
func (b *Bench) compareWithIdeal(ctx context.Context, jobs workload, samples []sample) (*Ideal, error) {
	var ideal Ideal
	seen := newPrefixes()
	for _, s := range samples {
		if s.episode >= comparedEpisodes {
			continue
		}
		prompts, err := b.Engine.Tokens(ctx, jobs(int(s.episode), int(s.step)))
		if err != nil {
			return nil, err
		}
		skippable := 0
		for _, tokens := range prompts {
			skippable += seen.add(tokens)
		}
		if s.step >= firstComparedStep {
			ideal.Skipped += int(s.cachedTokens)
			ideal.Skippable += skippable
		}
	}
	if ideal.Skippable == 0 {
		return nil, nil
	}
	ideal.Share = float64(ideal.Skipped) / float64(ideal.Skippable)
	return &ideal, nil
}

// prefixes remembers every run of whole blocks that a prompt has started with.
type prefixes struct {
	seed   maphash.Seed
	hashes map[uint64]bool
}

func newPrefixes() prefixes {
	return prefixes{seed: maphash.MakeSeed(), hashes: map[uint64]bool{}}
}

// add counts the tokens that the prompt could skip. Its last one is always computed.
func (p prefixes) add(tokens []int32) (skippable int) {
	var link struct {
		before uint64
		block  [device.BlockTokens]int32
	}
	for end := device.BlockTokens; end <= len(tokens); end += device.BlockTokens {
		copy(link.block[:], tokens[end-device.BlockTokens:])
		link.before = maphash.Comparable(p.seed, link)
		if p.hashes[link.before] && end < len(tokens) {
			skippable = end
		}
		p.hashes[link.before] = true
	}
	return skippable
}
