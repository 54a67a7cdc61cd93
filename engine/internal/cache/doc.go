// Package cache decides what the device's pages, states and feature rows hold, and so which
// tokens of a prompt need no computing. It has no device code, and takes no locks.
//
// A prompt's claim on the cache is a lease (lease.go). It can resume only from a snapshot: a state,
// with the pages of every block before it (snapshot.go). The one that a waiting lease would resume
// from is its base, and the lease wants it. Each pass advances some leases, and what they save
// becomes new snapshots (advance.go). Later leases in the same pass can already resume from those.
//
// A snapshot that no lease wants lives on if it is kept, which is within the device's budget, or
// stored, which is in host memory:
//
//	saved by a pass ──► on the device ── store ──► in host memory ──► evicted
//	                     ▲        │                      │
//	                     │        └──► evicted           │
//	                     └───────────── fetch ───────────┘
//
// Three files hold the choices: which snapshots are taken (keeping.go), which go first (victims.go),
// and which are stored and fetched (tier.go). stateless.go has what differs for a model with no
// state, few_states.go for one whose states are large, and pictures.go for one whose images cannot be
// cut. The rest holds to these invariants:
//
//   - A page or state is written once, by the lease or the copy that took it from the pool. It is
//     then shared by count, so dropping a snapshot never harms a prompt or a copy that has started.
//   - A copy takes all its memory when it starts, so it waits for nothing.
//   - A prompt takes all its pages when it starts, and those that are part-way leave a state
//     spare. So each of them can finish, and once they have, any other prompt can start.
//   - Prompts of different priorities share nothing, so neither waits for the other's work. Nor do
//     those of different teams, so neither can learn what the other has sent.
package cache
