package queue

import (
	"context"
	"encoding/json"
	"time"

	"github.com/nats-io/nats.go"
)

// After a write error a stream says nothing, to a publish or otherwise, until its broker restarts.
// So it takes a write to find one: a worker's probe, or a sender's job, which the sender reports.

const probeTimeout = 2 * time.Second

// Probe writes to the broker's disk.
func (q *Queue) Probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err := q.JetStream.Publish(ctx, q.TriesSubject("probe"), nil)
	return err
}

// Complaint says that a stream has left a publish unanswered for a time.
type Complaint struct {
	Stream string        `json:"stream"`
	Waited time.Duration `json:"waited"`
}

// Complain tells the workers. It goes as a roll call, which every release lets a sender make.
func (q *Queue) Complain(complaint Complaint) error {
	data, err := json.Marshal(complaint)
	if err != nil {
		return err
	}
	return q.Conn.Publish(q.rollCallSubject(), data)
}

// OnComplaint calls heard for each Complain about one of the queue's streams.
func (q *Queue) OnComplaint(heard func(Complaint)) (*nats.Subscription, error) {
	ours := map[string]bool{}
	for _, b := range q.blueprints(Settings{}) {
		for _, stream := range b.streams {
			ours[stream.Name] = true
		}
	}
	return q.Conn.Subscribe(q.rollCallSubject(), func(message *nats.Msg) {
		var complaint Complaint
		if json.Unmarshal(message.Data, &complaint) == nil && ours[complaint.Stream] {
			heard(complaint)
		}
	})
}

// Silence is how long ago a stream last stored a message, by the broker's clock.
func (q *Queue) Silence(ctx context.Context, stream string) (time.Duration, error) {
	reply, err := q.ask(ctx, "STREAM.INFO."+stream, nil)
	return reply.Time.Sub(reply.State.LastTime), err
}

// Faults says, a sentence each, why workers cannot answer.
func Faults(workers []Heartbeat) []string {
	return group(workers, func(w Heartbeat) string { return w.Fault }, "%s (%s)")
}
