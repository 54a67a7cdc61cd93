package engine

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/s1q/s1q/engine/device"
)

// pinner is a card that only counts its host pages.
type pinner struct {
	device.Device
	unified bool
	pages   int
	err     error
}

func (p *pinner) Info() device.Info { return device.Info{SharesHostMemory: p.unified} }

func (p *pinner) GrowHost(pages int) error {
	if p.err == nil {
		p.pages = pages
	}
	return p.err
}

func TestTheHostCacheSuitsTheMachine(t *testing.T) {
	const gib, refused = 1 << 30, -1
	for name, c := range map[string]struct {
		asked, cache, free, total int64
		cards                     int
		unified                   bool
		want                      int64
	}{
		"one card":           {AutoCache, AutoCache, 120, 128, 1, false, 64},
		"eight cards":        {AutoCache, AutoCache, 1000, 1024, 8, false, 64},
		"a busy machine":     {AutoCache, AutoCache, 40, 128, 1, false, 8},
		"a small container":  {AutoCache, AutoCache, 5, 6, 1, false, 1},
		"a tiny container":   {AutoCache, AutoCache, 3, 4, 1, false, 0},
		"an unknown machine": {AutoCache, AutoCache, 0, 0, 0, false, 0},
		"unified memory":     {AutoCache, AutoCache, 120, 128, 1, true, 0},
		"no cache at all":    {8, 0, 120, 128, 1, false, 0},
		"turned off":         {0, AutoCache, 120, 128, 1, false, 0},
		"asked for":          {100, AutoCache, 120, 128, 8, true, 100},
		"too much":           {129, AutoCache, 120, 128, 1, false, refused},
	} {
		options := Options{CacheBytes: c.cache, HostCacheBytes: max(c.asked*gib, AutoCache)}
		h, err := newHostCache(&pinner{unified: c.unified}, options, machine{func() (int64, int64) { return c.free * gib, c.total * gib }, c.cards})
		switch {
		case c.want == refused && (err == nil || !strings.Contains(err.Error(), "host_cache_bytes")):
			t.Errorf("%s: got %v", name, err)
		case c.want != refused && (err != nil || h.bytes != c.want*gib):
			t.Errorf("%s: got %+v and %v, want %d GiB", name, h, err, c.want)
		}
	}
}

func TestTheHostCacheStopsGrowingWhileOthersNeedTheMemory(t *testing.T) {
	var log bytes.Buffer
	card, free := &pinner{}, int64(60<<30)
	options := Options{CacheBytes: AutoCache, HostCacheBytes: AutoCache, Log: zerolog.New(&log)}
	h, err := newHostCache(card, options, machine{memory: func() (int64, int64) { return free, 64 << 30 }})
	must(t, err)
	must(t, h.GrowHost(10))
	free = 15 << 30
	must(t, h.GrowHost(5))
	if h.GrowHost(20) == nil || card.pages != 10 {
		t.Errorf("it has %d pages on a host that is short", card.pages)
	}
	free, card.err = 17<<30, errors.New("out of memory")
	if h.GrowHost(20) == nil || h.pages.Load() != 10 {
		t.Errorf("it counts %d pages after a failure", h.pages.Load())
	}
	card.err = nil
	must(t, h.GrowHost(20))
	if card.pages != 20 || strings.Count(log.String(), "cannot grow") != 1 {
		t.Errorf("it has %d pages, and logged %s", card.pages, &log)
	}
}
