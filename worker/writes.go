package worker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/s1q/s1q/messages/queue"
)

const (
	// A worker takes no new job once what became of one has gone unstored for this long.
	haltAfter = time.Second
	// It turns unready after this, which most elections of a leader end within.
	unreadyAfter = 5 * time.Second
	// A sender's report of a stall lapses unless it is repeated. While gateways refuse all, nothing else could clear it.
	stallLife     = 15 * time.Second
	probeInterval = time.Second
)

// writes keeps track of what the broker is failing to store.
type writes struct {
	mu      sync.Mutex
	failing map[any]failure // by job, or by a name
	stalls  map[string]stall
	trouble time.Time // when a write last failed, or the broker was reached anew
}

type failure struct {
	since time.Time
	cause string
}

// stall sums up senders' reports of one stream.
type stall struct {
	since, last time.Time
}

func newWrites() *writes {
	return &writes{failing: map[any]failure{}, stalls: map[string]stall{}, trouble: time.Now()}
}

// note records how an attempt ended. A failure keeps its first cause, so that heartbeats stay the same.
func (s *writes) note(key any, began time.Time, what string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.trouble = time.Now()
	}
	if _, known := s.failing[key]; err == nil {
		delete(s.failing, key)
	} else if !known {
		if errors.Is(err, context.DeadlineExceeded) {
			err = errSilent
		}
		s.failing[key] = failure{began, fmt.Sprintf("the broker does not store %s: %v", what, err)}
	}
}

func (s *writes) noteReconnect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trouble = time.Now()
}

func (s *writes) lastTrouble() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.trouble
}

var errSilent = errors.New("it gives no answer, as after a write error; check its disk, and then restart it")

// judge returns the cause of a lasting failure, and whether a job is among those that have one.
func (s *writes) judge() (fault string, unstored bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	oldest := failure{since: time.Now().Add(-unreadyAfter)}
	for key, f := range s.failing {
		if _, isJob := key.(*heldJob); isJob && time.Since(f.since) > haltAfter {
			unstored = true
		}
		if f.since.Before(oldest.since) {
			oldest = f
		}
	}
	return oldest.cause, unstored
}

// write repeats a write for a job for as long as it takes. A sick broker is no fault of the job's,
// and handing it back would only have it computed again.
func (w *Worker) write(ctx context.Context, j *heldJob, what string, attempt func(context.Context) error) error {
	defer w.writes.note(j, time.Time{}, what, nil)
	return persist(ctx, func(ctx context.Context) error {
		began := time.Now()
		ctx, cancel := context.WithTimeout(ctx, publishTimeout)
		defer cancel()
		err := attempt(ctx)
		if w.writes.note(j, began, what, err); errors.Is(err, jetstream.ErrNoStreamResponse) {
			w.requestRepair()
		}
		return err
	})
}

func (s *writes) hearStall(heard queue.Stall) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, known := s.stalls[heard.Stream]
	if c.last = time.Now(); !known {
		c.since = c.last.Add(-heard.Waited)
	}
	s.stalls[heard.Stream] = c
}

// probeBroker finds a sick broker while the worker has nothing of its own to store.
func (w *Worker) probeBroker(ctx context.Context) {
	connected := time.Now()
	reconnects := w.queue.Conn.Stats().Reconnects
	queue.Every(ctx, probeInterval, func() {
		began := time.Now()
		if now := w.queue.Conn.Stats().Reconnects; now != reconnects {
			reconnects, connected = now, began
			w.writes.noteReconnect()
		}
		var err error
		if w.queue.Conn.IsConnected() {
			err = w.queue.Probe(ctx)
		}
		if w.writes.note("probe", began, "messages", err); errors.Is(err, jetstream.ErrNoStreamResponse) {
			w.requestRepair()
		}
		w.checkStalls(ctx, connected)
	})
}

// checkStalls upholds the reports of a stream that has stored nothing since. A broker that was
// reached anew may have restarted, and so has a clean record.
func (w *Worker) checkStalls(ctx context.Context, connected time.Time) {
	w.writes.mu.Lock()
	stalls := maps.Clone(w.writes.stalls)
	w.writes.mu.Unlock()
	for stream, c := range stalls {
		silence, err := w.queue.Silence(ctx, stream)
		if err == nil && silence > time.Since(c.since)+probeInterval/10 && time.Since(c.last) < stallLife && c.since.After(connected) {
			w.writes.note(stream, c.since, "jobs in "+stream, errSilent)
			continue
		}
		w.writes.note(stream, c.since, "", nil)
		w.writes.mu.Lock()
		delete(w.writes.stalls, stream)
		w.writes.mu.Unlock()
	}
}
