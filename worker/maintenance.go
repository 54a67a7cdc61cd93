package worker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/s1q/s1q/messages/queue"
)

const (
	repairRest    = 500 * time.Millisecond
	choreInterval = 2 * time.Second
	// With queue.BodyGrace, this reclaims a body within the hour.
	reclaimInterval = 10 * time.Minute
	// Leftovers are looked for a few times after the broker may have failed to write.
	leftoverInterval, leftoverWindow = 10 * time.Second, time.Minute
)

func (w *Worker) requestRepair() {
	w.mailboxes.doubt()
	signal(w.repairWanted)
}

// repairLayout brings back a stream or a consumer that was deleted.
func (w *Worker) repairLayout(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.repairWanted:
		}
		if w.queue.Conn.IsConnected() {
			repaired, err := w.queue.Repair(ctx, w.settings)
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

// leads reports whether this worker is the one that does the fleet's chores: the ready one with the
// lowest ID. Two that both think so do no harm.
func (w *Worker) leads(view *queue.View) bool {
	return w.Ready() && !slices.ContainsFunc(view.Workers, func(peer queue.Heartbeat) bool {
		return peer.ID < w.id && peer.State == queue.Ready && peer.Fault == "" && peer.Format == queue.Format
	})
}

// chore is something that the leader clears away at an interval.
type chore struct {
	what     string
	interval time.Duration
	clear    func(context.Context) (count int, err error)
}

func (w *Worker) chores() []chore {
	var reclaimers []*queue.Reclaimer
	for _, priority := range queue.Priorities {
		reclaimers = append(reclaimers, w.queue.At(priority).Receiver().NewReclaimer())
	}
	return []chore{
		{"cancels that cover no job", choreInterval, w.marks.Trim},
		{"the records of replaced adapters", choreInterval, w.fleet.ForgetReplaced},
		{"jobs with a wildcard for a name", choreInterval, w.refuseStrays},
		{"finished jobs that the broker had kept", leftoverInterval, func(ctx context.Context) (int, error) {
			if time.Since(w.writes.lastTrouble()) > leftoverWindow {
				return 0, nil
			}
			return w.queue.RedeliverLeftovers(ctx)
		}},
		{"bodies that no job names", reclaimInterval, func(ctx context.Context) (total int, err error) {
			for _, reclaimer := range reclaimers {
				count, failure := reclaimer.Reclaim(ctx, queue.BodyGrace)
				total, err = total+count, errors.Join(err, failure)
			}
			return total, err
		}},
	}
}

func (w *Worker) doChore(ctx context.Context, c chore) {
	queue.Every(ctx, c.interval, func() {
		if !w.leads(w.fleet.View()) {
			return
		}
		if count, err := c.clear(ctx); err != nil && ctx.Err() == nil {
			w.log.Warn().Err(err).Msg("could not clear " + c.what)
		} else if count > 0 {
			w.log.Info().Int("count", count).Msg("cleared " + c.what)
		}
	})
}

// catchUp is for the first worker of a fleet, before whom nobody may have listened.
func (w *Worker) catchUp(ctx context.Context) {
	if slices.ContainsFunc(w.fleet.Workers(), func(peer queue.Heartbeat) bool { return peer.ID != w.id && peer.State == queue.Ready }) {
		return
	}
	if err := w.arrivals.CatchUp(ctx); err != nil && ctx.Err() == nil {
		w.log.Warn().Err(err).Msg("could not clear the results of ids that have been used again")
	}
}
