package engine

import (
	"fmt"
	"path/filepath"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/cache"
)

const (
	// hostLead is the free room that the cache keeps in its two tiers, since pinning more takes time.
	hostLead = 8 << 30
	// An automatic tier leaves the host a quarter of its memory and at least this much, which covers
	// a worker's jobs and pictures. One whose size was asked for leaves only leastLeftIfAsked.
	leastLeft        = 4 << 30
	leastLeftIfAsked = 1 << 30
)

// machine is what sizes the tier.
type machine struct {
	memory func() (free, total int64) // 0 where it is not known
	cards  int
}

func thisMachine() machine {
	cards, _ := filepath.Glob("/dev/nvidia[0-9]*")
	return machine{memory: device.HostMemory, cards: len(cards)}
}

// hostCache is the cache's tier in host memory. That is taken as it is needed and cannot be swapped
// out, so each time it looks at what other processes, such as other workers, have left.
type hostCache struct {
	device.HostTier
	bytes   int64 // at most
	leaves  int64 // free, or else it does not grow
	machine machine
	log     zerolog.Logger

	pages  atomic.Int64 // taken so far
	warned atomic.Bool
}

func newHostCache(dev device.Device, options Options, m machine) (*hostCache, error) {
	h := &hostCache{HostTier: dev, bytes: options.HostCacheBytes, leaves: leastLeftIfAsked, machine: m, log: options.Log}
	free, total := m.memory()
	switch {
	case h.bytes < AutoCache:
		return nil, fmt.Errorf("the host cache cannot have %d bytes", h.bytes)
	case options.CacheBytes == 0:
		if h.bytes > 0 {
			h.log.Warn().Msg("host_cache_bytes has no effect, since cache_bytes is 0")
		}
		h.bytes = 0
	case h.bytes == AutoCache && dev.Info().SharesHostMemory:
		h.bytes = 0 // it would hold what the device's own cache can, in the same memory
	case h.bytes == AutoCache:
		h.leaves = max(total/4, leastLeft)
		h.bytes = max(min(total/2/int64(max(m.cards, 1)), free-h.leaves), 0)
	case h.bytes > total && total > 0:
		return nil, fmt.Errorf("a host cache of %d MiB does not fit: this machine or container has %d MiB; lower host_cache_bytes", h.bytes>>20, total>>20)
	}
	return h, nil
}

// GrowHost warns the first time that it fails. The cache goes on with what it has, and asks again later.
func (h *hostCache) GrowHost(pages int) (err error) {
	if int64(pages) <= h.pages.Load() {
		return nil
	}
	if free, total := h.machine.memory(); total > 0 && free < h.leaves {
		err = fmt.Errorf("the host has only %d MiB free", free>>20)
	} else if err = h.HostTier.GrowHost(pages); err == nil {
		h.pages.Store(int64(pages))
		return nil
	}
	if !h.warned.Swap(true) {
		h.log.Warn().Err(err).Msg("the host cache cannot grow for now")
	}
	return err
}

// hostTier sizes a tier of these bytes for the cache.
func hostTier(bytes int64, footprint device.Footprint) cache.Host {
	if footprint.Page == 0 {
		return cache.Host{}
	}
	return cache.Host{Pages: int(bytes / footprint.Page), Lead: int(hostLead / footprint.Page), StatePages: footprint.StatePages(), PageBytes: footprint.Page}
}
