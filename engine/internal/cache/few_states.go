package cache

// A window of keys and values makes a state so large that a device has only a few, and a batch of short
// prompts could use many more. So with Spare.FewStates, a prompt that is not the first of its batch:
//
//  1. Takes a state for its end, or for others that wait, only if that loses no snapshot of its own priority.
//  2. Never waits for the state of a snapshot that only later jobs could use. It leaves that out.
//  3. Leaves out those that waiting prompts could use too, if the tokens that they must then compute
//     again are no more than the batch is short of.
//
// An example, with two free states and batches of 2,048 tokens. Twenty jobs wait, each with a state of 70
// tokens and two questions of 30. In two of the jobs, the second question branches from the first. In the
// next few, each question computes the state itself (3), until the batch is half full. Jobs of one question
// need no state at all, and fill it.

// stateRank applies rule 1.
func (l *Lease) stateRank(seat Seat) rank {
	if l.cache.spare.FewStates && !seat.First {
		return sparing
	}
	return following
}
