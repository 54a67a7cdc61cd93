package cache

// tally counts the holders of each entry of a pool.
type tally[T ~int32] struct {
	holders []int32
	held    int // entries with a holder
}

func newTally[T ~int32](size int) tally[T] {
	return tally[T]{holders: make([]int32, size)}
}

func (t *tally[T]) hold(entries ...T) {
	for _, entry := range entries {
		if t.holders[entry]++; t.holders[entry] == 1 {
			t.held++
		}
	}
}

func (t *tally[T]) drop(entries ...T) {
	for _, entry := range entries {
		switch t.holders[entry]--; {
		case t.holders[entry] == 0:
			t.held--
		case t.holders[entry] < 0:
			panic("cache: an entry was dropped more often than it was held")
		}
	}
}

// pool hands out the entry that was freed last. That keeps feature rows in long runs, and
// leaves most of a large pool on the host untouched.
type pool[T ~int32] struct {
	tally[T]
	free []T
}

func newPool[T ~int32](size int) pool[T] {
	free := make([]T, size)
	for i := range free {
		free[i] = T(size - 1 - i)
	}
	return pool[T]{tally: newTally[T](size), free: free}
}

func (p *pool[T]) size() int {
	return len(p.holders)
}

func (p *pool[T]) taken() int {
	return p.size() - len(p.free)
}

// take appends count free entries to entries.
func (p *pool[T]) take(entries []T, count int) []T {
	for range count {
		entries = append(entries, p.takeOne())
	}
	return entries
}

func (p *pool[T]) takeOne() T {
	last := len(p.free) - 1
	entry := p.free[last]
	p.free = p.free[:last]
	p.hold(entry)
	return entry
}

func (p *pool[T]) release(entries ...T) {
	for i := len(entries) - 1; i >= 0; i-- {
		p.drop(entries[i])
		if p.holders[entries[i]] == 0 {
			p.free = append(p.free, entries[i])
		}
	}
}
