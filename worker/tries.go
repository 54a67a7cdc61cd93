package worker

import (
	"context"
	"fmt"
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
func (w *Worker) beginTry(ctx context.Context, j *job) (end func(), err error) {
	if err := w.suspects.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	end = func() { w.suspects.Release(1) }
	subject, tries := w.queue.TriesSubject(j.key.String()), uncountedTries
	err = retry(ctx, storeTimeout, func(ctx context.Context) error {
		counted, err := w.queue.LastMessage(ctx, w.queue.TriesStream(), subject)
		if err != nil {
			w.requestRepair()
		} else if counted != nil {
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
		err = retry(ctx, storeTimeout, func(ctx context.Context) error {
			_, err := w.queue.JetStream.Publish(ctx, subject, []byte(strconv.Itoa(tries+1)))
			return err
		})
	}
	if err != nil {
		end()
		return nil, err
	}
	return end, nil
}

func (w *Worker) bury(ctx context.Context, j *job, reason *messages.Error) error {
	letter := queue.DeadLetter{
		Kind: j.key.kind, Priority: j.key.priority, Episode: j.origin.Episode, ID: j.origin.ID, Header: j.header, Data: j.data,
		Reason: reason.Detail, Deliveries: j.deliveries, Worker: w.options.Name,
	}
	err := retry(ctx, storeTimeout, func(ctx context.Context) error {
		err := w.queue.Bury(ctx, j.key.String(), letter)
		if err != nil {
			w.requestRepair()
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("storing the dead letter: %w", err)
	}
	j.describe(w.log.Error()).Msg("moved a job to the dead letters")
	return nil
}
