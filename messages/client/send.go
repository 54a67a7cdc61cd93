package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
)

// Request is a job that is already encoded.
type Request struct {
	Kind        messages.Kind // empty means messages.Text
	Episode, ID string        // made up when empty
	Encoding    messages.Encoding
	Body        []byte
	Traceparent string            // optional: the W3C trace context, which the worker logs
	Priority    messages.Priority // empty means Options.Priority
	Team        string            // for a sender that acts for several; empty means the connection's
	Tracestate  string            // optional: goes with Traceparent
	Model       string            // optional: the name in the body, for Options.ModelWait
}

// Response is a result, with the bytes that the worker sent.
type Response struct {
	Result *messages.Result
	Body   []byte // in the request's encoding
}

// Send sends a body unchanged and waits for its result. Unlike Decide, it returns
// a worker's rejection as a response; an error means that no result came.
func (c *Client) Send(ctx context.Context, request Request) (*Response, error) {
	request.Kind, request.Priority = cmp.Or(request.Kind, messages.Text), cmp.Or(request.Priority, c.options.Priority)
	request.Team = queue.TeamNamed(cmp.Or(request.Team, c.queue.Team))
	fetchable := request.ID != ""
	request.Episode, request.ID = nameOrNew(request.Episode), nameOrNew(request.ID)
	if err := request.check(); err != nil {
		return nil, err
	}
	if c.open.Err() != nil {
		return nil, ErrClosed
	}
	job := &call{Request: request, newID: !fetchable}
	response, err := c.sendUntilTaken(ctx, job)
	// A deadline needs no mark, since it went with the job.
	if err != nil && job.mayBeStored && !fetchable && (errors.Is(ctx.Err(), context.Canceled) || job.unserved) {
		_ = c.queue.For(job.Team).Sender().CancelJob(job.Episode, job.ID) // at worst, it is computed for nobody
	}
	return response, err
}

// sendUntilTaken sends the job again if it vanishes, or if a worker finds its model's queue full.
func (c *Client) sendUntilTaken(ctx context.Context, job *call) (*Response, error) {
	for pace := c.pace(); ; {
		response, err := c.exchange(ctx, job)
		if errors.Is(err, errVanished) {
			continue
		}
		if err != nil || response.Result.Error == nil || response.Result.Error.Code != messages.CodeOverloaded || c.options.FailWhenFull {
			return response, err
		}
		pause := pace.NextBackOff()
		if pause == backoff.Stop {
			return response, nil
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// exchange publishes the job and waits for its result.
func (c *Client) exchange(ctx context.Context, job *call) (*Response, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.open, cancel)()

	job.messageID, job.reply, job.left = rand.Text(), make(chan *nats.Msg, 1), nil
	c.waiting.Store(job.messageID, job.reply)
	defer c.waiting.Delete(job.messageID)
	if err := c.models.check(job); err != nil {
		return nil, err
	}
	if err := c.publish(ctx, job); err != nil {
		return nil, c.explain(ctx, err)
	}
	response, err := c.await(ctx, job)
	return response, c.explain(ctx, err)
}

func nameOrNew(name string) string {
	if name == "" {
		return rand.Text()
	}
	return name
}

// check refuses what would change the meaning of a subject or a header.
func (r *Request) check() error {
	const nameRule = "1 to 128 of A-Z a-z 0-9 _ -"
	switch {
	case r.Kind != messages.Text && r.Kind != messages.Image:
		return messages.Errorf(messages.CodeInvalid, "kind: %q is neither text nor image", r.Kind)
	case !messages.ValidName(r.Episode):
		return messages.Errorf(messages.CodeInvalid, "episode: %.140q is not %s", r.Episode, nameRule)
	case !messages.ValidName(r.ID):
		return messages.Errorf(messages.CodeInvalid, "id: %.140q is not %s", r.ID, nameRule)
	case strings.ContainsAny(r.Traceparent+r.Tracestate, "\r\n"):
		return messages.Errorf(messages.CodeInvalid, "traceparent and tracestate: each must be one line")
	}
	return cmp.Or(queue.CheckTeam(r.Team), r.Priority.UnmarshalText([]byte(r.Priority)))
}

// explain gives one form to the many errors that closing or a deadline can cause.
func (c *Client) explain(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case c.open.Err() != nil, errors.Is(err, nats.ErrConnectionClosed):
		return ErrClosed
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		late := messages.Errorf(messages.CodeDeadlineExceeded, "no result came before the deadline")
		return fmt.Errorf("%w (%w)", late, ctx.Err())
	default:
		return cmp.Or(ctx.Err(), err)
	}
}

// call is one job on its way.
type call struct {
	Request
	messageID   string // the same for every attempt, so that the broker keeps one
	reply       chan *nats.Msg
	newID       bool // the client made it up
	unserved    bool // it has waited too long for its model
	mayBeStored bool
	stored      *jetstream.PubAck
	left        *time.Time // when it was first seen to have left its job stream
}

func (c *Client) message(ctx context.Context, q *queue.Queue, job *call) *nats.Msg {
	message := &nats.Msg{
		Subject: q.JobSubject(job.Kind, job.Episode, job.ID),
		Data:    job.Body,
		Header: nats.Header{
			messages.HeaderContentType: {job.Encoding.ContentType()},
			messages.HeaderReply:       {c.inbox + job.messageID},
			queue.HeaderReplyEarly:     {"true"},
			jetstream.MsgIDHeader:      {job.messageID},
		},
	}
	if deadline, limited := ctx.Deadline(); limited {
		message.Header.Set(messages.HeaderDeadline, deadline.UTC().Format(time.RFC3339Nano))
	}
	if job.Traceparent != "" {
		message.Header.Set(messages.HeaderTraceparent, job.Traceparent)
	}
	if job.Tracestate != "" {
		message.Header.Set(messages.HeaderTracestate, job.Tracestate)
	}
	if job.newID {
		message.Header.Set(queue.HeaderNewID, "true")
	}
	return message
}

// deliver hands a reply to the call that waits for it, if one still does.
func (c *Client) deliver(message *nats.Msg) {
	if reply, waiting := c.waiting.Load(strings.TrimPrefix(message.Subject, c.inbox)); waiting {
		select {
		case reply.(chan *nats.Msg) <- message:
		default: // a redelivered job's second answer
		}
	}
}

const firstLook, longestLook = 250 * time.Millisecond, 4 * time.Second

// await returns the job's result. A reply is lost if either end is disconnected
// at that moment, so while none comes it looks for the stored result too.
func (c *Client) await(ctx context.Context, job *call) (*Response, error) {
	for pause := firstLook; ; pause = min(2*pause, longestLook) {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case reply := <-job.reply:
			if response := job.accept(reply.Data); response != nil {
				return response, nil
			}
		case <-time.After(pause):
			if c.queue.Conn.IsClosed() {
				return nil, ErrClosed
			}
			// A result is stored before its job leaves the queue, so the queue is looked at first.
			left := pause == longestLook && c.hasLeft(job)
			if response, err := c.stored(ctx, job); response != nil {
				return response, nil
			} else if err == nil && left {
				return nil, errVanished
			} else if err := c.models.check(job); err != nil {
				return nil, err
			}
		}
	}
}

// stored returns the job's stored result, or nil if there is none. That of an earlier
// use of the id does not count, even for the same bytes: other weights may have given it.
func (c *Client) stored(ctx context.Context, job *call) (*Response, error) {
	if !c.queue.Conn.IsConnected() {
		return nil, nats.ErrDisconnected
	}
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	found, err := c.queue.For(job.Team).Sender().StoredResult(ctx, job.Episode, job.ID)
	if err != nil || found.Header.Get(queue.HeaderJobMsgID) != job.messageID {
		return nil, err
	}
	return job.accept(found.Data), nil
}

// accept returns the response in body, or nil if it is not one.
func (job *call) accept(body []byte) *Response {
	result, err := messages.DecodeResult(body, job.Encoding)
	if err != nil {
		return nil
	}
	return &Response{Result: result, Body: body}
}
