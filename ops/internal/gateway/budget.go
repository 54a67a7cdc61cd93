package gateway

import (
	"sync"

	"github.com/s1q/s1q/messages"
)

// bodyBudget bounds the bodies in flight, which MaxRequests alone would let reach many gigabytes.
const bodyBudget = 1 << 30

// load is what some requests hold, or may hold.
type load struct{ requests, bytes int }

func (l load) plus(other load) load  { return load{l.requests + other.requests, l.bytes + other.bytes} }
func (l load) minus(other load) load { return load{l.requests - other.requests, l.bytes - other.bytes} }

// budget bounds the requests in flight. Bulk ones get at most half, so the rest is always there for live ones.
type budget struct {
	limit, bulkLimit load

	mutex     sync.Mutex
	all, bulk load
}

func newBudget(options Options) *budget {
	bytes := max(bodyBudget, 4*largestBody(options.Limits)) // so that half holds one body, compressed and not
	return &budget{
		limit:     load{options.MaxRequests, bytes},
		bulkLimit: load{max(options.MaxRequests/2, 1), bytes / 2},
	}
}

// share is one request's part of a budget.
type share struct {
	budget *budget
	held   load
	isBulk bool
}

// grow adds to what the share holds, or says which bound that would pass. The priority may change
// from one call to the next, as it can be in the body.
func (s *share) grow(more load, priority messages.Priority) error {
	b := s.budget
	b.mutex.Lock()
	defer b.mutex.Unlock()
	held, isBulk := s.held.plus(more), priority == messages.Bulk
	all, bulk := b.all.plus(more), b.bulk
	if s.isBulk {
		bulk = bulk.minus(s.held)
	}
	if isBulk {
		bulk = bulk.plus(held)
	}
	switch {
	case all.requests > b.limit.requests:
		return overloaded("the gateway has %d requests in flight, its limit (gateway.max_requests)", b.limit.requests)
	case bulk.requests > b.bulkLimit.requests:
		return overloaded("the gateway has %d bulk requests in flight, their half of gateway.max_requests", b.bulkLimit.requests)
	case all.bytes > b.limit.bytes, bulk.bytes > b.bulkLimit.bytes:
		return overloaded("the gateway holds too many large bodies")
	}
	b.all, b.bulk, s.held, s.isBulk = all, bulk, held, isBulk
	return nil
}

// shrink cannot fail, since a budget never holds more than its limits.
func (s *share) shrink(less load) {
	priority := messages.Live
	if s.isBulk {
		priority = messages.Bulk
	}
	_ = s.grow(load{}.minus(less), priority)
}

func (s *share) release() { s.shrink(s.held) }
