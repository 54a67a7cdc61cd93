package worker

import (
	"context"
	"fmt"
	"math"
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

// heldJob is one delivery of a job, from its arrival to its ack, or a parked job that is being settled.
type heldJob struct {
	key        jobKey
	origin     queue.Origin
	header     nats.Header
	data       []byte
	objectName string
	deliveries int // before it was forwarded too
	received   time.Time
	waiting    *queue.Waiting // if it was read without a delivery

	// These are the puller's.
	stolen     bool
	unsorted   bool // it was taken to be sorted by model, whatever the budget
	crowded    bool // a crowd of others was held when it was computed
	lane       *lane
	account    *account
	cost       cost         // its share of the budget
	tokens     atomic.Int64 // as the engine has counted them; zero until then
	ackSubject atomic.Pointer[string]

	// wanted ends when the job is withdrawn.
	wanted   context.Context
	withdraw context.CancelFunc

	// These are filled in as the job is answered.
	object   *queue.Body
	encoding messages.Encoding
	bodySeen bool // so the encoding is known
	digest   string
	reply    string
	deadline time.Time
	dead     bool
	warnings []string
	model    string
	times    engine.Times
	answered time.Time
}

func newJob(key jobKey, origin queue.Origin, header nats.Header, data []byte, deliveries int) *heldJob {
	j := &heldJob{key: key, origin: origin, header: header, data: data, deliveries: origin.Failures + deliveries, received: time.Now()}
	if j.objectName = j.get(messages.HeaderObject); j.objectName == "" {
		j.detectEncoding(data)
	}
	return j
}

func newDeliveredJob(l *lane, message *nats.Msg, delivery *nats.MsgMetadata) *heldJob {
	origin := queue.NewOrigin(delivery.Stream, message.Subject, delivery.Timestamp)
	if l.mailbox {
		origin = queue.Unforward(message.Header)
	}
	key := jobKey{l.class, l.mailbox, delivery.Sequence.Stream, delivery.Timestamp.UnixNano()}
	j := newJob(key, origin, message.Header, message.Data, int(delivery.NumDelivered))
	j.lane, j.account, j.stolen, j.unsorted = l, l.account, l.rank != rankOwner, l.account.sorting
	j.wanted, j.withdraw = context.WithCancel(context.Background())
	j.ackSubject.Store(&message.Reply)
	return j
}

func newWaitingJob(waiting *queue.Waiting) *heldJob {
	key := jobKey{class{waiting.Route.Priority, waiting.Route.Kind}, waiting.Route.Worker != "", waiting.Sequence, waiting.Time.UnixNano()}
	j := newJob(key, waiting.Origin, waiting.Header, waiting.Data, 1)
	j.waiting = waiting
	return j
}

// name is one subject token, and stays the same when the job is forwarded.
func (j *heldJob) name() string {
	return fmt.Sprintf("%s-%d-%.16s", j.origin.Stream, j.origin.Time, messages.Digest([]byte(j.origin.Episode+"."+j.origin.ID+"."+j.origin.Team)))
}

func (j *heldJob) detectEncoding(body []byte) {
	j.encoding, j.bodySeen = messages.DetectEncoding(j.get(messages.HeaderContentType), body), true
}

// bodyBytes is what the job takes of the object store.
func (j *heldJob) bodyBytes() int64 {
	if j.object == nil {
		return 0
	}
	return int64(min(j.object.Size(), math.MaxInt32))
}

func (j *heldJob) setTokens(tokens int) { j.tokens.Store(int64(max(tokens, 1))) }

func (j *heldJob) get(header string) string { return queue.Header(j.header, header) }

// hasChosenID reports whether another job may have had the same one.
func (j *heldJob) hasChosenID() bool { return j.get(queue.HeaderNewID) == "" }

func (j *heldJob) published() time.Time { return time.Unix(0, j.origin.Time) }

// traceparent and tracestate are empty if the header is too long to be one.
func (j *heldJob) traceparent() string { return j.getUpTo(messages.HeaderTraceparent, 256) }
func (j *heldJob) tracestate() string  { return j.getUpTo(messages.HeaderTracestate, 512) }

func (j *heldJob) getUpTo(header string, length int) string {
	if value := j.get(header); len(value) <= length {
		return value
	}
	return ""
}
