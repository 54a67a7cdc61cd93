package worker

import (
	"context"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
)

const (
	publishTimeout   = 2 * time.Second
	resultHeaderRoom = 2 << 10
	// An error result is smaller than this, headers and all.
	smallResult = 4 << 10
)

// resultMessage completes and encodes a result. One that is too large becomes an error.
func (w *Worker) resultMessage(j *heldJob, result *messages.Result) *nats.Msg {
	meta := &result.Meta
	meta.Episode, meta.ID, meta.Worker, meta.RequestSHA256, meta.Deliveries = j.origin.Episode, j.origin.ID, w.options.Name, j.digest, j.deliveries
	message := nats.NewMsg(w.queue.StoredSubject(j.origin.Episode, j.origin.ID))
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
	for replaces := uint64(0); ; {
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
		if stored == nil || stored.Sequence == replaces {
			return err // another result is still on its way into the stream
		}
		storedTime, _ := strconv.ParseInt(stored.Header.Get(queue.HeaderJobTime), 10, 64) // without one it counts as oldest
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
