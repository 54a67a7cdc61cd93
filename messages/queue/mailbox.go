package queue

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/s1q/s1q/messages"
)

// Mailbox is where a job waits once a worker has read which model it names. A mailbox is one
// subject of the routed stream, with a consumer only while it is in use. So the number of models
// costs nothing, and no sender needs to know of them.
type Mailbox struct {
	Priority messages.Priority
	Kind     messages.Kind
	// Model is the name that the jobs gave, or "" for the default. It is resolved when they are
	// taken, so they follow a change of weights or of the default.
	Model string
	// Worker is the ID of the one that has their episodes, or NoWorker. Once that has left, another
	// of the model's workers takes its place.
	Worker string
}

// NoWorker is the Mailbox.Worker of a model that has none.
const NoWorker = "none"

const (
	// headerOrigin holds an Origin, with spaces between its fields.
	headerOrigin = "S1q-Origin"
	// unusedMailbox is how long the broker keeps a mailbox's consumer without a pull. Its jobs stay.
	unusedMailbox = 5 * time.Minute
)

// routedStream has a limit only if every stream must. Workers keep each model within the job
// streams' limits, whereas one model's backlog could use up a limit that all share.
func (n Namespace) routedStream(s Settings) jetstream.StreamConfig {
	stream := jetstream.StreamConfig{
		Name: n.RoutedStream(), Subjects: []string{n.subject("routed", ">")},
		Retention: jetstream.WorkQueuePolicy, Discard: jetstream.DiscardNew,
	}
	if s.ResultBytes > 0 {
		stream.MaxBytes = 2 * s.MaxBytes
	}
	return stream
}

func (n Namespace) mailboxSubject(box Mailbox) string {
	return n.subject("routed", string(box.Priority), string(box.Kind), nameToken(box.Model), box.Worker)
}

func parseMailbox(subject string) (box Mailbox, valid bool) {
	tokens := strings.Split(subject, ".")
	if len(tokens) != 6 {
		return box, false
	}
	model, err := parseNameToken(tokens[4])
	return Mailbox{messages.Priority(tokens[2]), messages.Kind(tokens[3]), model, tokens[5]}, err == nil
}

// Consumer names the mailbox's consumer.
func (box Mailbox) Consumer() string { return "m" + messages.Digest(fmt.Appendf(nil, "%q", box))[:24] }

// Origin is where and when a job was first stored.
type Origin struct {
	Stream      string
	Time        int64 // in nanoseconds since 1970
	Episode, ID string
}

// Forward stores a job in a mailbox. Hop names this step of its way, so that a repeat is dropped.
func (q *Queue) Forward(ctx context.Context, box Mailbox, hop string, origin Origin, header nats.Header, data []byte) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	job := &nats.Msg{Subject: q.mailboxSubject(box), Header: withoutBrokerHeaders(header), Data: data}
	job.Header.Set(headerOrigin, fmt.Sprint(origin.Stream, " ", origin.Time, " ", origin.Episode, " ", origin.ID))
	job.Header.Set(HeaderJobMsgID, Header(header, jetstream.MsgIDHeader))
	_, err := q.JetStream.PublishMsg(ctx, job, jetstream.WithMsgID(hop))
	return err
}

// Unforward gives a forwarded job the headers that its sender wrote, and returns its origin.
func Unforward(header nats.Header) (origin Origin) {
	if fields := strings.Fields(header.Get(headerOrigin)); len(fields) == 4 {
		stored, _ := strconv.ParseInt(fields[1], 10, 64) // a worker wrote it
		origin = Origin{fields[0], stored, fields[2], fields[3]}
		header.Set(jetstream.MsgIDHeader, header.Get(HeaderJobMsgID))
		header.Del(HeaderJobMsgID)
		header.Del(headerOrigin)
	}
	return origin
}

// withoutBrokerHeaders is a copy without what a stream would act on.
func withoutBrokerHeaders(header nats.Header) nats.Header {
	kept := nats.Header{}
	for name, values := range header {
		if !strings.HasPrefix(strings.ToLower(name), "nats-") {
			kept[name] = values
		}
	}
	return kept
}

// Knock tells the workers that a mailbox has a job, ahead of their next look at the Backlog.
func (q *Queue) Knock(box Mailbox) error {
	return q.Conn.Publish(q.knockSubject(), []byte(q.mailboxSubject(box)))
}

// OnKnock calls heard for each Knock.
func (q *Queue) OnKnock(heard func(Mailbox)) (*nats.Subscription, error) {
	return q.Conn.Subscribe(q.knockSubject(), func(message *nats.Msg) {
		if box, valid := parseMailbox(string(message.Data)); valid {
			heard(box)
		}
	})
}

// OpenMailbox makes the consumer of a mailbox, unless it has one.
func (q *Queue) OpenMailbox(ctx context.Context, box Mailbox, settings Settings) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	consumer := settings.consumer(box.Consumer(), q.mailboxSubject(box))
	consumer.InactiveThreshold = unusedMailbox
	_, err := q.JetStream.CreateOrUpdateConsumer(ctx, q.RoutedStream(), consumer)
	return err
}

// Backlog is what the mailboxes hold, running jobs included.
type Backlog struct {
	Jobs     map[Mailbox]uint64
	JobBytes uint64 // on average
}

// Backlog is empty on a broker that has no mailboxes. Any user may ask.
func (q *Queue) Backlog(ctx context.Context) (Backlog, error) {
	backlog := Backlog{Jobs: map[Mailbox]uint64{}}
	reply, err := q.ask(ctx, "STREAM.INFO."+q.RoutedStream(), map[string]string{"subjects_filter": ">"})
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return backlog, nil
	}
	backlog.JobBytes = reply.State.Bytes / max(reply.State.Msgs, 1)
	for subject, jobs := range reply.State.Subjects {
		if box, valid := parseMailbox(subject); valid {
			backlog.Jobs[box] = jobs
		}
	}
	return backlog, err
}

// WaitingByModel counts the jobs without a result. Those that no worker has read yet count for the default.
func (q *Queue) WaitingByModel(ctx context.Context, view *View) (map[string]uint64, error) {
	backlog, err := q.Backlog(ctx)
	if err != nil {
		return nil, err
	}
	for _, priority := range q.Priorities(ctx) {
		for _, kind := range Kinds {
			stream, err := q.stream(ctx, q.At(priority).JobStream(kind))
			if err != nil {
				return nil, err
			}
			backlog.Jobs[Mailbox{Priority: priority, Kind: kind}] = stream.CachedInfo().State.Msgs
		}
	}
	waiting := map[string]uint64{}
	for box, jobs := range backlog.Jobs {
		if entry, err := view.Resolve(box.Model, box.Kind); err == nil {
			waiting[entry.Name] += jobs
		}
	}
	return waiting, nil
}

// routedDepth is Depth for the mailboxes.
func (q *Queue) routedDepth(ctx context.Context, kind messages.Kind) (depth Depth, err error) {
	backlog, err := q.Backlog(ctx)
	for box, jobs := range backlog.Jobs {
		if box.Priority == q.Priority && box.Kind == kind {
			depth.Jobs, depth.Bytes = depth.Jobs+jobs, depth.Bytes+jobs*backlog.JobBytes
		}
	}
	if err != nil || depth.Jobs == 0 {
		return depth, err
	}
	oldest, err := q.nextMessage(ctx, q.RoutedStream(), q.subject("routed", string(q.Priority), string(kind), ">"), 1)
	if oldest == nil {
		return Depth{}, err
	}
	depth.Oldest = time.Unix(0, Unforward(oldest.Header).Time)
	return depth, nil
}
