package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
)

// What a worker can say to the broker about a job.
const (
	ackDone     = "+ACK"
	ackProgress = "+WPI"
	ackDead     = "+TERM"
	ackHandBack = "-NAK"
	ackTryLater = `-NAK {"delay":1000000000}`
)

const (
	bodyTimeout  = 10 * time.Second
	storeTimeout = 30 * time.Second
	// An ack that empties a stream makes the broker replace a file, and the sender's next job would
	// wait for that. A little later, that job is in the stream already.
	ackDelay = 2 * time.Millisecond
	// maxObjects bounds the large bodies in memory.
	maxObjects = 16
)

// handle takes a job from its delivery to its ack. The context ends only when the worker gives up
// all that it holds, and then the job stays held, for Run to hand back.
func (w *Worker) handle(ctx context.Context, j *job) {
	result, err := w.answer(ctx, j)
	w.puller.computed(j)
	if rejection, isAnswer := errors.AsType[*messages.Error](err); isAnswer {
		result, err = &messages.Result{Error: rejection}, nil
	}
	if err == nil && ctx.Err() == nil {
		err = w.finish(ctx, j, result)
	}
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		j.describe(w.log.Warn()).Err(err).Msg("handed a job back")
		w.ack(j, ackTryLater)
	}
	w.puller.release(j)
}

// answer returns a result, a *messages.Error that stands for one, or a fault that another try may not meet.
func (w *Worker) answer(ctx context.Context, j *job) (*messages.Result, error) {
	headerErr := cmp.Or(j.allowReply(w.options.ReplyPrefixes), j.checkNames())
	if j.deliveries > uncountedTries {
		endTry, err := w.beginTry(ctx, j)
		if err != nil {
			return nil, err
		}
		defer endTry()
	}
	if j.objectName != "" {
		if err := w.objects.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer w.objects.Release(1)
	}
	// Even a job that will be refused has its body read, for the digest and the encoding.
	body, err := w.readBody(ctx, j)
	if err := cmp.Or(err, headerErr); err != nil {
		return nil, err
	}
	deadline, err := j.deadline(w.options.MaxJobAge)
	if err != nil {
		return nil, err
	}
	decoded, err := messages.DecodeJob(body, j.encoding, w.options.Limits)
	if err != nil {
		return nil, err
	}
	if kind := decoded.Kind(); kind != j.key.kind {
		return nil, messages.Errorf(messages.CodeInvalid, "state: this is a job of the kind %s; publish it to %s",
			kind, w.queue.JobSubject(kind, j.episode, j.id))
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	return w.decide(ctx, j, decoded)
}

func (w *Worker) readBody(ctx context.Context, j *job) ([]byte, error) {
	body := j.data
	if j.objectName != "" {
		err := retry(ctx, bodyTimeout, func(ctx context.Context) (err error) {
			if j.object, err = w.queue.FindBody(ctx, j.objectName); err == nil {
				body, err = j.object.Read(ctx, w.options.Limits.BodyBytes(j.key.kind))
			}
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("reading the body: %w", err)
		}
		j.encoding = messages.DetectEncoding(j.get(messages.HeaderContentType), body)
	}
	j.digest = messages.Digest(body)
	return body, nil
}

// decide runs a redelivered job alone, so that one which breaks the device takes no other with it.
func (w *Worker) decide(ctx context.Context, j *job, decoded *messages.Job) (*messages.Result, error) {
	waited := max(0, time.Since(j.published()))
	result, err := w.engine.Decide(ctx, engine.Request{Job: decoded, Episode: j.episode, Alone: j.deliveries > 1})
	if err != nil {
		if _, isAnswer := errors.AsType[*messages.Error](err); !isAnswer {
			w.giveUp(err)
		}
		return nil, err
	}
	w.puller.estimator.learn(j, result)
	result.Meta.QueueMS += float64(waited.Microseconds()) / 1000
	return result, nil
}

// finish stores the result and only then lets the broker forget the job.
func (w *Worker) finish(ctx context.Context, j *job, result *messages.Result) error {
	// A job whose names cannot be part of a subject can have no stored result.
	addressable := publishable(w.queue.StoredSubject(j.episode, j.id))
	j.dead = j.dead || !addressable
	if j.dead {
		if err := w.bury(ctx, j, result.Error); err != nil {
			return err
		}
	}
	message := w.resultMessage(j, result)
	if j.get(queue.HeaderReplyEarly) == "true" {
		w.sendReply(j, message)
		runtime.Gosched() // lets the reply leave alone: in one write with the result, it waits for the disk
	}
	if addressable {
		if err := retry(ctx, storeTimeout, func(ctx context.Context) error { return w.store(ctx, j, message) }); err != nil {
			return fmt.Errorf("storing the result: %w", err)
		}
	}
	w.record(j, result)
	w.sendReply(j, message)
	switch {
	case j.dead:
		w.ack(j, ackDead)
	case j.object != nil:
		w.ackAndRemoveBody(ctx, j)
	default:
		time.Sleep(ackDelay)
		w.ack(j, ackDone)
	}
	return nil
}

// ack does not wait. If it is lost the job comes again, and finds its result stored.
func (w *Worker) ack(j *job, word string) {
	if err := w.queue.Conn.Publish(*j.ackSubject.Load(), []byte(word)); err != nil {
		j.describe(w.log.Warn()).Err(err).Msg("could not acknowledge a job")
	}
}

func (w *Worker) ackAndRemoveBody(ctx context.Context, j *job) {
	ctx, cancel := context.WithTimeout(ctx, bodyTimeout)
	defer cancel()
	_, err := w.queue.Conn.RequestWithContext(ctx, *j.ackSubject.Load(), []byte(ackDone))
	if err == nil {
		err = retry(ctx, bodyTimeout, j.object.Remove)
	}
	if err != nil {
		j.describe(w.log.Warn()).Err(err).Msg("left a body in the object store")
	}
}

// retry repeats a request to the broker until it succeeds, the job is found at fault, or the time is up.
func retry(ctx context.Context, limit time.Duration, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var last error
	pace := backoff.NewExponentialBackOff(backoff.WithInitialInterval(20*time.Millisecond), backoff.WithMaxInterval(500*time.Millisecond))
	_ = backoff.Retry(func() error { // its error would be the context's, which says less than the last request's
		last = request(ctx)
		if _, isAnswer := errors.AsType[*messages.Error](last); isAnswer {
			return nil
		}
		return last
	}, backoff.WithContext(pace, ctx))
	return last
}
