package batch

import (
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/cache"
)

// packer fills one language batch at a time from the policy's offers, as far as memory allows.
type packer struct {
	cache    *cache.Cache
	capacity device.Capacity
	// starved is each priority's oldest job that came first in a pass and found no memory. Until it
	// does, others begin no prompt that would hold memory past its first pass.
	starved [cache.Priorities]*Ticket
	tracks  [cache.Priorities]struct{ main, passing track } // for prompts that attend both ways

	// The pass that is being packed.
	passTokens int
	bulkIsOwed bool
	batch      device.Batch
	adapters   *adapterSet
	members    []*task // one for each sequence
	tokens     int
	reads      int
	track      *track // nil unless the batch takes only some of the layers
}

func newPacker(c *cache.Cache, config Config) packer {
	p := packer{cache: c, capacity: config.Capacity}
	for priority := range cache.Priorities {
		p.tracks[priority].main, p.tracks[priority].passing = newTracks(priority, config.Capacity, config.Layers)
	}
	return p
}

// pack reports whether the batch has anything.
func (p *packer) pack(offers []offer, adapters *adapterSet, passTokens int, bulkIsOwed bool) bool {
	p.adapters, p.passTokens, p.bulkIsOwed = adapters, passTokens, bulkIsOwed
	for priority, t := range p.starved {
		if t != nil && len(t.tasks) == 0 {
			p.starved[priority] = nil
		}
	}
	for _, o := range offers {
		p.add(o)
		// A bulk job that lacks what live ones hold saves up bulk's turn until they let go of it.
		if len(p.members) == 0 && o.Ticket == p.starved[cache.Bulk] && p.cache.PartWay(cache.Bulk) == 0 && p.cache.PartWay(cache.Live) > 0 {
			break
		}
	}
	return len(p.members) > 0
}

// clear forgets a batch that has run.
func (p *packer) clear() {
	clear(p.members)
	clear(p.batch.Sequences)
	p.members, p.batch.Sequences, p.tokens, p.reads = p.members[:0], p.batch.Sequences[:0], 0, 0
	p.track, p.batch.Steps = nil, device.Steps{}
}

// add packs what it can of a job.
func (p *packer) add(o offer) {
	if len(p.members) > 0 && !o.joins(p.members[0].ticket) || !p.adapters.admits(o.spec.Adapter.Weights) {
		return
	}
	if p.capacity.BothWays {
		p.addWhole(o)
		return
	}
	for _, member := range o.tasks {
		lease := member.lease
		tokens := lease.Fit(o.limit-p.tokens, p.capacity.Rows(device.ReadRows)-p.reads)
		// A prompt that finds no memory is passed over: a later one may hold the very memory it lacks.
		if tokens > 0 && len(p.members) < p.capacity.Sequences && !member.running && !lease.Follows() && !lease.NeedsTower() {
			p.advance(member, tokens)
		}
	}
}

func (p *packer) advance(member *task, tokens int) {
	t, lease := member.ticket, member.lease
	starting, first := !lease.Started(), len(p.members) == 0
	if starting && tokens < lease.Remaining() && p.yields(t) {
		return
	}
	sequence, ok := lease.Advance(tokens, first)
	starved := &p.starved[t.spec.Priority]
	if !ok {
		if starting && first && !lease.AwaitsFetch() && (*starved == nil || t.number < (*starved).number) {
			*starved = t
		}
		return
	}
	if starting && *starved == t {
		*starved = nil
	}
	p.seat(member, sequence)
}

// seat puts a sequence of the member's prompt in the batch.
func (p *packer) seat(member *task, sequence device.Sequence) {
	member.ticket.begin()
	member.running = true
	sequence.Adapter = member.ticket.spec.Adapter.Weights
	p.adapters.add(sequence.Adapter)
	p.batch.Sequences = append(p.batch.Sequences, sequence)
	p.members = append(p.members, member)
	p.tokens, p.reads = p.tokens+len(sequence.Tokens), p.reads+len(sequence.Reads)
}

// yields reports whether the job must leave memory to a starved one.
func (p *packer) yields(t *Ticket) bool {
	live, bulk := p.starved[cache.Live], p.starved[cache.Bulk]
	if t == live || t == bulk {
		return false
	}
	return live != nil || bulk != nil && (t.spec.Priority == cache.Bulk || p.bulkIsOwed)
}
