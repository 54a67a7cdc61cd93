package cache

// refCounts counts the holders of each entry of a pool.
type refCounts[T ~int32] struct {
	holders []int32
	held    int // entries with a holder
}

func newRefCounts[T ~int32](size int) refCounts[T] {
	return refCounts[T]{holders: make([]int32, size)}
}

func (r *refCounts[T]) hold(entries ...T) {
	for _, entry := range entries {
		if r.holders[entry]++; r.holders[entry] == 1 {
			r.held++
		}
	}
}

func (r *refCounts[T]) drop(entries ...T) {
	for _, entry := range entries {
		switch r.holders[entry]--; {
		case r.holders[entry] == 0:
			r.held--
		case r.holders[entry] < 0:
			panic("cache: an entry was dropped more often than it was held")
		}
	}
}

// pool hands out the entry that was freed last. That keeps feature rows in long runs, and
// leaves most of a large pool on the host untouched.
type pool[T ~int32] struct {
	refCounts[T]
	free []T
}

func newPool[T ~int32](size int) pool[T] {
	free := make([]T, size)
	for i := range free {
		free[i] = T(size - 1 - i)
	}
	return pool[T]{refCounts: newRefCounts[T](size), free: free}
}

func (p *pool[T]) size() int {
	return len(p.holders)
}

// grow adds free entries, up to size.
func (p *pool[T]) grow(size int) {
	for p.size() < size {
		p.free, p.holders = append(p.free, T(p.size())), append(p.holders, 0)
	}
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
