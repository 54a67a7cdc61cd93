// Package worker takes jobs from the queue, has an engine decide them, stores the results and
// acknowledges the jobs. It is not a public API.
//
// A job passes through puller.go, answer.go, route.go and results.go. Workers share the partitions
// out among themselves from their heartbeats alone (membership.go); a wrong view of the fleet costs
// cache hits, never jobs.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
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
	ReplyPrefixes []string // nil means _INBOX. and the namespace's reply.
	OwnerOnly     bool     // never serve as a standby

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
	return o
}

// Worker answers the jobs of one queue with one engine. It runs once.
type Worker struct {
	queue   *queue.Queue
	engine  Engine
	options Options
	log     zerolog.Logger

	id        string
	layout    queue.Layout
	fleet     *queue.Fleet
	models    atomic.Pointer[ownModels]
	mailboxes *mailboxes
	writes    *writes
	stalled   atomic.Bool
	puller    *puller
	marks     *queue.Marks
	bodies    map[messages.Priority]*semaphore.Weighted // the bytes of large ones in memory
	suspects  *semaphore.Weighted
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
		queue: q, engine: e, options: options, log: options.Log.With().Str("worker", options.Name).Logger(),
		bodies: map[messages.Priority]*semaphore.Weighted{}, suspects: semaphore.NewWeighted(1),
		started: make(chan struct{}), drainWanted: make(chan struct{}, 1), repairWanted: make(chan struct{}, 1),
		id: nuid.Next(), mailboxes: newMailboxes(), writes: newWrites(),
	}
	models, device := e.Models(), e.Stats().Device
	w.models.Store(newOwnModels(models))
	w.self = queue.Heartbeat{
		ID: w.id, Name: options.Name, State: queue.Starting, Model: models[0].Name, Aliases: models[0].Aliases, Models: models,
		Traits: map[string]string{"precision": models[0].Precision, "device": device.Name, "adapter_mode": string(device.AdapterMode)},
	}
	maps.Copy(w.self.Traits, options.Traits)
	w.meter.since = time.Now()
	w.work, w.giveUp = context.WithCancelCause(context.Background())
	w.puller = newPuller(q, e.BatchTokens(), func(j *heldJob) { go w.handle(w.work, j) }, w.requestRepair)
	w.marks = q.NewMarks(w.withdrawMarked)
	for _, priority := range queue.Priorities {
		w.bodies[priority] = semaphore.NewWeighted(largestBodiesHeld * int64(max(options.Limits.TextBytes, options.Limits.ImageBytes)))
	}
	return w
}

// Run creates the queue's assets if need be, and answers jobs until ctx ends or a drain is asked
// for. Then it finishes those that it holds and returns nil.
//
// If the device fails or hangs, or the drain runs out of time, Run hands its jobs back and says so.
// Calls to the engine may then be under way still.
func (w *Worker) Run(ctx context.Context) error {
	var loops sync.WaitGroup
	defer loops.Wait()
	defer w.giveUp(nil)
	leave, err := w.join(ctx)
	if err != nil {
		w.enter(queue.Stopped)
		if ctx.Err() != nil {
			return nil // it was asked to stop, and held nothing
		}
		return err
	}
	defer leave()
	loops.Go(func() { w.keepMembership(w.work) })
	loops.Go(func() { w.keepModels(w.work) })
	loops.Go(func() { w.puller.watch(w.work) })
	loops.Go(func() { w.reportProgress(w.work) })
	loops.Go(func() { w.watchHealth(w.work) })
	loops.Go(func() { w.probeBroker(w.work) })
	loops.Go(func() { w.repairAssets(w.work) })
	loops.Go(func() { w.tidy(w.work, reclaimInterval, "bodies that no job names", w.reclaimBodies) })
	loops.Go(func() {
		w.tidy(w.work, leftoverInterval, "finished jobs that the broker had kept", w.queue.RedeliverLeftovers)
	})
	if w.layout.Has(queue.Cancels) {
		loops.Go(func() { w.marks.Follow(w.work, w.requestRepair) })
	}
	if w.layout.Has(queue.Routing) {
		loops.Go(func() { w.keepMailboxes(w.work) })
	}
	close(w.started)
	w.log.Info().Str("model", w.Status().Model).Int("fleet", len(w.fleet.View().Workers)).Msg("ready for jobs")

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
func (w *Worker) join(ctx context.Context) (leave func(), err error) {
	if w.fleet, err = w.queue.WatchFleet(w.work); err != nil {
		return nil, err
	}
	// Without the others' answers it would claim too much for a moment, which does no harm.
	var rollCall sync.WaitGroup
	rollCall.Go(func() { _ = w.queue.AwaitRollCall(ctx) })
	if w.layout, err = w.queue.Ensure(ctx, w.options.Queue); err != nil {
		return nil, err
	}
	if err := errors.Join(w.readMarks(ctx), w.puller.listen()); err != nil {
		return nil, err
	}
	rollCall.Wait()
	if err := w.registerModels(ctx); err != nil {
		return nil, err
	}
	if w.awaitOlderModels(ctx); ctx.Err() != nil {
		return nil, ctx.Err()
	}
	for part, reason := range w.layout.Lacks {
		w.log.Warn().Err(reason).Msgf("running without %s; to have it, give the broker this release's permissions or more room, and restart the worker", part)
	}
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
