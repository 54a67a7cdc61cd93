package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// UntilRefused runs do, and ends its context if the broker refuses this user a subject. The broker
// says so apart from the request, which would otherwise time out without a reason.
func (q *Queue) UntilRefused(ctx context.Context, do func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	refusal := q.WatchRefusals("")
	go func() {
		defer cancel()
		for ticks := time.Tick(50 * time.Millisecond); ctx.Err() == nil && refusal() == nil; {
			<-ticks
		}
	}()
	err := do(ctx)
	if refused := refusal(); refused != nil && !errors.Is(err, nats.ErrPermissionViolation) {
		return fmt.Errorf("the broker does not let this user do that: %w", refused)
	}
	return err
}

// WatchRefusals returns a function that gives the broker's last refusal, if that came after this
// call and was of a subject with this prefix.
func (q *Queue) WatchRefusals(prefix string) func() error {
	earlier := q.Conn.LastError()
	return func() error {
		last := q.Conn.LastError()
		if errors.Is(last, nats.ErrPermissionViolation) && !errors.Is(last, earlier) && strings.Contains(last.Error(), `"`+prefix) {
			return last
		}
		return nil
	}
}

// CheckInbox fails if the broker would send this connection no reply, so that every request would time out.
func CheckInbox(conn *nats.Conn) error {
	probe, err := conn.SubscribeSync(conn.NewInbox() + "." + anyToken)
	if err != nil {
		return err
	}
	// A broker that has just gone is waited for, like any other outage.
	_ = errors.Join(probe.Unsubscribe(), conn.FlushTimeout(requestTimeout))
	if refused := conn.LastError(); errors.Is(refused, nats.ErrPermissionViolation) {
		return fmt.Errorf("the broker does not let this user get replies: %w", refused)
	}
	return nil
}

// right is a subject that a role needs.
type right struct {
	subject   string
	subscribe bool
}

const anyToken = "*"

// tableRights are those of following a stream's records.
func (q *Queue) tableRights(stream string) []right {
	return []right{
		{subject: q.api("CONSUMER.CREATE." + stream + "." + anyToken)},
		{subject: q.api("CONSUMER.DELETE." + stream + "." + anyToken)},
		{subject: q.PullSubject(stream, anyToken)},
	}
}

// workerRights are all that a worker ever uses, as ops/deploy/nats/permissions.conf grants them.
func (q *Queue) workerRights() []right {
	rights := append(q.tableRights(q.ModelStream()), q.tableRights(q.CancelStream())...)
	publish := func(subjects ...string) {
		for _, subject := range subjects {
			rights = append(rights, right{subject: subject})
		}
	}
	request := func(on string, verbs ...string) {
		for _, verb := range verbs {
			publish(q.api(verb + "." + on))
		}
	}
	for _, stream := range q.streams(Settings{}) {
		request(stream.Name, "STREAM.INFO", "STREAM.CREATE", "STREAM.UPDATE")
		if stream.Retention == jetstream.WorkQueuePolicy {
			request(stream.Name, "STREAM.MSG.GET", "STREAM.MSG.DELETE", "CONSUMER.NAMES", "CONSUMER.LIST")
			request(stream.Name+"."+anyToken, "CONSUMER.CREATE", "CONSUMER.MSG.NEXT", "CONSUMER.RESET")
		}
	}
	for at, kind := range q.jobQueues() {
		request(at.JobStream(kind)+"."+anyToken, "CONSUMER.INFO")
	}
	for _, priority := range Priorities {
		request(q.At(priority).BodyStream(), "DIRECT.GET", "STREAM.MSG.GET", "STREAM.PURGE")
	}
	request(q.ResultStream(), "STREAM.MSG.GET", "STREAM.MSG.DELETE")
	request(q.CancelStream(), "STREAM.MSG.DELETE")
	request(q.TriesStream(), "STREAM.MSG.GET")
	request(q.deadStream(), "STREAM.MSG.GET")
	request(q.RoutedStream()+"."+anyToken, "CONSUMER.DELETE")
	publish(q.api("INFO"), q.api("STREAM.NAMES"), "$JS.ACK.>", Inboxes+".>", q.heartbeatSubject(), q.mailboxNoticeSubject(), q.rollCallSubject(),
		q.guardSubject(), q.subject("stored", ">"), q.subject("team", ">"), q.subject(modelWord, seenPrefix+anyToken),
		q.subject("dead", anyToken), q.TriesSubject(anyToken), q.subject("routed", ">"),
		q.subject(modelWord, knownPrefix+anyToken), q.subject(modelWord, firstRecord))
	for _, subject := range []string{q.heartbeatSubject(), q.mailboxNoticeSubject(), q.rollCallSubject(), q.DrainSubject(anyToken), q.subject(queuedWord, ">")} {
		rights = append(rights, right{subject, true})
	}
	return rights
}

// userInfoSubject is where any server tells a user its own permissions.
const userInfoSubject = "$SYS.REQ.USER.INFO"

const rightsAdvice = "; give it its role's rights in this release's ops/deploy/nats/permissions.conf"

// checkRights returns a nats.ErrPermissionViolation that names the rights which this user lacks.
func (q *Queue) checkRights(ctx context.Context, rights []right) error {
	var info struct {
		Server struct{ ID string }
		Data   struct {
			Permissions struct{ Publish, Subscribe permission }
		}
	}
	err := q.UntilRefused(ctx, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		reply, err := q.Conn.RequestWithContext(ctx, userInfoSubject, nil)
		if err != nil {
			return err
		}
		return json.Unmarshal(reply.Data, &info)
	})
	switch {
	case errors.Is(err, nats.ErrPermissionViolation):
		return fmt.Errorf("%w%s", err, rightsAdvice)
	case errors.Is(err, nats.ErrNoResponders):
		return nil // a server without a system account does not tell, and refuses each request as it comes
	case err != nil:
		return fmt.Errorf("asking for this user's permissions: %w", err)
	case info.Server.ID != q.Conn.ConnectedServerId():
		return nil // a hub was quicker, and has told of its leaf node's permissions
	}
	var lacking []string
	for _, r := range rights {
		verb, granted := "publish to ", info.Data.Permissions.Publish
		if r.subscribe {
			verb, granted = "subscribe to ", info.Data.Permissions.Subscribe
		}
		if !granted.covers(r.subject) {
			lacking = append(lacking, verb+r.subject)
		}
	}
	if len(lacking) == 0 {
		return nil
	}
	return fmt.Errorf("%w: the broker does not let this user %s%s", nats.ErrPermissionViolation, strings.Join(lacking, ", "), rightsAdvice)
}

// permission is a user's, to publish or to subscribe. Without any entry in Allow, all is allowed.
type permission struct{ Allow, Deny []string }

func (p permission) covers(subject string) bool {
	matches := func(pattern string) bool {
		pattern, _, _ = strings.Cut(pattern, " ") // a queue group may follow
		wanted, tokens := strings.Split(pattern, "."), strings.Split(subject, ".")
		if last := len(wanted) - 1; wanted[last] == ">" && len(tokens) > last {
			wanted, tokens = wanted[:last], tokens[:last]
		}
		return slices.EqualFunc(wanted, tokens, func(want, token string) bool { return want == token || want == "*" && token != ">" })
	}
	return (len(p.Allow) == 0 || slices.ContainsFunc(p.Allow, matches)) && !slices.ContainsFunc(p.Deny, matches)
}
