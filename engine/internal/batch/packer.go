package batch

import (
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/cache"
)

// packer fills one language batch at a time from the policy's offers, as far as memory allows.
type packer struct {
	cache    *cache.Cache
	capacity device.Capacity
	rows     int // the most tokens that the device takes
	starved  starved
	tracks   [cache.Priorities]struct{ main, passing track } // for prompts that attend both ways

	// The pass that is being packed.
	passTokens int
	bulkIsOwed bool
	batch      device.Batch
	adapters   *adapterSet
	tasks      []*task // one for each sequence
	tokens     int
	overrun    int // of those, what the first prompt took beyond its limit
	reads      int
}

func newPacker(c *cache.Cache, config Config) packer {
	p := packer{cache: c, capacity: config.Capacity, rows: max(config.Capacity.Rows(device.TokenRows), config.PicturePass)}
	for priority := range cache.Priorities {
		p.tracks[priority].main, p.tracks[priority].passing = newTracks(priority, config.Capacity, config.Layers)
	}
	return p
}

// pack reports whether the batch has anything.
func (p *packer) pack(offers []offer, adapters *adapterSet, passTokens int, bulkIsOwed bool) bool {
	p.adapters, p.passTokens, p.bulkIsOwed = adapters, passTokens, bulkIsOwed
	p.starved.dropEnded()
	for _, o := range offers {
		if p.add(o); p.empty() && p.starved.savesTurn(o.Ticket, p.cache) {
			break
		}
	}
	return !p.empty()
}

func (p *packer) empty() bool { return len(p.tasks) == 0 }

// full is true too of a batch that takes only some of the layers, whose prompt runs alone.
func (p *packer) full() bool {
	return len(p.tasks) == p.capacity.Sequences || p.batch.Steps.To > 0
}

// fit counts the task's next tokens that the batch has room for, if it is to hold limit at most.
func (p *packer) fit(t *task, limit int) int {
	return t.lease.Fit(p.room(limit), p.capacity.Rows(device.ReadRows)-p.reads)
}

func (p *packer) room(limit int) int {
	return min(limit+p.overrun, p.rows) - p.tokens
}

// fitPictures is fit where a picture that cannot be cut may be in the way. If that leaves the prompt
// less than half of its room, the first of a pass runs on to the picture's end, and any other waits. What
// the first takes beyond its limit is not taken from the others, so smaller jobs keep their share.
func (p *packer) fitPictures(t *task, limit int) int {
	tokens, room := p.fit(t, limit), p.room(limit)
	switch overrun := t.lease.Overrun(room); {
	case overrun == 0 || tokens >= room/2:
		return tokens
	case p.empty():
		return p.fit(t, limit+overrun)
	}
	return 0
}

// add packs what it can of a job.
func (p *packer) add(o offer) {
	if !p.empty() && !o.mayFollow(p.tasks[0].ticket) || !p.adapters.admits(o.spec.Adapter.Weights) {
		return
	}
	for _, t := range o.tasks {
		switch {
		case p.full() || t.running || t.lease.NeedsTower():
		case p.capacity.BothWays:
			p.addWhole(t, o.limit)
		case p.capacity.BlockMask:
			p.addMasked(t, o.limit)
		default:
			p.addPart(t, o.limit)
		}
	}
}

func (o offer) mayFollow(leader *Ticket) bool {
	return o.joins(leader) && (!o.ownPass || o.spec.Team == leader.spec.Team)
}

// addPart packs as much of a prompt as fits. One that finds no memory is passed over: a later one
// may hold the very memory that it lacks.
func (p *packer) addPart(t *task, limit int) {
	tokens := p.fitPictures(t, limit)
	if tokens <= 0 {
		return
	}
	seat := cache.Seat{First: p.empty(), Short: max(p.passTokens/2-p.tokens, 0)}
	advance := func() (device.Sequence, bool) { return t.lease.Advance(tokens, seat) }
	if sequence, found := p.takeMemory(t, tokens < t.lease.Remaining(), advance); found {
		if t.lease.Lend(); seat.First {
			p.overrun = max(tokens-limit, 0)
		}
		p.put(t, sequence)
	}
}

// takeMemory advances a task's lease, unless it has to wait. It holds the memory if that outlasts the pass.
func (p *packer) takeMemory(t *task, holds bool, advance func() (device.Sequence, bool)) (device.Sequence, bool) {
	starting := !t.lease.Started()
	if t.lease.Follows() || starting && holds && p.starved.yields(t.ticket, p.bulkIsOwed) {
		return device.Sequence{}, false
	}
	sequence, found := advance()
	switch {
	case starting && found:
		p.starved.relieve(t.ticket)
	case starting && p.empty() && !t.lease.AwaitsFetch():
		p.starved.note(t.ticket)
	}
	return sequence, found
}

// put adds a sequence of the task's prompt to the batch.
func (p *packer) put(t *task, sequence device.Sequence) {
	t.ticket.begin()
	t.running = true
	sequence.Adapter, sequence.Normalizer = t.ticket.spec.Adapter.Weights, t.round.Inputs[t.index].Normalizer
	p.adapters.add(sequence.Adapter)
	p.batch.Sequences, p.tasks = append(p.batch.Sequences, sequence), append(p.tasks, t)
	p.tokens, p.reads = p.tokens+len(sequence.Tokens), p.reads+len(sequence.Reads)
}

// settle hands out the outputs of a batch that has run, and forgets the batch.
func (p *packer) settle(outputs [][]float32) {
	for i, t := range p.tasks {
		t.running = false
		if sequence := &p.batch.Sequences[i]; t.track == nil || t.track.atEnd() {
			t.lease.Commit()
			t.collect(sequence, outputs[:len(sequence.Reads)])
			outputs = outputs[len(sequence.Reads):]
		}
		if t.ticket.closed {
			t.release()
		}
	}
	clear(p.tasks)
	clear(p.batch.Sequences)
	p.tasks, p.batch = p.tasks[:0], device.Batch{Sequences: p.batch.Sequences[:0]}
	p.tokens, p.overrun, p.reads = 0, 0, 0
}
