package queue

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/s1q/s1q/messages"
)

// When an id is used again, the earlier job's result is stale, and must not be fetched for the new
// one's. JetStream cannot remove it with the publish, since the two lie in different streams.
//
// So the embedded broker passes each fetch through a guard, which first removes the result if a later
// job waits under its id. That is exact, and costs a job nothing. On any other broker, no code of ours
// lies between a publish and a fetch. There the workers remove the result as they hear of the job.
const (
	// HeaderNewID says, on a job, that its id was made up for it, so that it can have no stale result.
	HeaderNewID = "S1q-New-Id"

	// Requests in this JetStream domain pass the guard by.
	unguardedDomain = "s1q-unguarded"
	guardedWord     = "guarded"
	lookupsAtOnce   = 64
)

// GuardMappings are the subject mappings with which a broker sends fetches of results to GuardResults.
func (n Namespace) GuardMappings() map[string]string {
	mappings := map[string]string{"$JS." + unguardedDomain + ".API.>": jetstream.DefaultAPIPrefix + ">"}
	for _, fetch := range []string{"DIRECT.GET." + n.ResultStream(), "DIRECT.GET." + n.ResultStream() + ".>", "STREAM.MSG.GET." + n.ResultStream()} {
		mappings[jetstream.DefaultAPIPrefix+fetch] = n.subject(guardedWord, fetch)
	}
	return mappings
}

// GuardResults serves a broker that has the GuardMappings, until the connection closes.
func (r Receiver) GuardResults() error {
	direct, lookups := *r.Queue, make(chan struct{}, lookupsAtOnce)
	direct.Domain = unguardedDomain
	_, err := r.Conn.Subscribe(r.subject(guardedWord, ">"), func(fetch *nats.Msg) {
		lookups <- struct{}{}
		go func() {
			direct.guard(fetch)
			<-lookups
		}()
	})
	if err == nil {
		_, err = r.Conn.Subscribe(r.guardSubject(), func(question *nats.Msg) { _ = question.Respond(nil) }) // see hasGuard
	}
	return err
}

// hasGuard errs towards no, which is safe on any broker.
func (q *Queue) hasGuard(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := q.Conn.RequestWithContext(ctx, q.guardSubject(), nil)
	return err == nil
}

// guard passes a fetch on to JetStream, which replies to its sender. If the result cannot be
// checked, the fetch times out.
func (q *Queue) guard(fetch *nats.Msg) {
	request := strings.TrimPrefix(fetch.Subject, q.subject(guardedWord, ""))
	var wanted struct {
		Last string `json:"last_by_subj"`
		Next string `json:"next_by_subj"`
	}
	_ = json.Unmarshal(fetch.Data, &wanted) // JetStream reports a bad request
	for _, subject := range []string{strings.TrimPrefix(request, "DIRECT.GET."+q.ResultStream()+"."), wanted.Last, wanted.Next} {
		if job, isResult := q.parseStoredSubject(subject); isResult {
			if err := q.removeResultIfWaiting(context.Background(), job); err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
				return
			}
		}
	}
	_ = q.Conn.PublishMsg(&nats.Msg{Subject: q.api(request), Reply: fetch.Reply, Header: fetch.Header, Data: fetch.Data})
}

// removeResultIfWaiting removes the result under an id if any job stream has a later job under it.
func (q *Queue) removeResultIfWaiting(ctx context.Context, id Origin) error {
	result, err := q.lastResult(ctx, id)
	if result == nil {
		return err
	}
	for at, kind := range q.jobQueues() {
		job, err := q.LastMessage(ctx, at.JobStream(kind), at.waitingSubject(kind, id))
		if err != nil {
			return err
		}
		if job != nil && job.Time.UnixNano() > JobTime(result.Header) {
			return q.deleteMessage(ctx, q.ResultStream(), result.Sequence)
		}
	}
	return nil
}

// RemoveResultIfReused is for a job whose result has just been stored: its id may have been used
// again while it had none. Sequence is its place in its job stream, or zero if it has left that.
func (r Receiver) RemoveResultIfReused(ctx context.Context, job Origin, sequence uint64) error {
	for at, kind := range r.jobQueues() {
		if at.JobStream(kind) == job.Stream {
			later, err := r.nextMessage(ctx, job.Stream, at.waitingSubject(kind, job), sequence+1)
			if later == nil {
				return err
			}
			return r.RemoveResultBefore(ctx, NewOrigin(job.Stream, later.Subject, later.Time))
		}
	}
	return nil
}

// RemoveResultBefore removes the result under a job's id, if that is an earlier job's.
func (r Receiver) RemoveResultBefore(ctx context.Context, job Origin) error {
	result, err := r.lastResult(ctx, job)
	if result == nil || JobTime(result.Header) >= job.Time {
		return err
	}
	return r.deleteMessage(ctx, r.ResultStream(), result.Sequence)
}

func (q *Queue) lastResult(ctx context.Context, job Origin) (*nats.RawStreamMsg, error) {
	if !messages.ValidName(job.Episode) || !messages.ValidName(job.ID) || CheckTeam(job.Team) != nil {
		return nil, nil //nolint:nilerr // a wildcard would find another job's
	}
	return q.LastMessage(ctx, q.ResultStream(), q.For(job.Team).StoredSubject(job.Episode, job.ID))
}

// JobTime reads a result's HeaderJobTime. Without one it counts as the oldest.
func JobTime(result nats.Header) int64 {
	stored, _ := strconv.ParseInt(result.Get(HeaderJobTime), 10, 64)
	return stored
}
