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
	bodyTimeout = 10 * time.Second
	// An ack that empties a stream makes the broker replace a file, and the sender's next job would
	// wait for that. A little later, that job is in the stream already.
	ackDelay = 2 * time.Millisecond
	// Each priority's large bodies may take the memory of this many of the largest.
	largestBodiesHeld = 16
)

// handle takes a job from its delivery to its ack. The context ends only when the worker gives up
// all that it holds, and then the job stays held, for Run to hand back.
func (w *Worker) handle(ctx context.Context, j *heldJob) {
	result, err := w.answer(ctx, j)
	j.answered = time.Now()
	w.puller.computed(j)
	if errors.Is(err, errForwarded) {
		w.ack(j, ackDone)
		w.puller.release(j)
		return
	}
	if rejection, isAnswer := errors.AsType[*messages.Error](err); isAnswer {
		result, err = &messages.Result{Error: rejection}, nil
	}
	if err == nil && ctx.Err() == nil {
		result.Warnings = append(j.warnings, result.Warnings...)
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
func (w *Worker) answer(ctx context.Context, j *heldJob) (*messages.Result, error) {
	headerErr := cmp.Or(j.allowReply(w.options.ReplyPrefixes), j.checkNames())
	if j.deliveries > uncountedTries {
		endTry, err := w.beginTry(ctx, j)
		if err != nil {
			return nil, err
		}
		defer endTry()
	}
	// Even a job that will be refused has its body read, for the digest and the encoding.
	body, free, err := w.readBody(ctx, j)
	defer free()
	if err := cmp.Or(err, headerErr); err != nil {
		return nil, err
	}
	if w.withdrawn(j) {
		return nil, errWithdrawn
	}
	deadline, err := j.deadline(w.options.MaxJobAge)
	if err != nil {
		return nil, err
	}
	decoded, err := w.decode(j, body)
	if err != nil {
		return nil, err
	}
	for {
		if j.model, err = w.route(ctx, j, decoded); err != nil {
			return nil, err
		}
		if result, err := w.decide(ctx, j, decoded, deadline); !errors.Is(err, engine.ErrModelGone) {
			return result, err
		}
		w.refreshModels()
	}
}

// readBody returns the job's body, and a function that gives back the memory set aside for it.
func (w *Worker) readBody(ctx context.Context, j *heldJob) (body []byte, free func(), err error) {
	if free = func() {}; j.objectName == "" {
		j.digest = messages.Digest(j.data)
		return j.data, free, nil
	}
	limit, memory := w.options.Limits.BodyBytes(j.key.kind), w.bodies[j.key.priority]
	err = retry(ctx, bodyTimeout, func(ctx context.Context) (err error) {
		j.object, err = w.queue.At(j.key.priority).FindBody(ctx, j.objectName)
		return err
	})
	if err != nil {
		return nil, free, fmt.Errorf("finding the body: %w", err)
	}
	size := int64(min(j.object.Size(), uint64(limit)))
	if err := memory.Acquire(ctx, size); err != nil {
		return nil, free, err
	}
	free = func() { memory.Release(size) }
	err = retry(ctx, bodyTimeout, func(ctx context.Context) (err error) {
		body, err = j.object.Read(ctx, limit)
		return err
	})
	if err != nil {
		return nil, free, fmt.Errorf("reading the body: %w", err)
	}
	j.encoding, j.digest = messages.DetectEncoding(j.get(messages.HeaderContentType), body), messages.Digest(body)
	return body, free, nil
}

// decode lets a picture through on the text subject: a sender that does not know the shape in which
// a job carries its picture takes it for text.
func (w *Worker) decode(j *heldJob, body []byte) (*messages.Job, error) {
	decoded, err := messages.DecodeJob(body, j.encoding, w.options.Limits)
	if decoded != nil {
		j.warnings = decoded.Warnings
	}
	if err != nil {
		return nil, err
	}
	if j.key.kind == messages.Image && decoded.Kind() == messages.Text {
		return nil, messages.Errorf(messages.CodeInvalid, "state: this is a job of the kind text; publish it to %s",
			w.queue.At(j.key.priority).JobSubject(messages.Text, j.origin.Episode, j.origin.ID))
	}
	if asked := decoded.Priority; asked != "" && asked != j.key.priority {
		j.warnings = append(j.warnings, fmt.Sprintf("x_priority: the job ran as %s, the priority of the subject that it was published to", j.key.priority))
	}
	return decoded, nil
}

// decide runs a redelivered job alone, so that one which breaks the device takes no other with it.
func (w *Worker) decide(ctx context.Context, j *heldJob, decoded *messages.Job, deadline time.Time) (*messages.Result, error) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	defer context.AfterFunc(j.wanted, cancel)()
	waited := max(0, time.Since(j.published()))
	result, err := w.engine.Decide(ctx, engine.Request{
		Job: decoded, Model: j.model, Episode: j.origin.Episode, Priority: j.key.priority, Alone: j.deliveries > 1,
		Times: &j.times, Sized: func(tokens int) { w.puller.sized(j, tokens) },
	})
	if errors.Is(err, context.Canceled) && j.wanted.Err() != nil {
		return nil, errWithdrawn
	} else if err != nil {
		if _, isAnswer := errors.AsType[*messages.Error](err); !isAnswer && !errors.Is(err, engine.ErrModelGone) {
			w.giveUp(err)
		}
		return nil, err
	}
	w.puller.estimator.learn(j, result)
	result.Meta.QueueMS += float64(waited.Microseconds()) / 1000
	return result, nil
}

// finish stores the result and only then lets the broker forget the job.
func (w *Worker) finish(ctx context.Context, j *heldJob, result *messages.Result) error {
	// A job whose names cannot be part of a subject can have no stored result.
	addressable := publishable(w.queue.StoredSubject(j.origin.Episode, j.origin.ID))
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
		err := w.insist(ctx, j, "results", func(ctx context.Context) error { return w.store(ctx, j, message) })
		if rejection, isAnswer := errors.AsType[*messages.Error](err); isAnswer {
			return w.finish(ctx, j, &messages.Result{Error: rejection})
		} else if err != nil {
			return err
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
func (w *Worker) ack(j *heldJob, word string) {
	if err := w.queue.Conn.Publish(*j.ackSubject.Load(), []byte(word)); err != nil {
		j.describe(w.log.Warn()).Err(err).Msg("could not acknowledge a job")
	}
}

func (w *Worker) ackAndRemoveBody(ctx context.Context, j *heldJob) {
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
	pace := backoff.NewExponentialBackOff(backoff.WithInitialInterval(20*time.Millisecond), backoff.WithMaxInterval(500*time.Millisecond),
		backoff.WithMaxElapsedTime(0)) // the library would otherwise stop after 15 minutes
	_ = backoff.Retry(func() error { // its error would be the context's, which says less than the last request's
		last = request(ctx)
		if _, isAnswer := errors.AsType[*messages.Error](last); isAnswer {
			return nil
		}
		return last
	}, backoff.WithContext(pace, ctx))
	return last
}
