package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/s1q/s1q/messages"
)

const (
	// Consumers are made side by side because each waits for the disk, or for an election.
	concurrentRequests = 16
	// A stream that is created while the broker is still deleting its namesake never acknowledges a publish.
	deletionTime = time.Second
)

// Layout is what a broker has of a namespace.
type Layout struct {
	Settings // those in force
	// Lacks says why the broker refused each part that the fleet does without.
	Lacks map[Part]error
}

// Has reports whether the fleet can use a part.
func (l Layout) Has(part Part) bool { return l.Lacks[part] == nil }

// Ensure creates the assets that are missing, checks the others, and applies the settings that
// are not zero. It waits out a broker that is electing a leader or reconnecting, for half a minute
// at most.
func (q *Queue) Ensure(ctx context.Context, given Settings) (Layout, error) {
	layout := Layout{Lacks: map[Part]error{}}
	var found assets
	err := q.Persist(ctx, func(ctx context.Context) (err error) {
		layout.Settings, found, err = q.plan(ctx, given, DefaultSettings())
		return err
	})
	if err == nil && len(found.streams) == 0 {
		err = q.checkConsumers(ctx, layout.Settings)
	}
	if err != nil {
		return Layout{}, err
	}
	for i, b := range q.blueprints(layout.Settings) {
		reconcile := func(ctx context.Context) error {
			return q.reconcile(ctx, q.blueprints(layout.Settings)[i], layout.Settings, given)
		}
		err := q.Persist(ctx, reconcile)
		if Refused(err, limitRequired) {
			layout.Settings = layout.bounded()
			err = q.Persist(ctx, reconcile)
		}
		switch {
		case err == nil:
		// Clients would go on using a part that is there, so one that only cannot grow is an error.
		case b.part != Core && (errors.Is(err, nats.ErrPermissionViolation) || overLimit(err) && q.Find(ctx, b.streams[0].Name) != nil):
			layout.Lacks[b.part] = q.advise(ctx, err, layout.Settings)
		default:
			return Layout{}, q.advise(ctx, err, layout.Settings)
		}
	}
	return layout, nil
}

// Persist repeats requests for as long as their failure may pass.
func (q *Queue) Persist(ctx context.Context, requests func(context.Context) error) error {
	pace := backoff.NewExponentialBackOff(backoff.WithInitialInterval(100*time.Millisecond),
		backoff.WithMaxInterval(time.Second), backoff.WithMaxElapsedTime(30*time.Second))
	return q.UntilRefused(ctx, func(ctx context.Context) error {
		return backoff.Retry(func() error {
			err := requests(ctx)
			if err != nil && !q.mayPass(err) {
				return backoff.Permanent(err)
			}
			return err
		}, backoff.WithContext(pace, ctx))
	})
}

// Repair creates the assets that have been deleted since Ensure returned the layout, and reports
// whether there were any.
func (q *Queue) Repair(ctx context.Context, layout Layout) (repaired bool, err error) {
	for _, b := range q.blueprints(layout.Settings) {
		if !layout.Has(b.part) {
			continue
		}
		if whole, err := q.whole(ctx, b, layout.Settings); err != nil {
			return repaired, err
		} else if whole {
			continue
		}
		select {
		case <-ctx.Done():
		case <-time.After(deletionTime):
		}
		// Another process may have changed the settings meanwhile.
		settings, _, err := q.plan(ctx, Settings{Partitions: layout.Partitions}, layout.Settings)
		if err != nil {
			return true, err
		}
		blueprints := q.blueprints(settings)
		b = blueprints[slices.IndexFunc(blueprints, func(other blueprint) bool { return other.part == b.part })]
		if repaired, err = true, q.reconcile(ctx, b, settings, Settings{}); err != nil {
			return true, err
		}
	}
	return repaired, nil
}

// whole goes by names, which a cluster can list even while their leaders are being elected.
func (q *Queue) whole(ctx context.Context, b blueprint, settings Settings) (bool, error) {
	streams, err := q.names(ctx, "STREAM.NAMES")
	if err != nil || slices.ContainsFunc(b.streams, func(want jetstream.StreamConfig) bool { return !streams[want.Name] }) {
		return false, err
	}
	for _, kind := range b.kinds() {
		consumers, err := q.names(ctx, "CONSUMER.NAMES."+b.jobs.JobStream(kind))
		if err != nil {
			return false, err
		}
		for partition := range settings.PartitionsAt(b.jobs.Priority) {
			if !consumers[Consumer(partition)] {
				return false, nil
			}
		}
	}
	return true, nil
}

// mayPass reports whether the same requests might succeed in a moment.
func (q *Queue) mayPass(err error) bool {
	if _, permanent := errors.AsType[incompatibleError](err); permanent || overLimit(err) || q.Conn.IsClosed() {
		return false
	}
	_, refused := errors.AsType[*jetstream.APIError](err)
	return q.Conn.ConnectedClusterName() != "" || !refused && !errors.Is(err, errNoJetStream)
}

// Inspect makes the checks of Ensure and changes nothing. If an asset of the core is missing, the
// error is jetstream.ErrStreamNotFound.
func (q *Queue) Inspect(ctx context.Context, given Settings) (layout Layout, err error) {
	if layout.Settings, _, err = q.plan(ctx, given, DefaultSettings()); err != nil {
		return layout, err
	}
	layout.Lacks = map[Part]error{}
	for _, b := range q.blueprints(layout.Settings) {
		if whole, err := q.whole(ctx, b, layout.Settings); err != nil {
			return layout, err
		} else if !whole {
			layout.Lacks[b.part] = fmt.Errorf("%s is not set up in full: %w", b.part, jetstream.ErrStreamNotFound)
		}
	}
	return layout, layout.Lacks[Core]
}

// plan takes each setting from given, else from the broker, else from fallback.
func (q *Queue) plan(ctx context.Context, given, fallback Settings) (settings Settings, found assets, err error) {
	version := q.Conn.ConnectedServerVersion()
	if version == "" {
		return settings, found, nats.ErrDisconnected
	}
	if err := errors.Join(checkServer(version), given.or(fallback).check()); err != nil {
		return settings, found, err
	}
	core := q.blueprints(Settings{})[0]
	if found, err = q.survey(ctx, core); err != nil {
		return settings, found, err
	}
	settings = given.or(found.settings(core.jobs)).or(fallback)
	return settings, found, found.checkPartitions(core, settings)
}

func (q *Queue) reconcile(ctx context.Context, b blueprint, settings, given Settings) error {
	found, err := q.survey(ctx, b)
	if err = cmp.Or(err, found.checkPartitions(b, settings)); err != nil {
		return err
	}
	// Changes come first, since they may make room. A client takes a part's first stream for the
	// whole of it, so that one is made last.
	var changes, additions []jetstream.StreamConfig
	for _, want := range b.streams {
		if _, exists := found.streams[want.Name]; exists {
			changes = append(changes, want)
		} else {
			additions = slices.Insert(additions, 0, want)
		}
	}
	for _, want := range append(changes, additions...) {
		if err := q.ensureStream(ctx, want, found, given); err != nil {
			return fmt.Errorf("setting up the stream %s: %w", want.Name, err)
		}
	}
	return q.ensureConsumers(ctx, b, settings, found)
}

// assets is what the broker has of a part.
type assets struct {
	streams   map[string]jetstream.StreamConfig
	consumers map[messages.Kind]map[string]*jetstream.ConsumerInfo
}

func (q *Queue) survey(ctx context.Context, b blueprint) (assets, error) {
	found := assets{map[string]jetstream.StreamConfig{}, map[messages.Kind]map[string]*jetstream.ConsumerInfo{}}
	for _, want := range b.streams {
		stream, err := q.stream(ctx, want.Name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			continue
		} else if err != nil {
			return assets{}, err
		}
		found.streams[want.Name] = stream.CachedInfo().Config
		for _, kind := range b.kinds() {
			if want.Name == b.jobs.JobStream(kind) {
				if found.consumers[kind], err = listConsumers(ctx, stream); err != nil {
					return assets{}, err
				}
			}
		}
	}
	return found, nil
}

func listConsumers(ctx context.Context, stream jetstream.Stream) (map[string]*jetstream.ConsumerInfo, error) {
	consumers := map[string]*jetstream.ConsumerInfo{}
	list := stream.ListConsumers(ctx)
	for consumer := range list.Info() {
		consumers[consumer.Name] = consumer
	}
	if err := list.Err(); err != nil {
		return nil, fmt.Errorf("listing the consumers of %s: %w", stream.CachedInfo().Config.Name, err)
	}
	return consumers, nil
}

// settings reads back what the assets were made with. What no asset shows is zero.
func (a assets) settings(live *Queue) Settings {
	results := a.streams[live.ResultStream()]
	s := Settings{ResultTTL: results.MaxAge, ResultBytes: max(results.MaxBytes, 0)}
	for _, kind := range Kinds {
		jobs := a.streams[live.JobStream(kind)]
		partitions, _ := strconv.Atoi(jobs.Metadata[partitionsKey]) // zero without the stream
		s = s.or(Settings{Partitions: partitions, Replicas: jobs.Replicas, MaxJobs: jobs.MaxMsgs, MaxBytes: jobs.MaxBytes})
		for partition := range partitions {
			if consumer := a.consumers[kind][Consumer(partition)]; consumer != nil {
				s = s.or(Settings{AckWait: consumer.Config.AckWait})
			}
		}
	}
	return s
}

// ensureStream changes only what was given, so an operator's own edits to a stream survive.
func (q *Queue) ensureStream(ctx context.Context, want jetstream.StreamConfig, found assets, given Settings) error {
	have, exists := found.streams[want.Name]
	if !exists {
		_, err := q.JetStream.CreateStream(ctx, want)
		if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
			return fmt.Errorf("another process created it meanwhile with other settings: %s", err.Error())
		}
		return err
	}
	changed := false
	change(&changed, &have.Replicas, want.Replicas, given.Replicas != 0)
	change(&changed, &have.MaxMsgs, want.MaxMsgs, given.MaxJobs != 0)
	change(&changed, &have.MaxBytes, want.MaxBytes, want.Discard == jetstream.DiscardNew && given.MaxBytes != 0 || given.ResultBytes != 0 && want.Discard == jetstream.DiscardOld)
	change(&changed, &have.MaxAge, want.MaxAge, given.ResultTTL != 0)
	if !changed {
		return nil
	}
	if err := checkRoom(ctx, q.JetStream, have); err != nil {
		return err
	}
	have.Duplicates = 0 // the broker picks a window that fits MaxAge
	_, err := q.JetStream.UpdateStream(ctx, have)
	return err
}

// change sets a field of a stream, unless the setting was not given or the stream does not use it.
func change[T comparable](changed *bool, field *T, want T, given bool) {
	var unused T
	if given && want != unused && *field != want {
		*field, *changed = want, true
	}
}

// checkRoom refuses limits below what a stream holds: the broker would meet them by deleting jobs or results.
func checkRoom(ctx context.Context, js jetstream.JetStream, limits jetstream.StreamConfig) error {
	stream, err := js.Stream(ctx, limits.Name)
	if err != nil {
		return err
	}
	state := stream.CachedInfo().State
	if limits.MaxMsgs > 0 && state.Msgs > uint64(limits.MaxMsgs) || limits.MaxBytes > 0 && state.Bytes > uint64(limits.MaxBytes) {
		return incompatible("it holds %d messages of %d bytes, more than queue.max_jobs, queue.max_bytes or queue.result_bytes allow; lower them once it has emptied",
			state.Msgs, state.Bytes)
	}
	return nil
}

func (q *Queue) ensureConsumers(ctx context.Context, b blueprint, settings Settings, found assets) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(concurrentRequests)
	for _, kind := range b.kinds() {
		stream, pause := b.jobs.JobStream(kind), pausedUntil(found.consumers[kind])
		for partition := range settings.PartitionsAt(b.jobs.Priority) {
			want := b.jobs.partitionConsumer(kind, partition, settings)
			if have := found.consumers[kind][want.Durable]; have != nil && have.Config.AckWait == want.AckWait {
				continue
			}
			if !pause.IsZero() {
				want.PauseUntil = &pause
			}
			group.Go(func() error {
				if _, err := q.JetStream.CreateOrUpdateConsumer(ctx, stream, want); err != nil {
					return fmt.Errorf("setting up the consumer %s of %s: %w", want.Durable, stream, err)
				}
				return nil
			})
		}
	}
	return group.Wait()
}
