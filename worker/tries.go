package worker

import (
	"context"
	"strconv"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
)

// A job that kills workers comes back with every job that was held beside it, so their delivery
// counts rise together and cannot tell them apart. After the first two deliveries, such jobs
// therefore run one at a time, and each run is counted in a stream before it starts.
const (
	uncountedTries = 2
	maxTries       = 5
)

// beginTry waits for the job's turn and counts the try. If none is left, it marks the job dead.
// Its end takes the count back unless the device has failed or hangs: only the job's own fault spends a try.
func (w *Worker) beginTry(ctx context.Context, j *heldJob) (end func(), err error) {
	if err := w.suspects.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	subject, tries := w.queue.TriesSubject(j.key.String()), uncountedTries
	err = w.insist(ctx, j, "tries", func(ctx context.Context) error {
		counted, err := w.queue.LastMessage(ctx, w.queue.TriesStream(), subject)
		if counted != nil {
			tries, _ = strconv.Atoi(string(counted.Data)) // an unreadable count starts again
		}
		return err
	})
	if err == nil && tries >= maxTries {
		j.dead = true
		if j.objectName == "" {
			j.digest = messages.Digest(j.data)
		}
		err = messages.Errorf(messages.CodeFailed, "no worker could finish the job in %d tries, so it is now a dead letter", tries)
	}
	if err == nil {
		err = w.insist(ctx, j, "tries", func(ctx context.Context) error {
			_, err := w.queue.JetStream.Publish(ctx, subject, []byte(strconv.Itoa(tries+1)))
			return err
		})
	}
	if err != nil {
		w.suspects.Release(1)
		return nil, err
	}
	return func() {
		if w.engine.Err() == nil && !w.stalled.Load() {
			_ = w.queue.Conn.Publish(subject, []byte(strconv.Itoa(tries))) // at worst the try stays spent
		}
		w.suspects.Release(1)
	}, nil
}

func (w *Worker) bury(ctx context.Context, j *heldJob, reason *messages.Error) error {
	letter := queue.DeadLetter{
		Kind: j.key.kind, Priority: j.key.priority, Episode: j.origin.Episode, ID: j.origin.ID, Header: j.header, Data: j.data,
		Reason: reason.Detail, Deliveries: j.deliveries, Worker: w.options.Name,
	}
	if err := w.insist(ctx, j, "dead letters", func(ctx context.Context) error { return w.queue.Bury(ctx, j.key.String(), letter) }); err != nil {
		return err
	}
	j.describe(w.log.Error()).Msg("moved a job to the dead letters")
	return nil
}
