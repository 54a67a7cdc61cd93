package worker

import (
	"context"
	"fmt"
	"time"
)

const (
	healthTick = 100 * time.Millisecond
	repairRest = 500 * time.Millisecond
)

// reportProgress keeps the broker from redelivering what is held, however long that waits or runs.
// It ends with the context, so a hung device keeps jobs only until the hang timeout.
func (w *Worker) reportProgress(ctx context.Context) {
	every(ctx, w.layout.AckWait/3, func() {
		if !w.queue.Conn.IsConnected() {
			return
		}
		for _, j := range w.puller.heldJobs() {
			w.ack(j, ackProgress)
		}
	})
}

// watchHealth makes the worker give up when it can no longer answer.
func (w *Worker) watchHealth(ctx context.Context) {
	// A process that was itself suspended sees a stall too, for as long as the call needs to finish.
	// So the stall must also be seen in half the ticks that it would span.
	stalledTicks, lastStall := 0, time.Duration(0)
	every(ctx, healthTick, func() {
		stall := w.engine.Stalled()
		if stall <= lastStall {
			stalledTicks = 0
		}
		stalledTicks, lastStall = stalledTicks+1, stall
		switch limit := w.options.HangTimeout; {
		case w.engine.Err() != nil:
			w.giveUp(w.engine.Err())
		case stall > limit && time.Duration(stalledTicks)*healthTick > limit/2:
			w.giveUp(fmt.Errorf("the device is hung: one call has taken more than %s (worker.hang_timeout)", limit))
		case w.queue.Conn.IsClosed():
			w.giveUp(fmt.Errorf("the connection to the broker is closed for good (last error: %v)", w.queue.Conn.LastError())) //nolint:errorlint // it may be nil
		}
	})
}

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
