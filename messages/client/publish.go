package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/s1q/s1q/messages"
)

const (
	acknowledgementWait = 2 * time.Second
	uploadWait          = 30 * time.Second
	// Workers fetch a body one chunk at a time, so large chunks save round trips.
	chunkBytes = 512 << 10

	// JetStream's error codes.
	streamFull      jetstream.ErrorCode = 10077
	messageTooLarge jetstream.ErrorCode = 10054
	headersTooLarge jetstream.ErrorCode = 10097
	storageUsedUp   jetstream.ErrorCode = 10023
	accountUsedUp   jetstream.ErrorCode = 10002
)

// publish returns once the broker has stored the job.
func (c *Client) publish(ctx context.Context, job *call) error {
	message := c.message(ctx, job)
	var object *jetstream.ObjectInfo
	if len(job.Body) > messages.MaxInlineBytes {
		err := c.retry(ctx, func() (err error) {
			object, err = c.upload(ctx, job)
			return err
		})
		if err != nil {
			return err
		}
		message.Data = nil
		message.Header.Set(messages.HeaderObject, object.Name)
	}
	mayBeStored := false
	err := c.retry(ctx, func() error {
		attempt, cancel := context.WithTimeout(ctx, acknowledgementWait)
		defer cancel()
		_, err := c.queue.JetStream.PublishMsg(attempt, message, jetstream.WithRetryAttempts(0))
		_, refused := errors.AsType[*jetstream.APIError](err)
		mayBeStored = mayBeStored || !refused && !errors.Is(err, jetstream.ErrNoStreamResponse)
		if denied := c.denial(err, message.Subject); denied != nil {
			return denied
		}
		return err
	})
	if object != nil && !mayBeStored {
		c.discard(object)
	}
	return err
}

// denial returns the broker's complaint about a subject, which comes apart from
// the publish and leaves that unanswered.
func (c *Client) denial(publishErr error, subject string) error {
	if publishErr == nil {
		return nil
	}
	if err := c.queue.Conn.LastError(); errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), subject) {
		return err
	}
	return nil
}

// retry repeats an attempt, with backoff, for as long as its failure may pass.
func (c *Client) retry(ctx context.Context, attempt func() error) error {
	pace := backoff.NewExponentialBackOff(backoff.WithInitialInterval(20*time.Millisecond),
		backoff.WithMaxInterval(time.Second), backoff.WithMaxElapsedTime(c.options.RetryFor))
	return backoff.Retry(func() error {
		if err := ctx.Err(); err != nil {
			return backoff.Permanent(err)
		}
		// The connection would buffer the job and send it long after we gave up.
		if c.queue.Conn.IsReconnecting() {
			return c.classify(nats.ErrConnectionReconnecting)
		}
		return c.classify(attempt())
	}, backoff.WithContext(pace, ctx))
}

// classify turns a failed attempt into the caller's error, marked permanent if retrying cannot help.
func (c *Client) classify(err error) error {
	refusal, refused := errors.AsType[*jetstream.APIError](err)
	if !refused {
		refusal = &jetstream.APIError{}
	}
	switch code := refusal.ErrorCode; {
	case err == nil:
		return nil
	case code == streamFull, code == storageUsedUp, code == accountUsedUp:
		full := messages.Errorf(messages.CodeOverloaded, "the queue is full (%s); send the job again later", refusal.Description)
		if c.options.FailWhenFull {
			return backoff.Permanent(full)
		}
		return full
	case refusal.Code == http.StatusTooManyRequests:
		return messages.Errorf(messages.CodeOverloaded, "the broker is behind (%s); send the job again later", refusal.Description)
	case code == messageTooLarge, code == headersTooLarge, errors.Is(err, nats.ErrMaxPayload):
		return backoff.Permanent(messages.Errorf(messages.CodeTooLarge, "body: the broker refused the message: %v", err))
	case errors.Is(err, nats.ErrConnectionClosed), errors.Is(err, nats.ErrConnectionDraining):
		return backoff.Permanent(ErrClosed)
	case errors.Is(err, nats.ErrPermissionViolation):
		return backoff.Permanent(err)
	case errors.Is(err, jetstream.ErrNoStreamResponse), errors.Is(err, jetstream.ErrBucketNotFound):
		return fmt.Errorf("%w: no stream takes the jobs of the namespace %q; start a worker, or check the namespace", ErrUnavailable, c.queue.Namespace)
	default:
		// Not wrapped: an attempt's timeout must not look like the caller's deadline.
		return fmt.Errorf("%w: %s", ErrUnavailable, err.Error())
	}
}

// upload stores a large body under the job's message id. The worker removes it.
func (c *Client) upload(ctx context.Context, job *call) (*jetstream.ObjectInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, uploadWait)
	defer cancel()
	store, err := c.bodyStore(ctx)
	if err != nil {
		return nil, err
	}
	// A chunk comes back to the worker in base64, and must still fit in a message.
	chunk := min(chunkBytes, c.queue.Conn.MaxPayload()/2)
	description := jetstream.ObjectMeta{Name: job.messageID, Opts: &jetstream.ObjectMetaOptions{ChunkSize: uint32(chunk)}}
	return store.Put(ctx, description, bytes.NewReader(job.Body))
}

func (c *Client) bodyStore(ctx context.Context) (jetstream.ObjectStore, error) {
	if store := c.bodies.Load(); store != nil {
		return *store, nil
	}
	ctx, cancel := context.WithTimeout(ctx, acknowledgementWait)
	defer cancel()
	store, err := c.queue.JetStream.ObjectStore(ctx, c.queue.BodyStore())
	if err == nil {
		c.bodies.Store(&store)
	}
	return store, err
}

// discard frees the body of a job that was refused. It replaces the chunks with
// an empty message, as senders have no permission to purge.
func (c *Client) discard(object *jetstream.ObjectInfo) {
	_ = c.queue.Conn.PublishMsg(&nats.Msg{ // at worst, the body stays until it expires
		Subject: "$O." + object.Bucket + ".C." + object.NUID,
		Header:  nats.Header{jetstream.MsgRollup: {jetstream.MsgRollupSubject}},
	})
}
