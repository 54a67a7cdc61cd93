// Package worker takes jobs from the queue, has an engine decide them, stores the results and
// acknowledges the jobs. It is not a public API.
//
// A job passes through puller.go, handle.go, read.go, route.go and results.go. Workers share the
// partitions out among themselves from their heartbeats alone (membership.go); a wrong view of the
// fleet costs cache hits, never jobs.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nuid"
	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"

	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
)

// Engine is what a worker needs of an *engine.Engine.
type Engine interface {
	Decide(context.Context, engine.Request) (*messages.Result, error)
	Kinds() []messages.Kind
	Models() []engine.Model
	BatchTokens() int
	Stats() engine.Stats
	Stalled() time.Duration
	Err() error
}

// Options configure a worker. Any of them may be left out.
type Options struct {
	Name    string            // in results and in the fleet's status
	Version string            // of the binary
	Traits  map[string]string // the settings that decide an answer, for operators to compare

	Queue         queue.Settings
	Limits        messages.Limits
	ReplyPrefixes []string // nil means _INBOX. and the namespace's reply.; queue.Inboxes is always allowed
	OwnerOnly     bool     // never serve as a standby
	MakeDefault   bool     // make this worker's model the fleet's default, unless an operator has chosen one

	DrainTimeout time.Duration // after which a drain hands back what is left
	HangTimeout  time.Duration // after which one call to the device counts as hung
	MaxJobAge    time.Duration // after which a job gets deadline_exceeded

	Log     zerolog.Logger
	Observe func(Outcome) // called for every job, concurrently
}

func (o Options) withDefaults(namespace queue.Namespace, e Engine) Options {
	o.Name = cmp.Or(o.Name, "worker")
	o.Limits = cmp.Or(o.Limits, messages.DefaultLimits())
	o.DrainTimeout = cmp.Or(o.DrainTimeout, 30*time.Second)
	if e.Stats().Device.Kind == "cpu" {
		o.HangTimeout = cmp.Or(o.HangTimeout, 30*time.Minute) // one pass of a large model can take minutes
	}
	o.HangTimeout = cmp.Or(o.HangTimeout, 30*time.Second)
	o.MaxJobAge = cmp.Or(o.MaxJobAge, 24*time.Hour)
	if o.ReplyPrefixes == nil {
		o.ReplyPrefixes = []string{"_INBOX.", string(namespace) + ".reply."}
	}
	o.ReplyPrefixes = append(slices.Clip(o.ReplyPrefixes), queue.Inboxes+".")
	return o
}

// Worker answers the jobs of one queue with one engine. It runs once.
type Worker struct {
	queue   queue.Receiver
	engine  Engine
	options Options
	log     zerolog.Logger

	id        string
	settings  queue.Settings // those in force
	fleet     *queue.Fleet
	arrivals  *queue.Arrivals
	models    atomic.Pointer[ownModels]
	mailboxes *mailboxes
	quota     *quota
	writes    *writes
	stalled   atomic.Bool
	puller    *puller
	marks     queue.Marks
	bodies    map[messages.Priority]*semaphore.Weighted // the bytes of large ones in memory
	suspects  map[messages.Priority]*semaphore.Weighted
	meter     meter

	// work ends when the worker gives up what it holds. Its cause says why.
	work         context.Context
	giveUp       context.CancelCauseFunc
	started      chan struct{}
	drainWanted  chan struct{}
	repairWanted chan struct{}

	mu   sync.Mutex
	self queue.Heartbeat
}

var errAborted = errors.New("aborted")

// New returns a worker that does nothing until Run. The connection and the engine stay the caller's.
func New(q *queue.Queue, e Engine, options Options) *Worker {
	options = options.withDefaults(q.Namespace, e)
	w := &Worker{
		queue: q.Receiver(), engine: e, options: options, log: options.Log.With().Str("worker", options.Name).Logger(),
		bodies: map[messages.Priority]*semaphore.Weighted{}, suspects: map[messages.Priority]*semaphore.Weighted{},
		started: make(chan struct{}), drainWanted: make(chan struct{}, 1), repairWanted: make(chan struct{}, 1),
		id: nuid.Next(), mailboxes: newMailboxes(), quota: newQuota(), writes: newWrites(),
	}
	models, device := e.Models(), e.Stats().Device
	w.models.Store(newOwnModels(models))
	w.self = queue.Heartbeat{
		ID: w.id, Name: options.Name, State: queue.Starting, Format: queue.Format, Model: models[0].Name, Aliases: models[0].Aliases, Models: models,
		Traits: map[string]string{"precision": models[0].Precision, "device": device.Name, "adapter_mode": string(device.AdapterMode)},
	}
	maps.Copy(w.self.Traits, options.Traits)
	w.meter.since = time.Now()
	w.work, w.giveUp = context.WithCancelCause(context.Background())
	w.puller = newPuller(q, e.BatchTokens(), func(j *heldJob) { go w.handle(w.work, j) }, w.requestRepair)
	w.marks = w.queue.NewMarks(w.withdrawMarked)
	for _, priority := range queue.Priorities {
		w.suspects[priority] = semaphore.NewWeighted(1)
		w.bodies[priority] = semaphore.NewWeighted(largestBodiesHeld * int64(max(options.Limits.TextBytes, options.Limits.ImageBytes)))
	}
	return w
}

// Run makes the queue's layout whole, and answers jobs until ctx ends or a drain is asked
// for. Then it finishes those that it holds and returns nil.
//
// If the device fails or hangs, or the drain runs out of time, Run hands its jobs back and says so.
// Calls to the engine may then be under way still.
func (w *Worker) Run(ctx context.Context) error {
	var loops sync.WaitGroup
	defer loops.Wait()
	defer w.giveUp(nil)
	leave, err := w.join(ctx, &loops)
	if err != nil {
		w.enter(queue.Stopped)
		if ctx.Err() != nil {
			return nil // it was asked to stop, and held nothing
		}
		return err
	}
	defer leave()
	for _, loop := range []func(context.Context){
		w.keepMembership, w.keepModels, w.keepMailboxes, w.puller.watch, w.reportProgress,
		w.watchHealth, w.probeBroker, w.repairLayout, w.sweepParked, w.catchUp,
	} {
		loops.Go(func() { loop(w.work) })
	}
	for _, c := range w.chores() {
		loops.Go(func() { w.doChore(w.work, c) })
	}
	close(w.started)
	w.log.Info().Str("model", w.Status().Model).Int("fleet", len(w.fleet.View().Workers)).Msg("ready for jobs")
	if unserved := w.fleet.View().Unserved("", w.models.Load().first.Kinds[0]); unserved != nil {
		w.log.Warn().Msg(unserved.Detail)
	}

	select {
	case <-ctx.Done():
		w.drain()
	case <-w.drainWanted:
		w.drain()
	case <-w.work.Done():
	}
	return w.stop()
}

// join sets up all that the worker needs at the broker, and takes its share of the partitions.
func (w *Worker) join(ctx context.Context, loops *sync.WaitGroup) (leave func(), err error) {
	if w.settings, err = w.queue.Ensure(ctx, w.options.Queue); err != nil {
		return nil, err
	}
	if w.fleet, err = w.queue.WatchFleet(w.work); err != nil {
		return nil, err
	}
	loops.Go(func() { w.marks.Follow(w.work, w.requestRepair) })
	// Without the others' answers it would claim too much for a moment, which does no harm.
	_ = w.queue.AwaitRollCall(ctx)
	if err := cmp.Or(ctx.Err(), queue.CheckPeers(w.fleet.Workers(), w.self.Models)); err != nil {
		return nil, err
	}
	if err := w.registerModels(ctx); err != nil {
		return nil, err
	}
	// What was withdrawn before this worker came is known ahead of its first job.
	if err := cmp.Or(w.marks.Sync(ctx), w.puller.listen()); err != nil {
		return nil, err
	}
	if w.arrivals, err = w.queue.FollowArrivals(w.work, w.settings); err != nil {
		return nil, err
	}
	_ = w.survey(ctx) // keepMailboxes tries again
	if leave, err = w.serveFleet(); err != nil {
		return nil, err
	}
	w.enter(queue.Ready)
	w.rebalance()
	return leave, nil
}

func (w *Worker) drain() {
	w.enter(queue.Draining)
	w.puller.stop()
	w.log.Info().Int("held", len(w.puller.heldJobs())).Msg("draining")
	select {
	case <-w.puller.emptied:
	case <-w.work.Done():
	case <-time.After(w.options.DrainTimeout):
		if len(w.puller.heldJobs()) > 0 {
			w.giveUp(fmt.Errorf("the drain took more than %s (worker.drain_timeout)", w.options.DrainTimeout))
		}
	}
}

// stop hands back whatever is still held. The pulls go first, or the jobs would come straight back.
func (w *Worker) stop() error {
	reason := context.Cause(w.work)
	w.giveUp(nil)
	w.enter(queue.Stopped)
	w.puller.cancel()
	held := w.puller.heldJobs()
	for _, j := range held {
		w.ack(j, ackHandBack)
	}
	if w.queue.Conn.IsConnected() {
		_ = w.queue.Conn.FlushTimeout(time.Second) // what is not heard comes again after the ack wait
	}
	if reason != nil && !errors.Is(reason, errAborted) {
		return fmt.Errorf("%w; handed back %d jobs", reason, len(held))
	}
	w.log.Info().Int("handed_back", len(held)).Msg("stopped")
	return nil
}

// Started is closed once the worker takes jobs. If Run fails before that, it never is.
func (w *Worker) Started() <-chan struct{} { return w.started }

// Drain asks Run to finish the jobs that it holds and return.
func (w *Worker) Drain() { signal(w.drainWanted) }

// Abort asks Run to hand its jobs back and return nil, without the second that a drain takes.
func (w *Worker) Abort() { w.giveUp(errAborted) }

// signal leaves a value in a channel that has room for one.
func signal(channel chan struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}
