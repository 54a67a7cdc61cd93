package batch

import "github.com/s1q/s1q/engine/device"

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

// addWhole packs all of a prompt, or nothing. The first may pass its offer's limit, or it would never run.
func (p *packer) addWhole(t *task, limit int) {
	if p.empty() {
		limit = p.passTokens
	}
	switch tokens := t.tokens(); {
	case t.track == nil && p.fit(t, limit) == tokens:
		p.put(t, t.lease.Whole())
	case p.empty() && p.findTrack(t):
		p.put(t, t.lease.Whole())
		p.batch.Steps = t.track.advance(wholeCost(tokens), p.passTokens)
		p.tokens = t.track.share(tokens)
	}
}

// findTrack tries the passing track first, to leave the main one to a prompt that needs it.
func (p *packer) findTrack(t *task) bool {
	tracks := &p.tracks[t.ticket.spec.Priority]
	for _, candidate := range []*track{&tracks.passing, &tracks.main} {
		if t.track == nil && candidate.vacant() && t.tokens() <= candidate.capacity.Rows(device.TokenRows) {
			t.track = candidate
		}
	}
	return t.track != nil
}
