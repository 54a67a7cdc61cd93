package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/s1q/s1q/messages"
)

// A job that a worker has read and cannot answer now waits in the routed stream, under
//
//	s1q.routed.PRIORITY.KIND.MODEL~SIZE.WORKER[.team.NAME]
//
// The broker counts the messages of each subject, so the subjects tell how many jobs and bytes each
// model has. A consumer covers all of a worker's, so the number of models costs none.

// Mailbox is the jobs that one consumer of the routed stream delivers.
type Mailbox struct {
	Priority messages.Priority
	Kind     messages.Kind
	// Worker is the ID of the one that has their episodes, or NoWorker.
	Worker string
	// Extra marks the worker's second mailbox, for the adapters that it serves beside its model.
	Extra bool
	// Each team has its own mailboxes, so that none waits behind another.
	Team string
}

// Route is a mailbox's jobs that name one model.
type Route struct {
	Mailbox
	// Model is the name that the jobs gave, or "" for the default. It is resolved when they are
	// taken, so they follow a change of weights or of the default.
	Model string
}

// NoWorker is the Mailbox.Worker of the jobs whose model has none. They are parked: that mailbox has no consumer.
const NoWorker = "none"

const (
	// headerOrigin holds an Origin, with spaces between its fields.
	headerOrigin = "S1q-Origin"
	extraSuffix  = "-extra"
	// unusedMailbox is how long the broker keeps a mailbox's consumer without a pull. Its jobs stay.
	unusedMailbox = 5 * time.Minute
)

func (box Mailbox) workerToken() string {
	if box.Extra {
		return box.Worker + extraSuffix
	}
	return box.Worker
}

// Consumer names the mailbox's consumer.
func (box Mailbox) Consumer() string {
	return string(box.Priority) + "-" + string(box.Kind) + "-" + box.workerToken() + "_" + box.Team
}

func (n Namespace) mailboxSubject(box Mailbox, modelToken string) string {
	return withTeam(n.subject("routed", string(box.Priority), string(box.Kind), modelToken, box.workerToken()), box.Team)
}

// ParkedSubjects match the jobs of every model that has no worker.
func (n Namespace) ParkedSubjects() []string {
	parked := n.subject("routed", "*", "*", "*", NoWorker)
	return []string{parked, withTeam(parked, "*")}
}

func (n Namespace) routeSubject(route Route, size int64) string {
	return n.mailboxSubject(route.Mailbox, nameToken(route.Model)+"~"+strconv.FormatInt(size, 10))
}

// parseRoute gives a size of zero if the subject has none, as in format 1.
func parseRoute(subject string) (route Route, size int64, valid bool) {
	subject, team := cutTeam(subject, 6)
	tokens := strings.Split(subject, ".")
	if len(tokens) != 6 {
		return route, 0, false
	}
	name, digits, _ := strings.Cut(tokens[4], "~")
	size, _ = strconv.ParseInt(digits, 10, 64)
	model, err := parseNameToken(name)
	worker, extra := strings.CutSuffix(tokens[5], extraSuffix)
	return Route{Mailbox{messages.Priority(tokens[2]), messages.Kind(tokens[3]), worker, extra, team}, model}, size, err == nil
}

// RoutedSize is what a forwarded job counts as, with a body of some bytes in the object store. It
// is rounded to three binary digits, which keeps the subjects few.
func RoutedSize(header nats.Header, data []byte, bodyBytes int64) int64 {
	const subjectAndOrigin = 256
	size := int64(subjectAndOrigin+(&nats.Msg{Header: header, Data: data}).Size()) + bodyBytes
	step := int64(1) << (bits.Len64(uint64(size)) - 3)
	return (size + step/2) / step * step
}

// Origin is where and when a job was first stored.
type Origin struct {
	Stream      string
	Time        int64 // in nanoseconds since 1970
	Episode, ID string
	// Failures counts its deliveries, before it was last forwarded, that no worker finished.
	Failures int
	Team     string
}

// NewOrigin is that of a job in a job stream. The episode and id are as the sender wrote them, valid or not.
func NewOrigin(stream, subject string, stored time.Time) Origin {
	origin := Origin{Stream: stream, Time: stored.UnixNano()}
	subject, origin.Team = cutTeam(subject, 6)
	if tokens := strings.Split(subject, "."); len(tokens) >= 2 {
		origin.Episode, origin.ID = tokens[len(tokens)-2], tokens[len(tokens)-1]
	}
	return origin
}

// Forward stores a job of a RoutedSize in a mailbox. Hop names this step of its way, so that a repeat is dropped.
func (r Receiver) Forward(ctx context.Context, route Route, size int64, hop string, origin Origin, header nats.Header, data []byte) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	job := &nats.Msg{Subject: r.routeSubject(route, size), Header: withoutBrokerHeaders(header), Data: data}
	job.Header.Set(headerOrigin, fmt.Sprint(origin.Stream, " ", origin.Time, " ", origin.Episode, " ", origin.ID, " ", origin.Failures, " ", origin.Team))
	job.Header.Set(HeaderJobMsgID, Header(header, jetstream.MsgIDHeader))
	_, err := r.JetStream.PublishMsg(ctx, job, jetstream.WithMsgID(hop))
	return err
}

// Unforward gives a forwarded job the headers that its sender wrote, and returns its origin.
func Unforward(header nats.Header) (origin Origin) {
	// The default team is left out, and format 1 has no failures either.
	if fields, _ := fmt.Sscan(header.Get(headerOrigin), &origin.Stream, &origin.Time, &origin.Episode, &origin.ID, &origin.Failures, &origin.Team); fields >= 4 {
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

// NotifyRoute tells the workers that a route has a job, ahead of their next look at the Backlog.
func (r Receiver) NotifyRoute(route Route) error {
	return r.Conn.Publish(r.mailboxNoticeSubject(), []byte(r.routeSubject(route, 0)))
}

// OnRoute calls heard for each NotifyRoute.
func (r Receiver) OnRoute(heard func(Route)) (*nats.Subscription, error) {
	return r.Conn.Subscribe(r.mailboxNoticeSubject(), func(message *nats.Msg) {
		if route, _, valid := parseRoute(string(message.Data)); valid {
			heard(route)
		}
	})
}

// OpenMailbox makes the consumer of a mailbox, unless it has one.
func (r Receiver) OpenMailbox(ctx context.Context, box Mailbox, settings Settings) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	consumer := settings.consumer(box.Consumer(), r.mailboxSubject(box, "*"))
	consumer.InactiveThreshold = unusedMailbox
	return r.putConsumer(ctx, r.RoutedStream(), consumer)
}

// closeMailboxes deletes format 1's consumers, one for each name, which today's would overlap. Their jobs stay.
func (q *Queue) closeMailboxes(ctx context.Context) error {
	consumers, err := q.names(ctx, "CONSUMER.NAMES."+q.RoutedStream())
	for name := range consumers {
		if failure := q.JetStream.DeleteConsumer(ctx, q.RoutedStream(), name); !errors.Is(failure, jetstream.ErrConsumerNotFound) {
			err = cmp.Or(err, failure)
		}
	}
	return err
}
