package queue

import (
	"context"
	"errors"
	"fmt"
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

// Ensure creates the assets that are missing, checks the others, and applies the settings that
// are not zero. It returns the settings in force. It waits out a broker that is electing a leader
// or reconnecting, for half a minute at most.
func (q *Queue) Ensure(ctx context.Context, given Settings) (settings Settings, err error) {
	pace := backoff.NewExponentialBackOff(backoff.WithInitialInterval(100*time.Millisecond),
		backoff.WithMaxInterval(time.Second), backoff.WithMaxElapsedTime(30*time.Second))
	err = q.UntilRefused(ctx, func(ctx context.Context) error {
		return backoff.Retry(func() (err error) {
			if settings, err = q.reconcile(ctx, given, DefaultSettings()); err != nil && !q.mayPass(err) {
				return backoff.Permanent(err)
			}
			return err
		}, backoff.WithContext(pace, ctx))
	})
	return settings, err
}

// Repair creates the assets that have been deleted since Ensure returned settings, and reports
// whether there were any.
func (q *Queue) Repair(ctx context.Context, settings Settings) (bool, error) {
	if whole, err := q.whole(ctx, settings); whole || err != nil {
		return false, err
	}
	select {
	case <-ctx.Done():
	case <-time.After(deletionTime):
	}
	_, err := q.reconcile(ctx, Settings{Partitions: settings.Partitions}, settings)
	return true, err
}

// whole goes by names, which a cluster can list even while their leaders are being elected.
func (q *Queue) whole(ctx context.Context, settings Settings) (bool, error) {
	streams, err := q.names(ctx, "STREAM.NAMES")
	if err != nil {
		return false, err
	}
	for _, want := range q.streams(settings) {
		if !streams[want.Name] {
			return false, nil
		}
	}
	for _, kind := range Kinds {
		consumers, err := q.names(ctx, "CONSUMER.NAMES."+q.JobStream(kind))
		if err != nil {
			return false, err
		}
		for partition := range settings.Partitions {
			if !consumers[Consumer(partition)] {
				return false, nil
			}
		}
	}
	return true, nil
}

// mayPass reports whether the same requests might succeed in a moment.
func (q *Queue) mayPass(err error) bool {
	if _, permanent := errors.AsType[incompatibleError](err); permanent || q.Conn.IsClosed() {
		return false
	}
	_, refused := errors.AsType[*jetstream.APIError](err)
	return q.Conn.ConnectedClusterName() != "" || !refused && !errors.Is(err, errNoJetStream)
}

// Inspect makes the checks of Ensure and changes nothing. If an asset is missing, the error is
// jetstream.ErrStreamNotFound.
func (q *Queue) Inspect(ctx context.Context, given Settings) (Settings, error) {
	settings, _, err := q.plan(ctx, given, DefaultSettings())
	if err != nil {
		return settings, err
	}
	whole, err := q.whole(ctx, settings)
	if err == nil && !whole {
		err = fmt.Errorf("the queue is not set up in full: %w", jetstream.ErrStreamNotFound)
	}
	return settings, err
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
	if found, err = q.survey(ctx); err != nil {
		return settings, found, err
	}
	settings = given.or(found.settings(q.Namespace)).or(fallback)
	for _, kind := range Kinds {
		if stream, exists := found.streams[q.JobStream(kind)]; exists && err == nil {
			err = checkPartitions(stream, settings.Partitions)
		}
	}
	return settings, found, err
}

func (q *Queue) reconcile(ctx context.Context, given, fallback Settings) (Settings, error) {
	settings, found, err := q.plan(ctx, given, fallback)
	if err != nil {
		return Settings{}, err
	}
	for _, want := range q.streams(settings) {
		if err := q.ensureStream(ctx, want, found, given); err != nil {
			return Settings{}, fmt.Errorf("setting up the stream %s: %w", want.Name, err)
		}
	}
	return settings, q.ensureConsumers(ctx, settings, found)
}

// assets is what the broker has of a namespace.
type assets struct {
	streams   map[string]jetstream.StreamConfig
	consumers map[messages.Kind]map[string]*jetstream.ConsumerInfo
}

func (q *Queue) survey(ctx context.Context) (assets, error) {
	found := assets{map[string]jetstream.StreamConfig{}, map[messages.Kind]map[string]*jetstream.ConsumerInfo{}}
	for _, want := range q.streams(Settings{}) {
		stream, err := q.stream(ctx, want.Name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			continue
		} else if err != nil {
			return assets{}, err
		}
		found.streams[want.Name] = stream.CachedInfo().Config
		for _, kind := range Kinds {
			if want.Name == q.JobStream(kind) {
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
func (a assets) settings(n Namespace) Settings {
	s := Settings{ResultTTL: a.streams[n.ResultStream()].MaxAge}
	for _, kind := range Kinds {
		jobs := a.streams[n.JobStream(kind)]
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
	change(&changed, &have.MaxBytes, want.MaxBytes, given.MaxBytes != 0)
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

// checkRoom refuses limits below what a stream holds: the broker would meet them by deleting jobs.
func checkRoom(ctx context.Context, js jetstream.JetStream, limits jetstream.StreamConfig) error {
	stream, err := js.Stream(ctx, limits.Name)
	if err != nil {
		return err
	}
	state := stream.CachedInfo().State
	if limits.MaxMsgs > 0 && state.Msgs > uint64(limits.MaxMsgs) || limits.MaxBytes > 0 && state.Bytes > uint64(limits.MaxBytes) {
		return incompatible("it holds %d messages of %d bytes, more than queue.max_jobs and queue.max_bytes allow; lower them once it has emptied",
			state.Msgs, state.Bytes)
	}
	return nil
}

func (q *Queue) ensureConsumers(ctx context.Context, settings Settings, found assets) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(concurrentRequests)
	for _, kind := range Kinds {
		pause := pausedUntil(found.consumers[kind])
		for partition := range settings.Partitions {
			want := q.consumer(kind, partition, settings)
			if have := found.consumers[kind][want.Durable]; have != nil && have.Config.AckWait == want.AckWait {
				continue
			}
			if !pause.IsZero() {
				want.PauseUntil = &pause
			}
			group.Go(func() error {
				if _, err := q.JetStream.CreateOrUpdateConsumer(ctx, q.JobStream(kind), want); err != nil {
					return fmt.Errorf("setting up the consumer %s of %s: %w", want.Durable, q.JobStream(kind), err)
				}
				return nil
			})
		}
	}
	return group.Wait()
}
