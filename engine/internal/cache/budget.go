package cache

// Budget is the part of the pools that may hold snapshots for later jobs.
type Budget struct {
	Pages, States int
}

// kept is the part of the budget in use.
func (c *Cache) kept() Budget {
	live, bulk := &c.shelves[Live], &c.shelves[Bulk]
	return Budget{Pages: live.keptPages.held + bulk.keptPages.held, States: live.keptStates + bulk.keptStates}
}

func (c *Cache) overBudget() bool {
	kept := c.kept()
	return kept.Pages > c.budget.Pages || kept.States > c.budget.States
}

// budgetLeft is how much more the budget can take, in host pages, if its snapshots stay as long.
func (c *Cache) budgetLeft() int {
	kept, all := c.kept(), c.budget.Pages+c.budget.States*c.host.StatePages
	used := max(all*kept.Pages/max(c.budget.Pages, 1), all*kept.States/max(c.budget.States, 1))
	return all - used
}

// couldKeep reports whether the budget could take a snapshot this deep.
func (c *Cache) couldKeep(priority Priority, depth int) bool {
	return depth <= c.budget.Pages && (c.kept().States < c.budget.States || c.keptVictim(priority) != nil)
}

// keep brings a wanted snapshot within the budget, if others can make room, and otherwise sends it
// to host memory.
func (c *Cache) keep(s *snapshot) {
	if !s.kept && c.couldKeep(s.priority(), s.depth()) {
		s.kept = true
		s.shelf.keptStates++
		s.shelf.keptPages.hold(s.pages...)
	}
	for c.overBudget() {
		switch victim := c.keptVictim(s.priority()); {
		case victim == nil:
			s.unkeep()
		case victim.stored != nil || c.worthStoring(victim):
			victim.unkeep()
			victim.leaving = c.worthStoring(victim)
			c.settle(victim)
		default:
			c.evict(victim, c.unload)
		}
	}
	s.leaving = !s.kept && c.worthStoring(s)
	c.settle(s)
}

func (s *snapshot) unkeep() {
	if s.kept {
		s.kept = false
		s.shelf.keptStates--
		s.shelf.keptPages.drop(s.pages...)
	}
}
