package worker

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"
	"github.com/nats-io/nats.go"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
)

// errForwarded ends the handling of a job that is now in a mailbox.
var errForwarded = errors.New("the job was forwarded")

var errModelFull = messages.Errorf(messages.CodeOverloaded, "the queue is full for this model; send the job again later")

// route returns the model with which to answer a job here, or forwards the job to a mailbox.
//
// With one model in the fleet, every job is answered where it arrives. With several, an episode
// belongs to the owner of its partition if that serves the model, and else to one of those that do.
func (w *Worker) route(ctx context.Context, j *heldJob, decoded *messages.Job) (model string, err error) {
	view, own, kind := w.fleet.View(), w.models.Load(), decoded.Kind()
	if !view.Routes && !j.key.routed || !w.layout.Has(queue.Routing) {
		w.puller.keep(j, true)
		entry, err := own.catalog.Resolve(decoded.Model)
		return entry.Name, err
	}
	entry, err := view.Resolve(decoded.Model, kind)
	if err != nil {
		// The model may have come a moment ago.
		if err := retry(ctx, bodyTimeout, w.fleet.Sync); err != nil {
			return "", fmt.Errorf("reading the fleet's models: %w", err)
		}
		view = w.fleet.View()
		if entry, err = view.Resolve(decoded.Model, kind); err != nil {
			return "", err
		}
	}
	box := queue.Mailbox{Priority: j.key.priority, Kind: kind, Model: decoded.Model}
	if view.Catalog(kind).MeansDefault(decoded.Model) {
		box.Model = ""
	}
	if mine, err := own.catalog.Resolve(decoded.Model); err == nil && !entry.Live && box.Model == "" && view.Pinned == "" {
		entry = mine // the fleet's last worker is draining, and is still its default
	}
	box.Worker = w.home(view.Serving(entry.Name, kind), box, j.origin.Episode)
	if own.serves(entry.Name, kind) {
		noBetterPlace := j.key.routed || !view.Several(kind) || box.Worker == queue.NoWorker
		if (noBetterPlace || box.Worker == w.id) && w.puller.keep(j, noBetterPlace) {
			return entry.Name, nil
		}
	}
	return "", w.forward(ctx, j, box)
}

// home is the ID of the worker that an episode belongs to, among those that serve its model.
func (w *Worker) home(serving []*queue.Heartbeat, box queue.Mailbox, episode string) string {
	partition := queue.Partition(episode, w.layout.PartitionsAt(box.Priority))
	home, best := queue.NoWorker, uint64(0)
	for _, peer := range serving {
		if slices.Contains(peer.PartitionsAt(box.Priority)[box.Kind], partition) {
			return peer.ID
		}
		if score := xxhash.Sum64String(episode + "/" + peer.ID); score >= best {
			home, best = peer.ID, score
		}
	}
	return home
}

func (w *Worker) forward(ctx context.Context, j *heldJob, box queue.Mailbox) error {
	if !j.key.routed && w.mailboxes.full(box, w.layout.Settings) {
		return errModelFull
	}
	err := w.insist(ctx, j, "forwarded jobs", func(ctx context.Context) error {
		err := w.queue.Forward(ctx, box, j.key.String(), j.origin, j.header, j.data)
		switch {
		case queue.TooLarge(err):
			return messages.Errorf(messages.CodeTooLarge, "body: the job cannot be forwarded to its model (%v); send shorter headers, or the body through the object store", err)
		case errors.Is(err, nats.ErrBadHeaderMsg):
			return messages.Errorf(messages.CodeInvalid, "headers: a name has a character that NATS forbids there, so the job cannot be forwarded to its model")
		case queue.Refused(err, queue.StreamFull):
			return errModelFull
		}
		return err
	})
	if err != nil {
		return err
	}
	if w.mailboxes.needsKnock(box) {
		_ = w.queue.Knock(box) // without it, the job is found a second later
	}
	return errForwarded
}
