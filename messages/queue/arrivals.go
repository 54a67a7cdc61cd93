package queue

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/s1q/s1q/messages"
)

const queuedWord = "queued"

// announcements has a job stream tell of what it stores, paused or not. That is how a team gets known
// before its first job's turn, and how a stale result goes where the broker has no guard. Behind a
// guard, the default team's jobs are spared the cost.
func (q *Queue) announcements(kind messages.Kind, s Settings) *jetstream.RePublish {
	if s.Guarded {
		return &jetstream.RePublish{
			Source:      withTeam(q.jobSubject(kind, "*", "*", "*"), "*"),
			Destination: withTeam(q.subject(queuedWord, "{{wildcard(1)}}", "{{wildcard(2)}}", "{{wildcard(3)}}"), "{{wildcard(4)}}"),
			HeadersOnly: true,
		}
	}
	return &jetstream.RePublish{Source: q.jobSubject(kind, ">"), Destination: q.subject(queuedWord, ">"), HeadersOnly: true}
}

// Arrivals hears the announcements. Of all the workers, one hears each.
type Arrivals struct {
	queue     Receiver
	guarded   bool
	teams     *sightings
	namedTeam atomic.Bool // one has been heard of since the last look for the default team
	lookups   chan struct{}
}

// FollowArrivals listens until ctx ends.
func (r Receiver) FollowArrivals(ctx context.Context, settings Settings) (*Arrivals, error) {
	a := &Arrivals{queue: r, guarded: settings.Guarded, teams: &sightings{queue: r.Queue}, lookups: make(chan struct{}, lookupsAtOnce)}
	subscription, err := r.Conn.QueueSubscribe(r.subject(queuedWord, ">"), PriorityGroup, func(job *nats.Msg) { a.hear(ctx, job) })
	if err != nil {
		return nil, err
	}
	go func() {
		Every(ctx, time.Second, func() { a.lookForDefaultTeam(ctx) })
		_ = subscription.Unsubscribe() // fails only on a closed connection
	}()
	return a, nil
}

// NoteTeam is for a job that has been delivered, which may not have been announced.
func (a *Arrivals) NoteTeam(ctx context.Context, team string) {
	if a.teams.note(ctx, team); team != "" {
		a.namedTeam.Store(true)
	}
}

func (a *Arrivals) hear(ctx context.Context, job *nats.Msg) {
	_, team := cutTeam(job.Subject, 5)
	a.NoteTeam(ctx, team)
	times := job.Header.Values(jetstream.TimeStampHeaer)
	if a.guarded || len(times) == 0 || job.Header.Get(HeaderNewID) != "" {
		return
	}
	// The broker's header follows any that the sender wrote.
	if stored, err := time.Parse(time.RFC3339Nano, times[len(times)-1]); err == nil {
		a.lookups <- struct{}{}
		go func() {
			_ = a.queue.RemoveResultBefore(ctx, NewOrigin("", job.Subject, stored)) // at worst, it stays until it is replaced
			<-a.lookups
		}()
	}
}

// lookForDefaultTeam finds its unannounced jobs, which may wait behind another team's.
func (a *Arrivals) lookForDefaultTeam(ctx context.Context) {
	if !a.guarded || !a.namedTeam.Swap(false) || a.teams.noted("") {
		return
	}
	for at, kind := range a.queue.jobQueues() {
		if job, _ := a.queue.nextMessage(ctx, at.JobStream(kind), at.jobSubject(kind, "*", "*", "*"), 1); job != nil { // the next look follows
			a.teams.note(ctx, "")
		}
	}
}

// CatchUp deals with the waiting jobs, which may have come while nobody listened.
func (a *Arrivals) CatchUp(ctx context.Context) error {
	var group errgroup.Group
	group.SetLimit(concurrentRequests)
	for at, kind := range a.queue.jobQueues() {
		stream := at.JobStream(kind)
		info, err := a.queue.ask(ctx, "STREAM.INFO."+stream, map[string]string{"subjects_filter": ">"})
		group.Go(func() error { return err })
		for subject := range info.State.Subjects {
			job := NewOrigin(stream, subject, time.Time{})
			if a.NoteTeam(ctx, job.Team); !a.guarded {
				group.Go(func() error { return a.queue.removeResultIfWaiting(ctx, job) })
			}
		}
	}
	return group.Wait()
}
