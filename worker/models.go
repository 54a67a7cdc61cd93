package worker

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/catalog"
	"github.com/s1q/s1q/messages/queue"
)

// ownModels is what the engine served at one moment.
type ownModels struct {
	list    []catalog.Model
	catalog *catalog.Catalog
}

func newOwnModels(list []catalog.Model) *ownModels { return &ownModels{list, catalog.Of(list...)} }

func (m *ownModels) serves(name string, kind messages.Kind) bool {
	entry, err := m.catalog.Resolve(name)
	return err == nil && entry.Name == name && slices.Contains(entry.Kinds, kind)
}

// registerModels records this worker's models before its first job. Those of workers that cannot
// do so come first, or an upgrade beside a canary would make the canary the oldest.
func (w *Worker) registerModels(ctx context.Context) error {
	if !w.layout.Has(queue.Routing) {
		return nil
	}
	workers := append(slices.DeleteFunc(w.fleet.Workers(), func(peer queue.Heartbeat) bool { return peer.Routes }), w.self)
	err := w.queue.Persist(ctx, func(ctx context.Context) error {
		err := w.fleet.Sync(ctx)
		for i := 0; err == nil && i < len(workers); i++ {
			err = w.fleet.Register(ctx, workers[i])
		}
		return err
	})
	if errors.Is(err, nats.ErrPermissionViolation) {
		w.layout.Lacks[queue.Routing] = err
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.self.Routes = true
	for _, model := range w.fleet.View().Models {
		if model.Name == w.self.Model {
			w.self.ModelSince = model.Since
		}
	}
	return err
}

// awaitOlderModels gives the workers of an older model one more heartbeat to be heard, if none
// has been. Otherwise a canary on a slow network would take itself for the default.
func (w *Worker) awaitOlderModels(ctx context.Context) {
	view := w.fleet.View()
	for _, model := range view.Models {
		if model.Name == w.self.Model || len(view.Serving(model.Name, "")) > 0 {
			return
		} else if !model.Extra {
			select {
			case <-ctx.Done():
			case <-time.After(queue.HeartbeatInterval + queue.RollCallWait):
			}
			return
		}
	}
}

// keepModels follows the adapters that come and go, and brings back a record that was lost.
func (w *Worker) keepModels(ctx context.Context) {
	queue.Every(ctx, queue.HeartbeatInterval, func() {
		if self := w.refreshModels(); w.layout.Has(queue.Routing) && w.Ready() {
			if w.fleet.Lost() {
				w.requestRepair()
			}
			_ = w.fleet.Register(ctx, self) // the next tick tries again, and heartbeats stand in meanwhile
		}
	})
}

// refreshModels tells the fleet at once if the engine's models have changed.
func (w *Worker) refreshModels() queue.Heartbeat {
	w.mu.Lock()
	defer w.mu.Unlock()
	if models := w.engine.Models(); !reflect.DeepEqual(models, w.self.Models) {
		w.self.Models = models
		w.models.Store(newOwnModels(models))
		w.fleet.SetSelf(w.self)
		w.announceLocked()
	}
	return w.self
}
