package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/s1q/s1q/messages"
)

// A job is withdrawn by a mark in the cancel stream, which every worker mirrors. The worker that
// has the job, or gets it later, stores the result. There are two kinds of mark:
//
//	s1q.cancel.EPISODE      the episode's jobs so far
//	s1q.cancel.EPISODE.ID   that job, whenever it comes: its sender never uses the id again
//
// An episode's mark may give, for each job stream, the time of the last job that it covers. Without
// that the mark's own time counts, which on a cluster may come from another node's clock.
const (
	cancelWord   = "cancel"
	mostMarks    = 100_000
	maxMarkBytes = 1 << 10
)

func (n Namespace) cancelStream() jetstream.StreamConfig {
	stream := n.mirroredStream(n.CancelStream(), cancelWord)
	stream.MaxAge, stream.MaxMsgSize, stream.MaxMsgs = Retention, maxMarkBytes, mostMarks
	return stream
}

// CancelEpisode withdraws the jobs of an episode that the broker has stored so far.
func (q *Queue) CancelEpisode(ctx context.Context, episode string) error {
	if !messages.ValidName(episode) {
		return messages.Errorf(messages.CodeInvalid, "episode: %.140q is not 1 to 128 of A-Z a-z 0-9 _ -", episode)
	}
	if err := q.Find(ctx, q.CancelStream()); errors.Is(err, jetstream.ErrStreamNotFound) {
		return fmt.Errorf("this fleet cannot cancel jobs: it has no stream %s; upgrade its workers, and the broker's permissions", q.CancelStream())
	} else if err != nil {
		return err
	}
	lastJobs := map[string]time.Time{}
	for _, priority := range Priorities {
		for _, kind := range Kinds {
			name := q.At(priority).JobStream(kind)
			if stream, err := q.stream(ctx, name); err == nil {
				lastJobs[name] = stream.CachedInfo().State.LastTime
			} else if !errors.Is(err, jetstream.ErrStreamNotFound) {
				return err
			}
		}
	}
	mark, err := json.Marshal(lastJobs)
	if err != nil {
		return err
	}
	return q.UntilRefused(ctx, func(ctx context.Context) error {
		_, err := q.JetStream.Publish(ctx, q.subject(cancelWord, episode), mark)
		return err
	})
}

// CancelJob withdraws a job whose id is never used again. It does not wait for the broker: at
// worst the job is computed for nobody.
func (q *Queue) CancelJob(episode, id string) error {
	return q.Conn.Publish(q.subject(cancelWord, episode, id), nil)
}

// Marks knows which jobs have been withdrawn.
type Marks struct{ mirror }

// NewMarks returns marks that are empty until Sync or Follow. They call changed after new ones have come.
func (q *Queue) NewMarks(changed func()) *Marks {
	return &Marks{mirror{queue: q, stream: q.CancelStream(), word: cancelWord, changed: changed}}
}

// Sync returns once every mark that the broker has is known.
func (m *Marks) Sync(ctx context.Context) error { return m.queue.Persist(ctx, m.sync) }

// Follow learns of new marks until ctx ends. It calls missing whenever their stream is gone.
func (m *Marks) Follow(ctx context.Context, missing func()) { m.follow(ctx, missing) }

// Cover reports whether a job, which a job stream stored at a time, has been withdrawn.
func (m *Marks) Cover(stream string, stored time.Time, episode, id string) bool {
	if _, marked := m.get(episode + "." + id); marked {
		return true
	}
	mark, marked := m.get(episode)
	if !marked {
		return false
	}
	var lastJobs map[string]time.Time
	_ = json.Unmarshal(mark.data, &lastJobs) // an empty mark has none
	if last, given := lastJobs[stream]; given {
		return !stored.After(last)
	}
	return !stored.After(mark.time)
}
