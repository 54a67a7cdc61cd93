package queue

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"
)

// overLimit reports whether the broker has no room for an asset.
func overLimit(err error) bool {
	return Refused(err, AccountFull, tooManyConsumers, tooManyStreams, storageFull, limitRequired, streamTooLarge)
}

// accountLimits are all zero if the broker does not tell them, as under the first release's permissions.
func (q *Queue) accountLimits(ctx context.Context, replicas int) (limits jetstream.AccountLimits) {
	_ = q.UntilRefused(ctx, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		account, err := q.JetStream.AccountInfo(ctx)
		if err != nil {
			return err
		}
		if limits = account.Limits; len(account.Tiers) > 0 {
			limits = account.Tiers["R"+strconv.Itoa(replicas)].Limits
		} else if limits.MaxStore > 0 {
			limits.MaxStore /= int64(replicas)
		}
		return nil
	})
	return limits
}

// checkConsumers comes before a queue is made, since its partitions cannot change afterwards.
func (q *Queue) checkConsumers(ctx context.Context, s Settings) error {
	if most := q.accountLimits(ctx, s.Replicas).MaxConsumers; most > 0 && s.Partitions > most {
		return incompatible("the account allows %d consumers on a stream, and s1q needs one for each of %d partitions; set queue.partitions to %[1]d or less",
			most, s.Partitions)
	}
	return nil
}

// advise adds to a refusal for want of room the settings that would fit.
func (q *Queue) advise(ctx context.Context, err error, s Settings) error {
	switch {
	case Refused(err, tooManyStreams):
		var counts []int
		for _, b := range q.blueprints(s) {
			counts = append(counts, len(b.streams))
		}
		return fmt.Errorf("%w; s1q needs %d streams, and %d more to cancel, %d for bulk jobs and %d to route by model; no setting changes that, so raise the account's limit",
			err, counts[0], counts[1], counts[2], counts[3])
	case Refused(err, tooManyConsumers):
		return fmt.Errorf("%w; s1q needs one for each of %d partitions, so start a new namespace with a lower queue.partitions", err, s.Partitions)
	case !overLimit(err):
		return err
	}
	limits := q.accountLimits(ctx, s.Replicas)
	fitting := s.MaxBytes
	if limits.StoreMaxStreamBytes > 0 {
		fitting = min(fitting, limits.StoreMaxStreamBytes/2)
	}
	if limits.MaxStore > 0 {
		// Six streams of jobs and bodies, two shares for the mailboxes, results, dead letters, and three small ones.
		fitting = min(fitting, limits.MaxStore/13)
	}
	if fitting == s.MaxBytes || fitting < 1<<20 {
		return fmt.Errorf("%w; each stream reserves its limit, so lower queue.max_bytes and queue.result_bytes, or give the broker more storage", err)
	}
	return fmt.Errorf("%w; each stream reserves its limit, so set queue.max_bytes and queue.result_bytes to %dMiB or less", err, fitting>>20)
}

// bounded is the settings with a limit for every stream.
func (s Settings) bounded() Settings {
	s.ResultBytes = cmp.Or(s.ResultBytes, s.MaxBytes)
	return s
}
