package queue

import (
	"cmp"
	"slices"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/catalog"
)

// View is the fleet at one moment. It is never changed.
type View struct {
	Workers []Heartbeat
	Models  []KnownModel // oldest first
	// Default names the default model. If it is empty, that is the oldest one with a worker.
	Default string
	// Chosen says that an operator set Default. Otherwise it is the name of the fleet's first model.
	Chosen bool
	// Teams says that more than one team uses the fleet.
	Teams bool

	shares   map[string]float64                 // by teamToken
	catalogs map[messages.Kind]*catalog.Catalog // the empty kind stands for any
	serving  map[offer][]*Heartbeat
	mixed    map[messages.Kind]bool
}

// offer is a model's jobs of one kind.
type offer struct {
	model string
	kind  messages.Kind
}

func newView(workers []Heartbeat, known []KnownModel, standard string, chosen bool) *View {
	v := &View{
		Workers: workers, Default: standard, Chosen: chosen,
		catalogs: map[messages.Kind]*catalog.Catalog{}, serving: map[offer][]*Heartbeat{}, mixed: map[messages.Kind]bool{},
	}
	v.gather(known)
	// Its record may have been lost, and no other model is to answer for it.
	if standard != "" && !slices.ContainsFunc(v.Models, func(model KnownModel) bool { return model.IsNamed(standard) }) {
		v.Models = append(v.Models, KnownModel{Model: catalog.Model{Name: standard, Kinds: Kinds}})
	}
	for _, kind := range append([]messages.Kind{""}, Kinds...) {
		v.index(kind)
	}
	return v
}

// gather joins the records and the ready workers' models. One that has been renamed takes the place
// of its former self, as format 1 knew it.
func (v *View) gather(known []KnownModel) {
	renamed, place := map[string]catalog.Model{}, map[string]int{}
	rename := func(model catalog.Model) {
		if _, taken := renamed[model.FormerName]; model.FormerName != "" && !taken {
			renamed[model.FormerName] = model
		}
	}
	find := func(model KnownModel) *KnownModel {
		if now, was := renamed[model.Name]; was && model.Format == 0 {
			model.Name, model.FormerName = now.Name, now.FormerName
		}
		if _, seen := place[model.Name]; !seen {
			place[model.Name], v.Models = len(v.Models), append(v.Models, model)
		}
		entry := &v.Models[place[model.Name]]
		entry.Kinds = union(entry.Kinds, model.Kinds)
		return entry
	}
	for _, model := range known {
		rename(model.Model)
	}
	for _, w := range v.Workers {
		for _, model := range w.Models {
			rename(model)
		}
	}
	for _, model := range known {
		find(model)
	}
	for i, w := range v.Workers {
		if w.State != Ready {
			continue
		}
		for _, model := range w.Models {
			entry := find(KnownModel{Model: model, Format: w.Format})
			// The aliases of a live model are those that its workers have now.
			if len(v.Serving(entry.Name, "")) == 0 {
				entry.Aliases = nil
			}
			entry.Aliases = union(entry.Aliases, model.Aliases)
			for _, kind := range append([]messages.Kind{""}, model.Kinds...) {
				v.serving[offer{entry.Name, kind}] = append(v.serving[offer{entry.Name, kind}], &v.Workers[i])
			}
		}
	}
}

func (v *View) index(kind messages.Kind) {
	var entries []catalog.Entry
	takers, fewest, first := map[*Heartbeat]bool{}, len(v.Workers), ""
	for _, model := range v.Models {
		if kind != "" && !slices.Contains(model.Kinds, kind) {
			continue
		}
		serving := v.Serving(model.Name, kind)
		entries = append(entries, catalog.Entry{Model: model.Model, Live: len(serving) > 0})
		for _, w := range serving {
			takers[w], fewest = true, min(fewest, len(serving))
		}
		if v.Default != "" && model.IsNamed(v.Default) {
			first = v.Default
		} else if v.Default != "" && !model.Extra {
			first = cmp.Or(first, model.Unpinned()) // for a kind that the default has never answered
		}
	}
	v.catalogs[kind], v.mixed[kind] = catalog.New(entries, first), fewest < len(takers)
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
	// in for one that was named or chosen, and an extra adapter stands in for none.
	if v.Chosen && v.catalogs[""].MeansDefault(name) {
		name = v.Default
	}
	if err != nil || (entry.Extra || meant.IsNamed(name)) && !entry.IsNamed(name) {
		return meant, messages.Errorf(messages.CodeInvalid, "state: the model %s answers no %s jobs", meant.Name, kind)
	}
	return entry, nil
}

// Unserved returns an error that says so, and what to do, if the model that a job means has no worker.
func (v *View) Unserved(name string, kind messages.Kind) *messages.Error {
	model, unknown := v.Resolve(name, kind)
	switch {
	case unknown != nil || model.Live:
		return nil //nolint:nilerr // an unknown name is the workers' to refuse
	case v.catalogs[kind].MeansDefault(name):
		return messages.Errorf(messages.CodeOverloaded,
			"the default model %s has no live worker for %s jobs; start one, or choose another default with s1q models default NAME", model.Name, kind)
	}
	failure := messages.Errorf(messages.CodeOverloaded, "the model %s has no live worker for %s jobs", model.Name, kind)
	failure.UnservedModel = model.Name
	return failure
}

// Serving lists the ready workers that take a model's jobs of a kind, or with "" of any.
func (v *View) Serving(model string, kind messages.Kind) []*Heartbeat {
	return v.serving[offer{model, kind}]
}

// HasWorker reports whether any worker takes a kind of job.
func (v *View) HasWorker(kind messages.Kind) bool {
	return slices.ContainsFunc(v.Workers, func(w Heartbeat) bool { return w.Serves(kind) })
}

// Sorted reports whether jobs of a kind are taken at once and sorted into mailboxes: where the
// workers that take them differ in their models, or several teams send them.
func (v *View) Sorted(kind messages.Kind) bool { return v.Teams || v.mixed[kind] }

func union[T comparable](have, more []T) []T {
	for _, item := range more {
		if !slices.Contains(have, item) {
			have = append(slices.Clip(have), item)
		}
	}
	return have
}
