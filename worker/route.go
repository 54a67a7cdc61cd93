package worker

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"
	"github.com/nats-io/nats.go"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/catalog"
	"github.com/s1q/s1q/messages/queue"
)

// errForwarded ends the handling of a job that is now in a mailbox.
var errForwarded = errors.New("the job was forwarded")

// route returns the model with which to answer a job here, or forwards the job to a mailbox.
//
// While all workers have the same models and one team uses them, a job is answered where it
// arrives, unless its model has no worker. Otherwise an episode belongs to the owner of its
// partition if that serves the model, and else to one of those that do.
func (w *Worker) route(ctx context.Context, j *heldJob, job *messages.Job) (model string, err error) {
	kind, own := job.Kind(), w.models.Load()
	view, entry, err := w.resolve(ctx, job.Model, kind)
	if err != nil {
		return "", err
	}
	route := queue.Route{Mailbox: queue.Mailbox{Priority: j.key.priority, Kind: kind, Team: j.origin.Team}, Model: job.Model}
	if view.Catalog(kind).MeansDefault(job.Model) {
		if route.Model = ""; view.Default == "" && !entry.Live {
			entry.Model = own.first // the fleet's last worker is draining, and is still its default
		}
	}
	route.Mailbox = w.home(view, entry.Name, route.Mailbox, j.origin.Episode)
	if own.serves(entry.Name, kind) {
		noBetterPlace := j.key.routed && !j.unsorted || !view.Sorted(kind) || route.Worker == queue.NoWorker
		if (noBetterPlace || route.Worker == w.id) && w.puller.keep(j, noBetterPlace) {
			return entry.Name, nil
		}
	}
	return "", w.forward(ctx, j, entry.Name, route)
}

// resolve asks the broker before it refuses a name, since the model may have come a moment ago.
func (w *Worker) resolve(ctx context.Context, name string, kind messages.Kind) (*queue.View, catalog.Entry, error) {
	view := w.fleet.View()
	entry, err := view.Resolve(name, kind)
	if err != nil {
		if err := retry(ctx, bodyTimeout, w.fleet.Sync); err != nil {
			return nil, entry, fmt.Errorf("reading the fleet's models: %w", err)
		}
		view = w.fleet.View()
		entry, err = view.Resolve(name, kind)
	}
	return view, entry, err
}

// home completes a mailbox with the worker that an episode belongs to, among those of its model.
func (w *Worker) home(view *queue.View, model string, box queue.Mailbox, episode string) queue.Mailbox {
	partition, best := queue.Partition(episode, w.settings.PartitionsAt(box.Priority)), uint64(0)
	box.Worker, box.Extra = queue.NoWorker, false
	for _, peer := range view.Serving(model, box.Kind) {
		owner := slices.Contains(peer.PartitionsAt(box.Priority)[box.Kind], partition)
		if score := xxhash.Sum64String(episode + "/" + peer.ID); owner || score >= best {
			box.Worker, box.Extra, best = peer.ID, peer.Model != model, score
		}
		if owner {
			break
		}
	}
	return box
}

// forward returns errForwarded once the mailbox has the job. One that is in a mailbox already has
// its room, and is not refused for want of it.
func (w *Worker) forward(ctx context.Context, j *heldJob, model string, route queue.Route) error {
	size := queue.RoutedSize(j.header, j.data, j.bodyBytes())
	if !j.key.routed {
		done, err := w.claimRoom(ctx, claimOf(route, model), size)
		if err != nil {
			return err
		}
		defer done()
		// A mailbox cannot be searched by id, so a guard would not find the job there.
		if j.hasChosenID() {
			if err := w.queue.RemoveResultBefore(ctx, j.origin); err != nil {
				return fmt.Errorf("removing the earlier result of its id: %w", err)
			}
		}
	}
	origin := j.origin
	origin.Failures = j.deliveries - 1
	err := w.write(ctx, j, "forwarded jobs", func(ctx context.Context) error {
		err := w.queue.Forward(ctx, route, size, j.key.String(), origin, j.header, j.data)
		switch {
		case queue.TooLarge(err):
			return messages.Errorf(messages.CodeTooLarge, "body: the job cannot be forwarded to its model (%v); send shorter headers, or the body through the object store", err)
		case errors.Is(err, nats.ErrBadHeaderMsg):
			return messages.Errorf(messages.CodeInvalid, "headers: a name has a character that NATS forbids there, so the job cannot be forwarded to its model")
		case queue.Refused(err, queue.StreamFull):
			return errFull(model)
		}
		return err
	})
	if j.key.routed && errors.Is(err, messages.CodeOverloaded) {
		return fmt.Errorf("the stream %s is full", w.queue.RoutedStream())
	} else if err != nil {
		return err
	}
	if route.Worker != queue.NoWorker && w.mailboxes.needsNotice(route) {
		_ = w.queue.NotifyRoute(route) // without it, the job is found a second later
	}
	return errForwarded
}
