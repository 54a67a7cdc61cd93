package queue

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/catalog"
)

// State is where a worker is in its life.
type State string

// The states, in the order in which a worker passes through them.
const (
	Starting State = "starting"
	Ready    State = "ready"
	Draining State = "draining"
	Stopped  State = "stopped"
)

// Heartbeat is what a worker says about itself, every HeartbeatInterval and at every change.
type Heartbeat struct {
	ID      string   `json:"id"` // new at every start
	Name    string   `json:"name"`
	State   State    `json:"state"`
	Model   string   `json:"model"` // the weights, as results name them, without the adapter's suffix
	Aliases []string `json:"aliases,omitempty"`
	// Partitions has a key for each kind that the worker serves, with the partitions that it owns.
	Partitions map[messages.Kind][]int `json:"partitions"`
	// BulkPartitions is the same for the bulk queue, which a worker of the first release leaves alone.
	BulkPartitions map[messages.Kind][]int `json:"bulk_partitions,omitempty"`
	// Models starts with Model. A worker of the first release lists none.
	Models []catalog.Model `json:"models,omitempty"`
	// ModelSince is when the fleet first had Model. It outlasts the loss of the broker's record.
	ModelSince time.Time `json:"model_since,omitzero"`
	// Routes says that the worker forwards other models' jobs, and takes those forwarded to it.
	Routes bool `json:"routes,omitempty"`
	// Fault says why a ready worker cannot answer for now. It keeps its partitions and its models.
	Fault string `json:"fault,omitempty"`
	// Traits are the settings that decide an answer, besides the weights.
	Traits map[string]string `json:"traits,omitempty"`
}

// AllModels is Models, for a worker of any release.
func (h Heartbeat) AllModels() []catalog.Model {
	if h.Models != nil || h.Model == "" {
		return h.Models
	}
	return []catalog.Model{{Name: h.Model, Aliases: h.Aliases, Kinds: slices.Sorted(maps.Keys(h.Partitions))}}
}

// PartitionsAt returns Partitions or BulkPartitions.
func (h Heartbeat) PartitionsAt(priority messages.Priority) map[messages.Kind][]int {
	if priority == messages.Bulk {
		return h.BulkPartitions
	}
	return h.Partitions
}

// Serves reports whether the worker takes new live jobs of a kind.
func (h Heartbeat) Serves(kind messages.Kind) bool { return h.ServesAt(messages.Live, kind) }

// ServesAt is Serves for either priority.
func (h Heartbeat) ServesAt(priority messages.Priority, kind messages.Kind) bool {
	_, serves := h.PartitionsAt(priority)[kind]
	return serves && h.State == Ready
}

const (
	// HeartbeatInterval is the longest that a live worker stays silent.
	HeartbeatInterval = time.Second
	// RollCallWait is how long a new Roster should be given to hear from every worker.
	RollCallWait = 200 * time.Millisecond

	rosterTick   = HeartbeatInterval / 10
	forgottenAge = int(3 * HeartbeatInterval / rosterTick)
)

// Announce publishes a worker's heartbeat.
func (q *Queue) Announce(heartbeat Heartbeat) error {
	data, err := json.Marshal(heartbeat)
	if err != nil {
		return err
	}
	return q.Conn.Publish(q.heartbeatSubject(), data)
}

// OnRollCall calls answer whenever a new Roster wants to hear from the workers at once.
func (q *Queue) OnRollCall(answer func()) (*nats.Subscription, error) {
	return q.Conn.Subscribe(q.rollCallSubject(), func(message *nats.Msg) {
		if len(message.Data) == 0 {
			answer()
		}
	})
}

// Roster follows the workers' heartbeats. It is a hint: a worker that died stays on it for three seconds.
type Roster struct {
	mu      sync.Mutex
	workers map[string]*rosterEntry
	self    string // the ID of the worker that keeps this roster, if one does
	changed chan struct{}
	changes atomic.Uint64
}

type rosterEntry struct {
	Heartbeat
	raw string
	// age counts ticks, not time, so that a stall of this process does not make every worker look dead.
	age int
}

// Watch returns a roster that follows the heartbeats until ctx ends.
func (q *Queue) Watch(ctx context.Context) (*Roster, error) {
	r := &Roster{workers: map[string]*rosterEntry{}, changed: make(chan struct{}, 1)}
	subscription, err := q.Conn.Subscribe(q.heartbeatSubject(), r.hear)
	if err != nil {
		return nil, fmt.Errorf("listening for heartbeats: %w", err)
	}
	go func() {
		defer func() { _ = subscription.Unsubscribe() }() // fails only on a closed connection
		Every(ctx, rosterTick, func() { r.forgetSilent(q.Conn.IsConnected()) })
	}()
	return r, q.Conn.Publish(q.rollCallSubject(), nil)
}

// Workers calls the roll once and returns those that answer within RollCallWait of a round trip.
func (q *Queue) Workers(ctx context.Context) ([]Heartbeat, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	roster, err := q.Watch(ctx)
	if err != nil {
		return nil, err
	}
	if err := q.AwaitRollCall(ctx); err != nil {
		return nil, err
	}
	return roster.Workers(), nil
}

// AwaitRollCall waits for as long as workers need to answer a roll call that was just made.
func (q *Queue) AwaitRollCall(ctx context.Context) error {
	roundTrip, err := q.Conn.RTT()
	if err != nil {
		return fmt.Errorf("reaching the broker: %w", err)
	}
	select {
	case <-time.After(roundTrip + RollCallWait):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Workers returns the workers that are alive, in any state, ordered by name and ID.
func (r *Roster) Workers() []Heartbeat {
	r.mu.Lock()
	defer r.mu.Unlock()
	workers := make([]Heartbeat, 0, len(r.workers))
	for _, entry := range r.workers {
		workers = append(workers, entry.Heartbeat)
	}
	slices.SortFunc(workers, func(a, b Heartbeat) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return workers
}

// Changed has a value for its one reader whenever Workers has changed.
func (r *Roster) Changed() <-chan struct{} { return r.changed }

func (r *Roster) hear(message *nats.Msg) {
	entry := &rosterEntry{raw: string(message.Data)}
	if json.Unmarshal(message.Data, &entry.Heartbeat) != nil || entry.ID == "" {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if known := r.workers[entry.ID]; known == nil || known.raw != entry.raw {
		r.notify()
	}
	r.workers[entry.ID] = entry
	if entry.State == Stopped {
		delete(r.workers, entry.ID)
	}
}

// forgetSilent counts no silence while this process is deaf, so that an outage does not make every
// worker look dead. A frozen broker shows only in that a worker does not hear itself.
func (r *Roster) forgetSilent(connected bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	own := r.workers[r.self]
	deaf := !connected || own != nil && own.age >= forgottenAge/2
	for id, entry := range r.workers {
		if deaf {
			if entry != own {
				entry.age = 0
			}
		} else if entry.age++; entry.age >= forgottenAge {
			delete(r.workers, id)
			r.notify()
		}
	}
}

func (r *Roster) notify() {
	r.changes.Add(1)
	signal(r.changed)
}
