package batch

import (
	"slices"

	"github.com/s1q/s1q/engine/device"
)

// patience is how many language passes a job may see go by before it is overdue.
const patience = 8

// packer fills one language batch at a time.
//
// The job with the least work left goes first. Against starvation, overdue jobs go before all
// others, oldest first; but they leave up to half of the batch to jobs much shorter than the
// oldest, which therefore never wait for a long job to end.
type packer struct {
	capacity device.Capacity
	passes   int64
	// starved is an overdue job that found no memory. Until it does, no other job may begin a
	// prompt that would hold memory past its first pass.
	starved *Job

	batch   device.Batch
	members []*prompt // one for each sequence
	tokens  int
	// needTower lists the jobs whose turn came, and whose image has yet to be encoded.
	needTower []*Job

	overdue, fresh []*Job
}

// pack plans a batch from jobs, which are oldest first, and reports whether it has anything.
func (p *packer) pack(jobs []*Job) bool {
	clear(p.needTower)
	p.needTower = p.needTower[:0]
	if p.starved != nil && len(p.starved.prompts) == 0 {
		p.starved = nil
	}
	p.rank(jobs)
	if len(p.overdue) > 0 && p.overdueLead() {
		p.fill(p.overdue, p.overdueTokens())
	}
	p.fill(p.fresh, p.capacity.Tokens)
	p.fill(p.overdue, p.capacity.Tokens)
	clear(p.overdue)
	clear(p.fresh)
	switch {
	case len(p.members) > 0:
		p.passes++
	case p.starved != nil:
		// No prompt is part-way, so it is not their memory that the job lacks.
		p.starved = nil
		return p.pack(jobs)
	}
	return len(p.members) > 0
}

// clear forgets a batch that has run.
func (p *packer) clear() {
	clear(p.members)
	clear(p.batch.Sequences)
	p.members, p.batch.Sequences, p.tokens = p.members[:0], p.batch.Sequences[:0], 0
}

func (p *packer) rank(jobs []*Job) {
	p.overdue, p.fresh = p.overdue[:0], p.fresh[:0]
	for _, job := range jobs {
		switch {
		case len(job.prompts) == 0:
		case p.isOverdue(job):
			p.overdue = append(p.overdue, job)
		default:
			job.remaining = job.measure()
			p.fresh = append(p.fresh, job)
		}
	}
	slices.SortStableFunc(p.fresh, func(a, b *Job) int { return a.remaining - b.remaining })
}

func (p *packer) isOverdue(job *Job) bool {
	return p.passes-job.arrived >= patience
}

func (p *packer) muchShorter(job *Job) bool {
	return job.remaining < p.overdue[0].size/2
}

// overdueLead makes the oldest job take turns with a short one that cannot share its batch.
func (p *packer) overdueLead() bool {
	return len(p.fresh) == 0 || !p.muchShorter(p.fresh[0]) || p.fresh[0].joins(p.overdue[0]) || p.passes%2 == 0
}

func (p *packer) overdueTokens() int {
	wanted := 0
	for _, job := range p.fresh {
		if p.muchShorter(job) && job.joins(p.overdue[0]) {
			wanted += job.remaining
		}
	}
	return max(p.capacity.Tokens-min(wanted, p.capacity.Tokens/2), device.BlockTokens)
}

func (p *packer) fill(jobs []*Job, limit int) {
	for _, job := range jobs {
		if !p.add(job, limit) {
			return
		}
	}
}

// add plans what it can of the job, and reports false when the batch has reached its limit.
func (p *packer) add(job *Job, limit int) bool {
	for _, member := range job.prompts {
		lease := member.lease
		if member.running || lease.Follows() {
			continue
		}
		tokens := lease.Remaining()
		if room := limit - p.tokens; tokens > room {
			tokens = room - room%device.BlockTokens
		}
		switch {
		case tokens <= 0 || len(p.members) == p.capacity.Sequences:
			return false
		case lease.NeedsTower():
			if !slices.Contains(p.needTower, job) {
				p.needTower = append(p.needTower, job)
			}
		case len(p.members) > 0 && !job.joins(p.members[0].job):
			return true
		case !p.plan(member, tokens):
			// A later prompt that has started may hold the very memory that this one lacks.
			continue
		}
	}
	return true
}

func (p *packer) plan(member *prompt, tokens int) bool {
	job, lease := member.job, member.lease
	starting := !lease.Started()
	if starting && tokens < lease.Remaining() && p.starved != nil && p.starved != job {
		return false
	}
	first := len(p.members) == 0
	sequence, ok := lease.Plan(tokens, first)
	if !ok {
		if first && p.starved == nil && p.isOverdue(job) {
			p.starved = job
		}
		return false
	}
	if starting && p.starved == job {
		p.starved = nil
	}
	job.begin()
	member.running = true
	p.batch.Adapter = job.spec.Adapter
	p.batch.Sequences = append(p.batch.Sequences, sequence)
	p.members = append(p.members, member)
	p.tokens += tokens
	return true
}
