package worker

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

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
	// An ack that empties a stream makes the broker replace a file, and the sender's next job would
	// wait for that. A little later, that job is in the stream already.
	ackDelay = 2 * time.Millisecond
	// Beside this many other jobs, one is unlikely to be the last.
	crowd = 8

	publishTimeout   = 2 * time.Second
	resultHeaderRoom = 2 << 10
	// An error result is smaller than this, headers and all.
	smallResult = 4 << 10
)

// finish stores what answer returned, and only then lets the broker forget the job. After an error
// the broker still has it.
func (w *Worker) finish(ctx context.Context, j *heldJob, result *messages.Result, err error) error {
	if errors.Is(err, errForwarded) {
		return w.dismiss(ctx, j, false)
	}
	if refusal, is := errors.AsType[*messages.Error](err); is {
		result, err = &messages.Result{Error: refusal}, nil
	}
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	result.Warnings = append(j.warnings, result.Warnings...)
	if err := w.deliver(ctx, j, result); err != nil {
		return err
	}
	if j.dead {
		return w.dismiss(ctx, j, false)
	}
	if j.hasChosenID() && !w.settings.Guarded {
		sequence := j.key.sequence
		if j.key.routed {
			sequence = 0
		}
		_ = w.queue.RemoveResultIfReused(ctx, j.origin, sequence) // at worst, it stays until it is replaced
	}
	if j.object != nil {
		return w.dismissWithBody(ctx, j)
	}
	if !j.crowded {
		time.Sleep(ackDelay)
	}
	return w.dismiss(ctx, j, false)
}

// deliver stores a result and sends the reply.
func (w *Worker) deliver(ctx context.Context, j *heldJob, result *messages.Result) error {
	// A job whose names cannot be part of a subject can have no stored result.
	addressable := publishable(w.queue.For(j.origin.Team).StoredSubject(j.origin.Episode, j.origin.ID))
	if j.dead = j.dead || !addressable; j.dead {
		if err := w.storeDeadLetter(ctx, j, result.Error); err != nil {
			return err
		}
	}
	if !j.bodySeen {
		var start []byte
		if j.object != nil && j.get(messages.HeaderContentType) == "" {
			start = j.object.Start(ctx)
		}
		j.detectEncoding(start)
	}
	message := w.resultMessage(j, result)
	if j.get(queue.HeaderReplyEarly) == "true" {
		w.sendReply(j, message)
		runtime.Gosched() // lets the reply leave alone: in one write with the result, it waits for the disk
	}
	if addressable {
		err := w.write(ctx, j, "results", func(ctx context.Context) error { return w.store(ctx, j, message) })
		if refusal, is := errors.AsType[*messages.Error](err); is {
			return w.deliver(ctx, j, &messages.Result{Error: refusal})
		} else if err != nil {
			return err
		}
	}
	w.record(j, result)
	w.sendReply(j, message)
	return nil
}

// resultMessage completes and encodes a result. One that is too large becomes an error.
func (w *Worker) resultMessage(j *heldJob, result *messages.Result) *nats.Msg {
	meta := &result.Meta
	meta.Episode, meta.ID, meta.Worker, meta.RequestSHA256, meta.Deliveries = j.origin.Episode, j.origin.ID, w.options.Name, j.digest, j.deliveries
	message := nats.NewMsg(w.queue.For(j.origin.Team).StoredSubject(j.origin.Episode, j.origin.ID))
	message.Data = result.Encode(j.encoding)
	if limit := min(w.options.Limits.ResultBytes, int(w.queue.Conn.MaxPayload())-resultHeaderRoom); len(message.Data) > limit {
		*result = messages.Result{Meta: *meta, Error: messages.Errorf(messages.CodeTooLarge,
			"questions: the result has %d bytes, and the limit is %d; ask fewer questions or use shorter keys", len(message.Data), limit)}
		message.Data = result.Encode(j.encoding)
	}
	message.Header.Set(messages.HeaderContentType, j.encoding.ContentType())
	message.Header.Set(queue.HeaderJobTime, strconv.FormatInt(j.origin.Time, 10))
	if id := j.get(jetstream.MsgIDHeader); id != "" && len(id) <= 1024 {
		message.Header.Set(queue.HeaderJobMsgID, id)
	}
	if trace := j.traceparent(); trace != "" {
		message.Header.Set(messages.HeaderTraceparent, trace)
	}
	return message
}

// store publishes a result unless the stream has one for the same job or a newer one, so that a
// redelivered job never overwrites what came after it. For the same job, message becomes the stored
// result. A new id, the usual case, costs one round trip.
func (w *Worker) store(ctx context.Context, j *heldJob, message *nats.Msg) error {
	defer message.Header.Del(jetstream.ExpectedLastSubjSeqHeader)
	for replaces, first := uint64(0), true; ; first = false {
		message.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(replaces, 10))
		_, err := w.queue.JetStream.PublishMsg(ctx, message)
		if queue.TooLarge(err) && len(message.Data) > smallResult {
			return messages.Errorf(messages.CodeTooLarge, "questions: the result has %d bytes, more than the stream %s takes", len(message.Data), w.queue.ResultStream())
		}
		if !queue.IsConflict(err) {
			return err
		}
		stored, storedErr := w.queue.LastMessage(ctx, w.queue.ResultStream(), message.Subject)
		if storedErr != nil {
			return storedErr
		}
		if stored == nil && (first || replaces != 0) {
			replaces = 0 // the earlier result has been removed meanwhile
			continue
		}
		if stored == nil || stored.Sequence == replaces {
			return err // another result is still on its way into the stream
		}
		storedTime := queue.JobTime(stored.Header)
		if storedTime == j.origin.Time {
			message.Data = stored.Data
			message.Header.Set(messages.HeaderContentType, stored.Header.Get(messages.HeaderContentType))
		}
		if storedTime >= j.origin.Time {
			return nil
		}
		replaces = stored.Sequence
	}
}

// sendReply does nothing the second time.
func (w *Worker) sendReply(j *heldJob, message *nats.Msg) {
	if j.reply == "" {
		return
	}
	if err := w.queue.Conn.PublishMsg(&nats.Msg{Subject: j.reply, Header: message.Header, Data: message.Data}); err != nil {
		j.describe(w.log.Warn()).Err(err).Msg("could not send a result to its reply subject")
	}
	j.reply = ""
}

// dismiss takes a job out of its stream. Unless it is to be confirmed, a delivered one's ack is not waited for.
func (w *Worker) dismiss(ctx context.Context, j *heldJob, confirmed bool) (err error) {
	switch {
	case j.waiting != nil:
		err = w.queue.Remove(ctx, j.waiting)
	case confirmed:
		_, err = w.queue.Conn.RequestWithContext(ctx, *j.ackSubject.Load(), []byte(ackDone))
	case j.dead:
		w.ack(j, ackDead)
	default:
		w.ack(j, ackDone)
	}
	return err
}

// dismissWithBody removes the body only once the job cannot come again.
func (w *Worker) dismissWithBody(ctx context.Context, j *heldJob) error {
	ctx, cancel := context.WithTimeout(ctx, bodyTimeout)
	defer cancel()
	if err := w.dismiss(ctx, j, true); err != nil {
		return err
	}
	if err := retry(ctx, bodyTimeout, j.object.Remove); err != nil {
		j.describe(w.log.Warn()).Err(err).Msg("left a body in the object store")
	}
	return nil
}

// ack does not wait. If it is lost the job comes again, and finds its result stored.
func (w *Worker) ack(j *heldJob, word string) {
	if err := w.queue.Conn.Publish(*j.ackSubject.Load(), []byte(word)); err != nil {
		j.describe(w.log.Warn()).Err(err).Msg("could not acknowledge a job")
	}
}
