package worker

import (
	"slices"

	"github.com/s1q/s1q/messages"
)

// This file decides how much a worker takes from the queue. Its rules:
//
//   - Each class of job has a budget of its own. So bulk jobs never keep a live one out, nor
//     screenshots a text job.
//   - The budget is three batches of tokens: one runs, one is being prepared, and one is on its way.
//     A job counts as one batch at most, since it runs a part at a time.
//   - Large jobs alone do not close the budget, or a short job would wait for one to end. The worker
//     then pulls behind its standbys: it gets only what no standby wants.
//   - A worker is a standby only while it holds less than a batch, of that priority and above.
//   - Where workers differ in their models, a partition's jobs are taken at once, to be sorted by
//     model. The budget then covers only those that stay here.
//   - Jobs are sorted also where there are several teams, and each team then has budgets of its own.
//     So the engine has work of every team that has any, and gives each its share.
//
// With batches of 2,048, a worker that holds three live jobs of 15,000 tokens has used its budget
// of 6,144. They are large, so it goes on pulling behind the standbys, and stops only when it also holds
// 6,144 tokens of short jobs. All the while it takes bulk jobs from its own partitions.
const (
	batchesHeld = 3
	// A job of this many batches is large.
	largeBatches = 2
	// Pulls behind the standbys stop at this many large jobs, which a drain has to finish. A lane that has
	// brought none may still bring one job, so that busy partitions do not close quiet ones.
	mostLarge, mostLargeInALane = 32, 8
	// mostHeld also bounds the jobs whose results wait to be stored.
	mostHeld = 1024
)

// anyTeam has the accounts of the partitions, which all teams share.
const anyTeam = "*"

// class is the jobs that share a stream and a budget.
type class struct {
	priority messages.Priority
	kind     messages.Kind
}

// cost is what jobs take of a budget.
type cost struct {
	tokens int // of those that are not large
	large  int
}

func (c cost) plus(other cost) cost  { return cost{c.tokens + other.tokens, c.large + other.large} }
func (c cost) minus(other cost) cost { return cost{c.tokens - other.tokens, c.large - other.large} }

// capacity is how much more a worker can take.
type capacity int

const (
	full capacity = iota
	busy          // it takes only what no standby wants
	available
	idle // it also serves as a standby
)

// account is the use of one budget.
type account struct {
	class
	team     string
	sorting  bool // it is for jobs that have yet to be sorted, which count as the least
	jobs     int  // held, computed or not
	held     cost // of those that still need the engine
	reserved cost // for jobs that are on their way

	lanes      []*lane
	cursor     int      // they take turns, so that none starves
	refilledAt capacity // that at which they last wanted no more pulls
}

// budget has an account for each class and team.
type budget struct {
	batchTokens int
	accounts    []*account
}

func (b *budget) account(c class, team string, sorting bool) *account {
	for _, a := range b.accounts {
		if a.class == c && a.team == team && a.sorting == sorting {
			return a
		}
	}
	b.accounts = append(b.accounts, &account{class: c, team: team, sorting: sorting})
	return b.accounts[len(b.accounts)-1]
}

// closeUnused forgets the accounts of teams that have gone.
func (b *budget) closeUnused() {
	b.accounts = slices.DeleteFunc(b.accounts, func(a *account) bool { return a.jobs == 0 && len(a.lanes) == 0 })
}

// costOf is the cost of a job that computes this many tokens. A batch holds 64 jobs at most.
func (b *budget) costOf(tokens int) cost {
	if tokens >= largeBatches*b.batchTokens {
		return cost{large: 1}
	}
	return cost{tokens: min(max(tokens, b.batchTokens/64, 1), b.batchTokens)}
}

// capacity is for the next job of a lane that has brought some of the account's large jobs.
func (b *budget) capacity(a *account, largeInLane int) capacity {
	used, limit := a.held.plus(a.reserved), batchesHeld*b.batchTokens
	switch {
	case a.jobs >= mostHeld || used.tokens >= limit:
		return full
	case a.sorting || b.tokensFrom(a.priority) < b.batchTokens:
		return idle
	case b.tokens(a) < limit:
		return available
	case largeInLane == 0 || largeInLane < mostLargeInALane && used.large < mostLarge:
		return busy
	}
	return full
}

// admits reports whether a job that has just been sorted may skip its mailbox: there is room for
// it, and no other of its size waits in one.
func (b *budget) admits(a *account, job cost) bool {
	for _, l := range a.lanes {
		if l.rank == rankOwner && l.backlog > 0 && l.jobCost.large <= job.large {
			return false
		}
	}
	capacity := b.capacity(a, 0)
	return capacity >= available || capacity == busy && job.large == 0
}

func (b *budget) tokens(a *account) int {
	used := a.held.plus(a.reserved)
	return used.tokens + used.large*b.batchTokens
}

// tokensFrom adds up a priority and the one above it.
func (b *budget) tokensFrom(priority messages.Priority) (tokens int) {
	for _, a := range b.accounts {
		if !a.sorting && (a.priority == priority || a.priority == messages.Live) {
			tokens += b.tokens(a)
		}
	}
	return tokens
}
