package worker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
)

const (
	repairRest = 500 * time.Millisecond
	// With queue.BodyGrace, this reclaims a body within the hour.
	reclaimInterval  = 10 * time.Minute
	leftoverInterval = 10 * time.Second
)

func (w *Worker) requestRepair() {
	w.mailboxes.doubt()
	signal(w.repairWanted)
}

// repairAssets brings back a stream or a consumer that was deleted.
func (w *Worker) repairAssets(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.repairWanted:
		}
		if w.queue.Conn.IsConnected() {
			repaired, err := w.queue.Repair(ctx, w.layout)
			if err != nil && ctx.Err() == nil {
				w.log.Warn().Err(err).Msg("could not check the queue's streams and consumers")
			} else if repaired {
				w.log.Warn().Msg("a stream or a consumer was missing; made it again")
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(repairRest):
		}
	}
}

// tidy does a chore that one worker does for the fleet: the owner of a first partition. The first
// release's permissions allow none.
func (w *Worker) tidy(ctx context.Context, interval time.Duration, what string, chore func(context.Context) (int, error)) {
	if errors.Is(w.layout.Lacks[queue.BulkJobs], nats.ErrPermissionViolation) {
		return
	}
	queue.Every(ctx, interval, func() {
		owned := w.Status().Partitions
		if !w.Ready() || !slices.Contains(owned[messages.Text], 0) && !slices.Contains(owned[messages.Image], 0) {
			return
		}
		if count, err := chore(ctx); err != nil && ctx.Err() == nil {
			w.log.Warn().Err(err).Msg("could not clear " + what)
		} else if count > 0 {
			w.log.Info().Int("count", count).Msg("cleared " + what)
		}
	})
}

func (w *Worker) reclaimBodies(ctx context.Context) (total int, err error) {
	for _, priority := range w.queue.Priorities(ctx) {
		count, failure := w.queue.At(priority).ReclaimBodies(ctx, queue.BodyGrace)
		total, err = total+count, errors.Join(err, failure)
	}
	return total, err
}
