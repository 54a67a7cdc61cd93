package worker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
)

const (
	repairRest = 500 * time.Millisecond
	// With queue.BodyGrace, this reclaims a body within the hour.
	reclaimInterval = 10 * time.Minute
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

// reclaimBodies clears the body stores of what dead senders left. It falls to the owner of a first partition.
func (w *Worker) reclaimBodies(ctx context.Context) {
	every(ctx, reclaimInterval, func() {
		owned := w.Status().Partitions
		if !slices.Contains(owned[messages.Text], 0) && !slices.Contains(owned[messages.Image], 0) {
			return
		}
		for _, priority := range queue.Priorities {
			count, err := w.queue.At(priority).ReclaimBodies(ctx, queue.BodyGrace)
			if err != nil && ctx.Err() == nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
				w.log.Warn().Err(err).Msg("could not reclaim the bodies that no job names")
			} else if count > 0 {
				w.log.Info().Int("bodies", count).Msg("reclaimed bodies that no job names")
			}
		}
	})
}
