package queue

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
)

const queuedWord = "queued"

// Arrivals hears of jobs as the job streams store them, paused or not. Of all the workers, one hears
// of each. That is how a team gets known before its first job's turn, and how a stale result goes
// where the broker has no guard.
type Arrivals struct {
	queue   Receiver
	teams   *sightings
	lookups chan struct{}
	guarded atomic.Bool
	// defaultTeam hears of only one job a second behind a guard, which is enough to know the team.
	defaultTeam *nats.Subscription
}

// FollowArrivals listens until ctx ends.
func (r Receiver) FollowArrivals(ctx context.Context) (*Arrivals, error) {
	a := &Arrivals{queue: r, teams: &sightings{queue: r.Queue}, lookups: make(chan struct{}, lookupsAtOnce)}
	otherTeams, err := a.listen(ctx, anyToken)
	if err == nil {
		err = a.renew(ctx)
	}
	if err != nil {
		return nil, err
	}
	go func() {
		Every(ctx, time.Second, func() { _ = a.renew(ctx) }) // these fail only on a closed connection
		_, _ = otherTeams.Unsubscribe(), a.defaultTeam.Unsubscribe()
	}()
	return a, nil
}

// Guarded reports whether the broker has a guard, so that stale results need not be removed.
func (a *Arrivals) Guarded() bool { return a.guarded.Load() }

func (a *Arrivals) renew(ctx context.Context) (err error) {
	if !a.defaultTeam.IsValid() {
		if a.defaultTeam, err = a.listen(ctx, ""); err != nil {
			return err
		}
	}
	if a.queue.Conn.IsConnected() {
		asking, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		if _, err := a.queue.Conn.RequestWithContext(asking, a.queue.guardSubject(), nil); err == nil || errors.Is(err, nats.ErrNoResponders) {
			a.guarded.Store(err == nil)
		}
	}
	if a.Guarded() {
		_ = a.defaultTeam.AutoUnsubscribe(1) // it may have ended meanwhile
	}
	return nil
}

func (a *Arrivals) listen(ctx context.Context, team string) (*nats.Subscription, error) {
	subject := withTeam(a.queue.subject(queuedWord, anyToken, anyToken, anyToken), team)
	return a.queue.Conn.QueueSubscribe(subject, PriorityGroup, func(job *nats.Msg) { a.hear(ctx, job) })
}

func (a *Arrivals) hear(ctx context.Context, job *nats.Msg) {
	_, team := cutTeam(job.Subject, 5)
	a.teams.note(ctx, team)
	times := job.Header.Values(jetstream.TimeStampHeaer)
	if a.Guarded() || len(times) == 0 || job.Header.Get(HeaderNewID) != "" {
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
			if a.teams.note(ctx, job.Team); !a.Guarded() {
				group.Go(func() error { return a.queue.removeResultIfWaiting(ctx, job) })
			}
		}
	}
	return group.Wait()
}
