package engine

import (
	"time"

	"github.com/s1q/s1q/engine/device"
)

// Stats is an engine's load, memory and running totals.
type Stats struct {
	Device    device.Info
	Memory    device.Stats
	Tokenizer string // the implementation in use

	Jobs int // waiting for the device, or on it

	InputTokens  int64 // of the jobs answered
	CachedTokens int64 // those of them that were not computed

	// Retune sets the rest back to zero.
	Passes, TowerPasses int64
	ComputedTokens      int64
	EncodedImages       int64
	Busy                time.Duration // spent in passes

	CacheBytes     int64 // the budget
	CacheUsedBytes int64
	Snapshots      int
	Evictions      int64
}

// Stats returns the current figures. It does not wait for the device.
func (e *Engine) Stats() Stats {
	serving := e.serving.Load()
	scheduled := serving.Stats()
	return Stats{
		Device:         e.device.Info(),
		Memory:         e.device.Stats(),
		Tokenizer:      string(e.tokenizer.Backend()),
		Jobs:           scheduled.Jobs,
		InputTokens:    e.inputTokens.Load(),
		CachedTokens:   e.cachedTokens.Load(),
		Passes:         scheduled.Passes,
		TowerPasses:    scheduled.TowerPasses,
		ComputedTokens: scheduled.Tokens,
		EncodedImages:  scheduled.Images,
		Busy:           scheduled.Busy,
		CacheBytes:     serving.cacheBytes,
		CacheUsedBytes: e.memory.bytes(scheduled.Cache.Pages, scheduled.Cache.Snapshots),
		Snapshots:      scheduled.Cache.Snapshots,
		Evictions:      scheduled.Cache.Evictions,
	}
}
