package queue

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/s1q/s1q/messages/catalog"
)

// The model stream has a record for each model that the fleet has served, and one for the default.
// An empty record stands for none.
const (
	modelWord     = "model"
	knownPrefix   = "known."
	defaultRecord = "default"
)

// KnownModel is the record of a model. Its kinds are all that any worker has served it for.
type KnownModel struct {
	catalog.Model
	// Since is when the fleet first had it. It is left out at first, when the record's own time says so.
	Since time.Time `json:"since,omitzero"`
}

// nameToken is any name as one token of a subject.
func nameToken(name string) string { return "m" + base64.RawURLEncoding.EncodeToString([]byte(name)) }

func parseNameToken(token string) (string, error) {
	name, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(token, "m"))
	return string(name), err
}

func (r record) model() (known KnownModel, exists bool) {
	if json.Unmarshal(r.data, &known) != nil {
		return known, false
	}
	known.Since = cmp.Or(known.Since, r.time)
	return known, true
}

// known returns the recorded models, oldest first.
func (f *Fleet) known() (models []KnownModel) {
	f.records.mu.RLock()
	defer f.records.mu.RUnlock()
	for subject, r := range f.records.records {
		if model, exists := r.model(); exists && strings.HasPrefix(subject, knownPrefix) {
			models = append(models, model)
		}
	}
	slices.SortFunc(models, func(a, b KnownModel) int { return cmp.Or(byAge(a, b), cmp.Compare(a.Name, b.Name)) })
	return models
}

// byAge takes a model that has no time yet for the newest.
func byAge(a, b KnownModel) int { return cmp.Or(a.Since, Forever).Compare(cmp.Or(b.Since, Forever)) }

func (h Heartbeat) since(model catalog.Model) (since time.Time) {
	if model.Name == h.Model {
		since = h.ModelSince
	}
	return since
}

// Register records those of a worker's models that are new, or have new kinds or aliases.
func (f *Fleet) Register(ctx context.Context, worker Heartbeat) error {
	written := false
	for _, model := range worker.AllModels() {
		subject := knownPrefix + nameToken(model.Name)
		r, _ := f.records.get(subject)
		known, exists := r.model()
		merged := KnownModel{model, cmp.Or(known.Since, worker.since(model))}
		merged.Kinds, merged.Aliases = union(known.Kinds, model.Kinds), union(known.Aliases, model.Aliases)
		if exists && reflect.DeepEqual(merged.Kinds, known.Kinds) && reflect.DeepEqual(merged.Aliases, known.Aliases) {
			continue
		}
		data, err := json.Marshal(merged)
		if err != nil {
			return err
		}
		// In a conflict another worker has just recorded the model, and its time stands.
		if err := f.record(ctx, subject, data, jetstream.WithExpectLastSequencePerSubject(r.sequence)); err != nil && !IsConflict(err) {
			return fmt.Errorf("recording the model %s: %w", model.Name, err)
		}
		written = true
	}
	if written {
		return f.Sync(ctx)
	}
	return nil
}

func union[T comparable](have, more []T) []T {
	for _, item := range more {
		if !slices.Contains(have, item) {
			have = append(slices.Clip(have), item)
		}
	}
	return have
}

// Pin makes a name the default for good. The empty name gives the choice back to the models' ages.
func (f *Fleet) Pin(ctx context.Context, name string) error {
	return f.record(ctx, defaultRecord, []byte(name))
}

// Forget removes the record of a model, given its full name.
func (f *Fleet) Forget(ctx context.Context, name string) error {
	return f.record(ctx, knownPrefix+nameToken(name), nil)
}

func (f *Fleet) record(ctx context.Context, subject string, data []byte, options ...jetstream.PublishOpt) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := f.queue.JetStream.Publish(ctx, f.queue.subject(modelWord, subject), data, options...)
	return err
}
