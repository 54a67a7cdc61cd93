package cache

import (
	"fmt"

	"github.com/s1q/s1q/engine/device"
)

// What tests ask of the cache.

// Free lists the entries that hold nothing, until the next change to the cache.
func (c *Cache) Free() ([]device.Page, []device.State, []device.HostPage) {
	return c.pages.free, c.states.free, c.hostPages.free
}

// Audit empties a cache that has no leases and no errands, and reports whatever is then unaccounted for.
func (c *Cache) Audit() error {
	for i := range c.shelves {
		for shelf := &c.shelves[i]; shelf.front(idleStored) != nil; {
			c.evict(shelf.front(idleStored), c.unstore)
		}
	}
	if used := (Budget{Pages: c.pages.held, States: c.states.held}); c.overBudget() || used != c.kept() {
		return fmt.Errorf("%+v are in use and %+v are kept, on a budget of %+v", used, c.kept(), c.budget)
	}
	if c.hostPages.size() > c.host.Pages {
		return fmt.Errorf("%d host pages were taken, on a budget of %d", c.hostPages.size(), c.host.Pages)
	}
	busy, leases := 0, 0
	for i := range c.shelves {
		shelf := &c.shelves[i]
		for shelf.front(idleKept) != nil {
			c.evict(shelf.front(idleKept), c.unload)
		}
		busy, leases = busy+shelf.busy.held, leases+shelf.waiting.Len()+shelf.partWay
	}
	for name, count := range map[string]int{
		"pages": c.pages.taken(), "states": c.states.taken(), "feature rows": c.rows.taken(),
		"busy pages": busy, "kept pages": c.kept().Pages, "kept states": c.kept().States,
		"host pages": c.hostPages.taken(), "stored states": c.Stats().HostSnapshots,
		"blocks": len(c.nodes), "images": len(c.images), "leases": leases,
	} {
		if count != 0 {
			return fmt.Errorf("%d %s are left in an empty cache", count, name)
		}
	}
	return nil
}
