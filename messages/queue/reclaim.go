package queue

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/s1q/s1q/messages"
)

// BodyGrace is how long a body may lie in the store before a job names it.
const BodyGrace = 40 * time.Minute

// ReclaimBodies removes the bodies above an age that no job or dead letter names, and the chunks
// of uploads that never ended. It returns how many. Usually it has nothing old to look at.
func (q *Queue) ReclaimBodies(ctx context.Context, age time.Duration) (int, error) {
	bodies, strays, err := q.oldBodies(ctx, age)
	if err == nil {
		err = q.spareNamed(ctx, bodies)
	}
	if err != nil {
		return 0, err
	}
	for _, body := range bodies {
		err = errors.Join(err, body.Remove(ctx))
	}
	for _, chunks := range strays {
		err = errors.Join(err, q.purge(ctx, q.BodyStream(), jetstream.StreamPurgeRequest{Subject: chunks.Subject, Sequence: chunks.Sequence + 1}))
	}
	return len(bodies) + len(strays), err
}

// oldBodies returns the old objects by name, and the last message of each old set of chunks without one.
func (q *Queue) oldBodies(ctx context.Context, age time.Duration) (bodies map[string]*Body, strays []*nats.RawStreamMsg, err error) {
	store, err := q.ask(ctx, "STREAM.INFO."+q.BodyStream(), map[string]string{"subjects_filter": ">"})
	if before := store.Time.Add(-age); err != nil || store.State.Msgs == 0 || store.State.FirstTime.After(before) {
		return nil, nil, err
	}
	bodies, subjects := map[string]*Body{}, store.State.Subjects
	// The broker lists only so many subjects, and chunks whose description is past those are no strays.
	whole := uint64(len(subjects)) >= store.State.NumSubjects
	isOld := func(message *nats.RawStreamMsg) bool { return message != nil && store.Time.Sub(message.Time) > age }
	for subject := range maps.Clone(subjects) {
		if !strings.HasPrefix(subject, "$O."+q.BodyStore()+".M.") {
			continue
		}
		body := &Body{queue: q}
		if body.description, err = q.LastMessage(ctx, q.BodyStream(), subject); err != nil {
			return nil, nil, err
		}
		if body.description == nil || json.Unmarshal(body.description.Data, &body.info) != nil || !messages.ValidName(body.info.NUID) {
			continue
		}
		delete(subjects, subject)
		delete(subjects, body.chunkSubject())
		if isOld(body.description) {
			bodies[body.info.Name] = body
		}
	}
	if !whole {
		return bodies, nil, nil
	}
	for subject := range subjects {
		if last, err := q.LastMessage(ctx, q.BodyStream(), subject); err != nil {
			return nil, nil, err
		} else if isOld(last) {
			strays = append(strays, last)
		}
	}
	return bodies, strays, nil
}

// spareNamed drops the bodies that are still needed. It reads the streams in the order in which a
// job can move through them, and then what has come since, so it misses none that is on the move.
func (q *Queue) spareNamed(ctx context.Context, bodies map[string]*Body) error {
	jobs := []string{q.JobStream(messages.Text), q.JobStream(messages.Image), q.RoutedStream()}
	next := map[string]uint64{}
	for _, stream := range slices.Concat(jobs, []string{q.deadStream()}, jobs) {
		for len(bodies) > 0 {
			message, err := q.nextMessage(ctx, stream, ">", max(next[stream], 1))
			if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
				return err
			} else if message == nil {
				break
			}
			letter := DeadLetter{Header: message.Header}
			if stream == q.deadStream() {
				_ = msgpack.Unmarshal(message.Data, &letter) // one that cannot be read cannot be retried
			}
			delete(bodies, Header(letter.Header, messages.HeaderObject))
			next[stream] = message.Sequence + 1
		}
	}
	return nil
}
