package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
)

const (
	// Requests go side by side because each waits for the disk, or for an election.
	concurrentRequests = 16
	// A stream that is created while the broker is still deleting its namesake never acknowledges a publish.
	deletionTime = time.Second
)

// Ensure makes the layout whole: it creates what is missing, upgrades what is older, and applies the
// settings that are not zero. It returns those in force.
//
// If a worker's permission or room is lacking, the error says which, and the streams that were
// there are as they were. It waits out a broker that is electing a leader or reconnecting, for half
// a minute at most.
func (q *Queue) Ensure(ctx context.Context, given Settings) (Settings, error) {
	if err := q.retry(ctx, func(ctx context.Context) error { return q.checkRights(ctx, q.workerRights()) }); err != nil {
		return Settings{}, err
	}
	var p plan
	var before store
	err := q.Persist(ctx, func(ctx context.Context) (err error) {
		if p, before, err = q.plan(ctx, given, DefaultSettings()); err != nil {
			return err
		}
		p.Guarded = q.hasGuard(ctx)
		if before.outdated(q.ResultStream()) {
			workers, err := q.Workers(ctx)
			if err = cmp.Or(err, CheckPeers(workers, nil)); err != nil {
				return err
			}
		}
		return q.fitAccount(ctx, &p, before)
	})
	if err != nil {
		return Settings{}, err
	}
	for {
		err = q.Persist(ctx, func(ctx context.Context) error { return q.apply(ctx, p) })
		// A server tells neither its own storage nor, through a leaf node, whether it has peers.
		if yielded := outOfStorage(err) && p.shrink() || Refused(err, notClustered) && p.dropReplicas(); !yielded {
			break
		}
	}
	if overLimit(err) || Refused(err, tooFewNodes) {
		err = errors.Join(advise(err, p.Settings), q.restore(ctx, before))
	}
	return p.Settings, err
}

// Inspect makes Ensure's checks of the store and changes nothing. If a stream or a consumer is
// missing, the error is jetstream.ErrStreamNotFound.
func (q *Queue) Inspect(ctx context.Context, given Settings) (Settings, error) {
	p, found, err := q.plan(ctx, given, DefaultSettings())
	if err != nil {
		return Settings{}, err
	}
	settings := given.or(found.settings(q)).or(p.Settings)
	if whole, err := q.whole(ctx, settings); err != nil || whole {
		return settings, err
	}
	return settings, fmt.Errorf("the queue is not set up in full: %w", jetstream.ErrStreamNotFound)
}

// Repair creates what has been deleted since Ensure returned the settings, and reports whether
// there was anything.
func (r Receiver) Repair(ctx context.Context, settings Settings) (repaired bool, err error) {
	if whole, err := r.whole(ctx, settings); err != nil || whole {
		return false, err
	}
	sleep(ctx, deletionTime)
	// Another process may have changed the settings meanwhile.
	p, _, err := r.plan(ctx, Settings{Partitions: settings.Partitions}, settings)
	if err != nil {
		return true, err
	}
	p.Guarded = settings.Guarded
	return true, r.apply(ctx, p)
}

// whole goes by names, which a cluster can list even while their leaders are being elected.
func (q *Queue) whole(ctx context.Context, settings Settings) (bool, error) {
	streams, err := q.names(ctx, "STREAM.NAMES")
	if err != nil || slices.ContainsFunc(q.streams(settings), func(want jetstream.StreamConfig) bool { return !streams[want.Name] }) {
		return false, err
	}
	for at, kind := range q.jobQueues() {
		consumers, err := q.names(ctx, "CONSUMER.NAMES."+at.JobStream(kind))
		if err != nil {
			return false, err
		}
		for partition := range settings.PartitionsAt(at.Priority) {
			if !consumers[Consumer(partition)] {
				return false, nil
			}
		}
	}
	return true, nil
}

// apply can be cut short and repeated.
func (q *Queue) apply(ctx context.Context, p plan) error {
	found, err := q.survey(ctx)
	if err = cmp.Or(err, found.checkPartitions(q, p.Partitions)); err != nil {
		return err
	}
	var shrinking, others []jetstream.StreamConfig
	for _, want := range q.streams(p.Settings) {
		have := found.streams[want.Name]
		if have == nil {
			others = append(others, want)
			continue
		}
		changed, err := q.revise(have, want, p)
		switch {
		case err != nil:
			return err
		case changed.MaxBytes < have.Config.MaxBytes:
			shrinking = append(shrinking, changed) // these come first, to make room
		case !reflect.DeepEqual(changed, have.Config):
			others = append(others, changed)
		}
	}
	for _, stream := range append(shrinking, others...) {
		if err := q.putStream(ctx, stream, found.streams[stream.Name] != nil); err != nil {
			return fmt.Errorf("setting up the stream %s: %w", stream.Name, err)
		}
	}
	if found.outdated(q.RoutedStream()) {
		if err := q.closeMailboxes(ctx); err != nil {
			return err
		}
	}
	return q.ensureConsumers(ctx, p.Settings, found)
}

// revise returns a stream's configuration with today's layout, and with the limits that were given
// or that it lacks. An operator's other edits survive.
func (q *Queue) revise(have *jetstream.StreamInfo, want jetstream.StreamConfig, p plan) (jetstream.StreamConfig, error) {
	config := have.Config
	config.SubjectTransform, config.RePublish, config.Discard = want.SubjectTransform, want.RePublish, want.Discard
	config.Subjects = union(config.Subjects, want.Subjects)
	config.AllowMsgTTL = config.AllowMsgTTL || want.AllowMsgTTL
	config.Metadata = maps.Clone(config.Metadata)
	maps.Copy(config.Metadata, want.Metadata)

	if decided(p.given.Replicas, p.fixed.Replicas) {
		config.Replicas = want.Replicas
	}
	if want.MaxMsgs == unlimited || want.MaxMsgs > 0 && p.given.MaxJobs != 0 {
		config.MaxMsgs = want.MaxMsgs
	}
	if want.Name == q.ResultStream() && decided(p.given.ResultTTL, p.fixed.ResultTTL) && config.MaxAge != want.MaxAge {
		config.MaxAge, config.Duplicates = want.MaxAge, 0 // the broker picks a window that fits
	}
	holdsJobs := want.Retention == jetstream.WorkQueuePolicy || want.AllowRollup
	given, fixed := p.given.ResultBytes, p.fixed.ResultBytes
	if holdsJobs {
		given, fixed = p.given.MaxBytes, p.fixed.MaxBytes
	}
	if config.MaxBytes <= 0 || decided(given, fixed) {
		config.MaxBytes = want.MaxBytes
	}

	// The broker would meet a limit below what a stream holds by deleting messages.
	held := int64(have.State.Bytes)
	switch tooLow := config.MaxBytes < held && config.MaxBytes != have.Config.MaxBytes; {
	case tooLow && holdsJobs && config.MaxBytes == given, config.MaxMsgs > 0 && have.State.Msgs > uint64(config.MaxMsgs):
		return config, incompatible("the stream %s holds %d messages of %d bytes, more than queue.max_jobs or queue.max_bytes allow; lower them once it has emptied",
			config.Name, have.State.Msgs, held)
	case tooLow && (config.MaxBytes != given || config.Discard == jetstream.DiscardNew):
		config.MaxBytes = held + held/4
	}
	return config, nil
}

// decided reports whether a setting comes from this process, and not from the store.
func decided[T comparable](given, fixed T) bool { return given == fixed }

func (q *Queue) putStream(ctx context.Context, config jetstream.StreamConfig, exists bool) (err error) {
	if exists {
		_, err = q.JetStream.UpdateStream(ctx, config)
	} else if _, err = q.JetStream.CreateStream(ctx, config); errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
		return fmt.Errorf("another process created it meanwhile with other settings: %s", err.Error())
	}
	return err
}

// restore takes back the changes to the streams that were there before.
func (q *Queue) restore(ctx context.Context, before store) error {
	now, err := q.survey(ctx)
	for _, stream := range slices.Backward(q.streams(Settings{})) {
		if was, is := before.streams[stream.Name], now.streams[stream.Name]; was != nil && is != nil && !reflect.DeepEqual(was.Config, is.Config) {
			was.Config.AllowMsgTTL = is.Config.AllowMsgTTL // which cannot be turned off, and changes nothing by itself
			err = errors.Join(err, q.putStream(ctx, was.Config, true))
		}
	}
	return err
}

// ensureConsumers takes the first partitions first, since an older filter of theirs would overlap the others'.
func (q *Queue) ensureConsumers(ctx context.Context, settings Settings, found store) error {
	if err := q.ensurePartitions(ctx, settings, found, 0, 1); err != nil {
		return err
	}
	return q.ensurePartitions(ctx, settings, found, 1, settings.Partitions)
}

func (q *Queue) ensurePartitions(ctx context.Context, settings Settings, found store, from, to int) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(concurrentRequests)
	for at, kind := range q.jobQueues() {
		stream := at.JobStream(kind)
		pause := pausedUntil(found.consumers[stream])
		for partition := from; partition < min(to, settings.PartitionsAt(at.Priority)); partition++ {
			want := at.partitionConsumer(kind, partition, settings)
			if have := found.consumers[stream][want.Durable]; have != nil {
				if have.Config.AckWait == want.AckWait && slices.Equal(have.Config.FilterSubjects, want.FilterSubjects) {
					continue
				}
				want.MemoryStorage = have.Config.MemoryStorage
			}
			if !pause.IsZero() {
				want.PauseUntil = &pause
			}
			group.Go(func() error { return q.putConsumer(ctx, stream, want) })
		}
	}
	return group.Wait()
}

// putConsumer keeps a consumer in the broker's memory if a power cut has damaged its files, which no
// client can delete. The jobs are in the stream, so only their delivery counts are lost.
func (q *Queue) putConsumer(ctx context.Context, stream string, config jetstream.ConsumerConfig) error {
	_, err := q.JetStream.CreateOrUpdateConsumer(ctx, stream, config)
	if consumerDamaged(err) {
		config.MemoryStorage = true
		_, err = q.JetStream.CreateOrUpdateConsumer(ctx, stream, config)
	}
	if err != nil {
		return fmt.Errorf("setting up the consumer %s of %s: %w", config.Durable, stream, err)
	}
	return nil
}
