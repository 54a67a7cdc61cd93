package engine

import (
	"time"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/cache"
	"github.com/s1q/s1q/messages"
)

// Stats is an engine's load, memory and running totals.
type Stats struct {
	Device    device.Info
	Memory    device.Stats
	Tokenizer string // the implementation in use

	BrokenAdapters []string // the subfolders of Options.ExtraAdapters that could not be loaded

	Jobs       int   // waiting for the device, or on it
	PixelBytes int64 // of decoded pictures that the tower has yet to read

	InputTokens  int64 // of the jobs answered
	CachedTokens int64 // those of them that were not computed

	// Tune sets the rest back to zero.
	Passes, TowerPasses int64
	ComputedTokens      int64
	EncodedImages       int64
	PlacedAdapters      int64         // times that an adapter was put into slots
	Busy                time.Duration // spent in passes

	// ByPriority divides Jobs and ComputedTokens between messages.Live and messages.Bulk.
	ByPriority map[messages.Priority]Load

	CacheBytes     int64 // the budget
	CacheUsedBytes int64
	Snapshots      int
	Evictions      int64 // from the last tier that had the snapshot

	HostCache HostCacheStats
}

// HostCacheStats describes the cache's tier in host memory.
type HostCacheStats struct {
	BudgetBytes, UsedBytes int64
	PinnedBytes            int64 // taken from the system so far
	Snapshots              int
	Stores, Fetches        int64 // snapshots copied to it, and back
}

// Load is one priority's part of Stats.
type Load struct {
	Jobs           int
	ComputedTokens int64
}

// Stats returns the current figures. It does not wait for the device.
func (e *Engine) Stats() Stats {
	serving := e.serving.Load()
	scheduled := serving.Stats()
	live := Load{scheduled.Jobs[cache.Live], scheduled.Tokens[cache.Live]}
	bulk := Load{scheduled.Jobs[cache.Bulk], scheduled.Tokens[cache.Bulk]}
	return Stats{
		Device:         e.device.Info(),
		Memory:         e.device.Stats(),
		Tokenizer:      string(e.tokenizer.Backend()),
		Jobs:           live.Jobs + bulk.Jobs,
		PixelBytes:     e.host.pixelBytes.Load(),
		ByPriority:     map[messages.Priority]Load{messages.Live: live, messages.Bulk: bulk},
		InputTokens:    e.inputTokens.Load(),
		CachedTokens:   e.cachedTokens.Load(),
		Passes:         scheduled.Passes,
		TowerPasses:    scheduled.TowerPasses,
		ComputedTokens: live.ComputedTokens + bulk.ComputedTokens,
		EncodedImages:  scheduled.Images,
		PlacedAdapters: scheduled.Placements,
		BrokenAdapters: e.menu.Load().broken,
		Busy:           scheduled.Busy,
		CacheBytes:     serving.CacheBytes,
		CacheUsedBytes: e.memory.bytes(scheduled.Cache.Pages, scheduled.Cache.Snapshots),
		Snapshots:      scheduled.Cache.Snapshots,
		Evictions:      scheduled.Cache.Evictions,
		HostCache: HostCacheStats{
			BudgetBytes: serving.HostCacheBytes,
			UsedBytes:   int64(scheduled.Cache.HostPages) * e.memory.footprint.Page,
			PinnedBytes: e.hostCache.pages.Load() * e.memory.footprint.Page,
			Snapshots:   scheduled.Cache.HostSnapshots,
			Stores:      scheduled.Cache.Stores,
			Fetches:     scheduled.Cache.Fetches,
		},
	}
}
