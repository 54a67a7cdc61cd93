package worker

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
)

// jobKey is the same for every delivery of a job. The sequence alone would repeat in a recreated stream.
type jobKey struct {
	class
	routed   bool // it is in a mailbox
	sequence uint64
	time     int64 // when the stream stored it, in nanoseconds since 1970
}

// String is one subject token.
func (k jobKey) String() string {
	text := fmt.Sprintf("%s-%d-%d", k.kind, k.sequence, k.time)
	switch {
	case k.routed:
		return "routed-" + text
	case k.priority == messages.Bulk:
		return "bulk-" + text
	}
	return text
}

// heldJob is one delivery of a job, from its arrival to its ack.
type heldJob struct {
	key        jobKey
	origin     queue.Origin
	header     nats.Header
	data       []byte
	objectName string
	deliveries int
	received   time.Time
	stolen     bool
	lane       *lane
	account    *account
	cost       cost // its share of the budget
	ackSubject atomic.Pointer[string]

	// wanted ends when the job is withdrawn.
	wanted   context.Context
	withdraw context.CancelFunc

	// These are filled in as the job is answered.
	object   *queue.Body
	encoding messages.Encoding
	digest   string
	reply    string
	dead     bool
	warnings []string
	model    string
	times    engine.Times
	answered time.Time
}

func newJob(l *lane, message *nats.Msg, delivery *nats.MsgMetadata) *heldJob {
	j := &heldJob{
		key:    jobKey{l.class, l.mailbox, delivery.Sequence.Stream, delivery.Timestamp.UnixNano()},
		header: message.Header, data: message.Data,
		deliveries: int(delivery.NumDelivered), received: time.Now(), lane: l, account: l.account, stolen: l.rank != rankOwner,
	}
	j.wanted, j.withdraw = context.WithCancel(context.Background())
	if l.mailbox {
		j.origin = queue.Unforward(j.header)
	} else {
		j.origin = queue.Origin{Stream: delivery.Stream, Time: j.key.time}
		j.origin.Episode, j.origin.ID = queue.ParseDelivered(message.Subject)
	}
	j.objectName = j.get(messages.HeaderObject)
	j.encoding = messages.DetectEncoding(j.get(messages.HeaderContentType), j.data)
	j.ackSubject.Store(&message.Reply)
	return j
}

func (j *heldJob) get(header string) string { return queue.Header(j.header, header) }

func (j *heldJob) published() time.Time { return time.Unix(0, j.origin.Time) }

// traceparent is empty if the header is too long to be one.
func (j *heldJob) traceparent() string {
	if value := j.get(messages.HeaderTraceparent); len(value) <= 256 {
		return value
	}
	return ""
}

func (j *heldJob) checkNames() error {
	for _, name := range [][2]string{{"episode", j.origin.Episode}, {"id", j.origin.ID}} {
		if !messages.ValidName(name[1]) {
			return messages.Errorf(messages.CodeInvalid, "subject: the %s %.140q must be 1 to 128 of A-Z, a-z, 0-9, _ and -", name[0], name[1])
		}
	}
	return nil
}

// allowReply takes the job's reply subject, if it has one under the prefixes. Elsewhere a result,
// sent with the worker's rights, could be taken for a command such as a purge.
func (j *heldJob) allowReply(prefixes []string) error {
	reply := j.get(messages.HeaderReply)
	if reply == "" {
		return nil
	}
	if !publishable(reply) {
		return messages.Errorf(messages.CodeInvalid, "%s: %.140q is not a subject that can be published to", messages.HeaderReply, reply)
	}
	for _, prefix := range prefixes {
		if strings.HasPrefix(reply, strings.TrimSuffix(prefix, ".")+".") {
			j.reply = reply
			return nil
		}
	}
	return messages.Errorf(messages.CodeInvalid, "%s: %.140q is not under an allowed prefix (%s)",
		messages.HeaderReply, reply, strings.Join(prefixes, ", "))
}

// publishable also bounds the length, since the broker closes a connection over a long protocol line.
func publishable(subject string) bool {
	for token := range strings.SplitSeq(subject, ".") {
		if token == "" || token == "*" || token == ">" {
			return false
		}
	}
	return len(subject) <= 1024 && !strings.ContainsFunc(subject, func(r rune) bool { return r <= ' ' || r == 0x7f })
}

// deadline is the job's own, or the end of its time in the queue if that comes first.
func (j *heldJob) deadline(maxAge time.Duration) (time.Time, error) {
	deadline := j.published().Add(maxAge)
	text := j.get(messages.HeaderDeadline)
	if text == "" {
		if time.Now().After(deadline) {
			return deadline, messages.Errorf(messages.CodeDeadlineExceeded, "the job waited in the queue for more than %s", maxAge)
		}
		return deadline, nil
	}
	own, err := time.Parse(time.RFC3339, strings.ToUpper(text))
	if err != nil {
		return deadline, messages.Errorf(messages.CodeInvalid, "%s: %.64q is not an RFC 3339 time such as 2030-01-02T15:04:05Z", messages.HeaderDeadline, text)
	}
	if own.Before(deadline) {
		deadline = own
	}
	if late := time.Since(deadline); late > 0 {
		return deadline, messages.Errorf(messages.CodeDeadlineExceeded, "%s: the deadline passed %s before the job could start",
			messages.HeaderDeadline, late.Round(time.Millisecond))
	}
	return deadline, nil
}
