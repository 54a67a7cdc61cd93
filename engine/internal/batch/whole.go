package batch

import (
	"github.com/s1q/s1q/engine/device"
)

// How passes are filled where attention goes both ways. A prompt cannot be cut then, and shares no
// prefix. The policy's order holds, and the first prompt in it that can run decides the pass:
//
//  1. One that fits in a pass goes through all the layers at once, with later ones that fit beside it.
//  2. A longer one has the pass to itself, for a few layers, and then pauses on a track. It is passed
//     over while no track of its priority is vacant and large enough.
//
// An example, with 32 layers and passes of 2,048 tokens. A prompt of 8,000 tokens takes seven layers
// in each pass. Three of 600 arrive and share the next pass, and then it goes on.

// wholeCost is a prompt's work, in tokens of a short one. Attention adds a twelfth for each 4,096.
func wholeCost(tokens int) int {
	return tokens + tokens*(tokens/4096)/12
}

// addWhole packs those of a job's prompts that fit.
func (p *packer) addWhole(o offer) {
	for _, member := range o.tasks {
		if p.track != nil || len(p.members) == p.capacity.Sequences {
			return
		}
		if member.running || member.lease.NeedsTower() {
			continue
		}
		tokens, first := member.tokens(), len(p.members) == 0
		room := o.limit - p.tokens
		if first {
			room = p.passTokens
		}
		switch {
		case member.track == nil && member.lease.Fit(room, p.capacity.Rows(device.ReadRows)-p.reads) == tokens:
			p.seat(member, member.lease.Whole())
		case first && p.findTrack(member):
			p.seat(member, member.lease.Whole())
			p.track, p.batch.Steps = member.track, member.track.advance(wholeCost(tokens), p.passTokens)
			p.tokens = p.track.share(tokens)
		}
	}
}

// findTrack tries the passing track first, to leave the main one to a prompt that needs it.
func (p *packer) findTrack(member *task) bool {
	tracks := &p.tracks[member.ticket.spec.Priority]
	for _, t := range []*track{&tracks.passing, &tracks.main} {
		if member.track == nil && t.vacant() && member.tokens() <= t.capacity.Rows(device.TokenRows) {
			member.track = t
		}
	}
	return member.track != nil
}
