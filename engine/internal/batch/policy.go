package batch

import (
	"slices"
	"time"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/cache"
)

// What runs next. A pass cannot be interrupted, so a job waits at least for the one under way.
//
// Between priorities:
//
//  1. A pass serves one priority, and live goes first.
//  2. While bulk waits, it earns a token for every 11 of live work. Once it has earned a short
//     pass, it goes first.
//  3. Bulk passes are short, 3/8 of a batch, while a live job has been seen in the last 10 seconds.
//
// Within a priority and a team (teams.go has the rules between teams):
//
//  4. The job with the least work left goes first.
//  5. A job that has seen 8 passes go by is overdue. Overdue jobs go first, oldest first, but they
//     leave up to half of the pass to jobs under half the oldest's size. Where such a job cannot
//     have that half, the two take turns.
//  6. Live jobs that fit in a batch are not slowed by larger ones: their pass holds twice their
//     tokens at most, or a quarter of a batch if that is more.
//
// An example, with batches of 2,048 tokens. Bulk jobs fill pass after pass. A live job of 15,000
// tokens arrives, and takes the next passes whole (1). A live job of 200 arrives and goes first (4),
// in a pass of 512 that the long one fills up (6). When the two have had 8,448 tokens, bulk gets a
// pass of 768 (2). After they end, bulk passes stay at 768 for 10 seconds (3).

const (
	liveTokensPerBulk = 11
	liveMemory        = 10 * time.Second
	patience          = 8 // passes
)

type policy struct {
	batchTokens int
	uncut       bool                    // prompts cannot be cut to fit
	passes      [cache.Priorities]int64 // of the language model
	earned      int                     // live tokens that bulk has waited through
	liveSeen    time.Time
	teams       [cache.Priorities]teams
}

// offer lets a job fill a pass until the pass holds limit tokens.
type offer struct {
	*Ticket
	limit int
	// ownPass keeps it out of a pass that another team leads.
	ownPass bool
}

// turns lists the priorities in the order in which they may have the next pass.
func (p *policy) turns() []cache.Priority {
	if p.bulkIsOwed() {
		return []cache.Priority{cache.Bulk, cache.Live}
	}
	return []cache.Priority{cache.Live, cache.Bulk}
}

func (p *policy) bulkIsOwed() bool {
	return p.earned >= liveTokensPerBulk*p.shortPass()
}

// charge counts a pass of this much work. Bulk runs into debt when live jobs wait for its memory.
func (p *policy) charge(priority cache.Priority, tokens int, otherWaits bool) {
	switch {
	case priority == cache.Live && otherWaits:
		p.earned = min(p.earned+tokens, liveTokensPerBulk*p.shortPass())
	case priority == cache.Bulk && otherWaits:
		p.earned -= liveTokensPerBulk * tokens
	case priority == cache.Bulk:
		p.earned = 0
	}
}

// passTokens is the most work in a pass.
func (p *policy) passTokens(priority cache.Priority, now time.Time) int {
	if priority == cache.Bulk && now.Sub(p.liveSeen) < liveMemory {
		return p.shortPass()
	}
	return p.batchTokens
}

// shortPass trades a live job's wait against bulk's throughput, since each pass has a fixed cost.
func (p *policy) shortPass() int {
	return wholeBlocks(3 * p.batchTokens / 8)
}

// offers orders one team's jobs of one priority, which come oldest first, for a pass of at most these tokens.
func (p *policy) offers(priority cache.Priority, tickets []*Ticket, tokens int) []offer {
	if priority == cache.Live {
		tokens = min(tokens, p.besideSmallJobs(tickets))
	}
	var overdue, early []*Ticket
	for _, t := range tickets {
		late := p.passes[priority]-t.arrived >= patience
		if !late || len(overdue) > 0 && muchSmaller(t, overdue[0]) {
			early = append(early, t)
		}
		if late {
			overdue = append(overdue, t)
		}
	}
	slices.SortStableFunc(early, func(a, b *Ticket) int { return a.remaining - b.remaining })

	var offers []offer
	add := func(tickets []*Ticket, limit int) {
		for _, t := range tickets {
			offers = append(offers, offer{Ticket: t, limit: limit})
		}
	}
	if len(overdue) > 0 && p.oldestLeads(priority, overdue[0], early) {
		add(overdue, max(tokens-min(p.smallerWork(overdue[0], early), tokens/2), device.BlockTokens))
	}
	add(early, tokens)
	add(overdue, tokens)
	return offers
}

func (p *policy) besideSmallJobs(tickets []*Ticket) int {
	small, large := 0, false
	for _, t := range tickets {
		if t.size <= p.batchTokens {
			small += t.size
		} else {
			large = true
		}
	}
	if small == 0 || !large {
		return p.batchTokens
	}
	return min(wholeBlocks(max(2*small, p.batchTokens/4)), p.batchTokens)
}

// oldestLeads makes the oldest job take turns with a much smaller one that cannot share its pass.
func (p *policy) oldestLeads(priority cache.Priority, oldest *Ticket, early []*Ticket) bool {
	return len(early) == 0 || !muchSmaller(early[0], oldest) || p.canShare(early[0], oldest) || p.passes[priority]%2 == 0
}

func (p *policy) smallerWork(oldest *Ticket, early []*Ticket) (tokens int) {
	for _, t := range early {
		if muchSmaller(t, oldest) && p.canShare(t, oldest) {
			tokens += t.remaining
		}
	}
	return tokens
}

func (p *policy) canShare(t, oldest *Ticket) bool {
	return !p.uncut && t.joins(oldest)
}

func muchSmaller(t, than *Ticket) bool {
	return min(t.size, t.remaining) < than.size/2
}

func wholeBlocks(tokens int) int {
	return (tokens + device.BlockTokens - 1) / device.BlockTokens * device.BlockTokens
}
