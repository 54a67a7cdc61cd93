package queue

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/catalog"
)

// Fleet follows the workers and the record of their models. Changed covers both.
type Fleet struct {
	*Roster
	queue   *Queue
	records mirror
	lost    atomic.Bool

	mu      sync.Mutex
	self    *Heartbeat
	view    *View
	changes uint64 // the roster's, when the view was made
}

// WatchFleet follows the fleet until ctx ends. Give the workers time to answer with AwaitRollCall.
// On a broker without a record of models, it knows those of the live workers alone.
func (q *Queue) WatchFleet(ctx context.Context) (*Fleet, error) {
	roster, err := q.Watch(ctx)
	if err != nil {
		return nil, err
	}
	f := &Fleet{Roster: roster, queue: q, records: mirror{queue: q, stream: q.ModelStream(), word: modelWord, changed: roster.notify}}
	go f.records.follow(ctx, func() { f.lost.Store(true) })
	return f, nil
}

// Sync returns once every model that the broker has recorded is known.
func (f *Fleet) Sync(ctx context.Context) error { return f.records.sync(ctx) }

// Lost reports whether the record of models has been found missing since the last call.
func (f *Fleet) Lost() bool { return f.lost.Swap(false) }

// SetSelf is for a worker, which must not wait for its own heartbeats to come back.
func (f *Fleet) SetSelf(self Heartbeat) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.self, f.view = &self, nil
	f.Roster.mu.Lock()
	defer f.Roster.mu.Unlock()
	f.Roster.self = self.ID
}

// View is the fleet at one moment. It is never changed.
type View struct {
	Workers []Heartbeat
	Models  []KnownModel // oldest first
	Pinned  string
	// Routes says that every ready worker forwards jobs. While one does not, none does.
	Routes bool

	catalogs map[messages.Kind]*catalog.Catalog // the empty kind stands for any
	serving  map[offer][]*Heartbeat
	live     map[messages.Kind]int // models with a worker
}

// offer is a model's jobs of one kind.
type offer struct {
	model string
	kind  messages.Kind
}

// View is cheap unless the fleet has changed.
func (f *Fleet) View() *View {
	f.mu.Lock()
	defer f.mu.Unlock()
	if changes := f.Roster.changes.Load(); f.view == nil || changes != f.changes {
		workers := f.Workers()
		if f.self != nil {
			workers = append(slices.DeleteFunc(workers, func(w Heartbeat) bool { return w.ID == f.self.ID }), *f.self)
		}
		pinned, _ := f.records.get(defaultRecord)
		f.view, f.changes = newView(workers, f.known(), string(pinned.data)), changes
	}
	return f.view
}

func newView(workers []Heartbeat, known []KnownModel, pinned string) *View {
	v := &View{
		Workers: workers, Models: known, Pinned: pinned, Routes: allRoute(workers),
		catalogs: map[messages.Kind]*catalog.Catalog{}, serving: map[offer][]*Heartbeat{}, live: map[messages.Kind]int{},
	}
	place := map[string]int{}
	for i, model := range known {
		place[model.Name] = i
	}
	for i := range workers {
		if w := &workers[i]; w.State == Ready {
			for _, model := range w.AllModels() {
				v.add(w, model, place)
			}
		}
	}
	slices.SortStableFunc(v.Models, byAge)
	for _, kind := range append([]messages.Kind{""}, Kinds...) {
		var entries []catalog.Entry
		for _, model := range v.Models {
			if kind == "" || slices.Contains(model.Kinds, kind) {
				entries = append(entries, catalog.Entry{Model: model.Model, Live: len(v.Serving(model.Name, kind)) > 0})
			}
		}
		v.catalogs[kind] = catalog.New(entries, pinned)
	}
	return v
}

func allRoute(workers []Heartbeat) bool {
	return !slices.ContainsFunc(workers, func(w Heartbeat) bool { return w.State == Ready && !w.Routes })
}

// add takes in a worker's model. The aliases of a live model are those that its workers have now.
func (v *View) add(w *Heartbeat, model catalog.Model, place map[string]int) {
	if _, known := place[model.Name]; !known {
		place[model.Name], v.Models = len(v.Models), append(v.Models, KnownModel{model, w.since(model)})
	}
	entry := &v.Models[place[model.Name]]
	if len(v.Serving(model.Name, "")) == 0 {
		entry.Aliases = nil
	}
	entry.Kinds, entry.Aliases = union(entry.Kinds, model.Kinds), union(entry.Aliases, model.Aliases)
	for _, kind := range append([]messages.Kind{""}, model.Kinds...) {
		o := offer{model.Name, kind}
		if v.serving[o] = append(v.serving[o], w); len(v.serving[o]) == 1 {
			v.live[kind]++
		}
	}
}

// Catalog has the models that have been served for a kind of job, or with "" for any.
func (v *View) Catalog(kind messages.Kind) *catalog.Catalog { return v.catalogs[kind] }

// Resolve returns the model that a job means. The error is a *messages.Error.
func (v *View) Resolve(name string, kind messages.Kind) (catalog.Entry, error) {
	entry, err := v.catalogs[kind].Resolve(name)
	meant, unknown := v.catalogs[""].Resolve(name)
	if unknown != nil || slices.Contains(meant.Kinds, kind) {
		return entry, err
	}
	// Each kind may have its own default and its own holder of an alias. But no other model stands
	// in for one that was named or pinned, and an extra adapter stands in for none.
	if v.catalogs[""].MeansDefault(name) {
		name = v.Pinned
	}
	if err != nil || (entry.Extra || slices.Contains(meant.OwnNames(), name)) && !slices.Contains(entry.OwnNames(), name) {
		return meant, messages.Errorf(messages.CodeInvalid, "state: the model %s answers no %s jobs", meant.Name, kind)
	}
	return entry, nil
}

// Serving lists the ready workers that take a model's jobs of a kind, or with "" of any.
func (v *View) Serving(model string, kind messages.Kind) []*Heartbeat {
	return v.serving[offer{model, kind}]
}

// Several reports whether more than one model has a worker for a kind of job.
func (v *View) Several(kind messages.Kind) bool { return v.live[kind] > 1 }
