package worker

import (
	"context"
	"errors"
	"time"

	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/messages"
)

// handle takes a job from its delivery to its ack. The context ends only when the worker gives up
// all that it holds, and then the job stays held, for Run to hand back.
func (w *Worker) handle(ctx context.Context, j *heldJob) {
	w.arrivals.NoteTeam(ctx, j.origin.Team)
	result, err := w.answer(ctx, j)
	j.answered = time.Now()
	w.puller.computed(j)
	switch err = w.finish(ctx, j, result, err); {
	case ctx.Err() != nil && err != nil:
		return
	case err != nil:
		j.describe(w.log.Warn()).Err(err).Msg("handed a job back")
		w.ack(j, ackTryLater)
	}
	w.puller.release(j)
}

// answer returns a result, a *messages.Error that stands for one, errForwarded, or a fault that
// another try may not meet.
func (w *Worker) answer(ctx context.Context, j *heldJob) (*messages.Result, error) {
	if err := w.check(ctx, j); err != nil {
		return nil, err
	}
	endTry, err := w.beginTry(ctx, j)
	if err != nil {
		return nil, err
	}
	defer endTry()
	body, free, err := w.readBody(ctx, j)
	if err != nil {
		return nil, err
	}
	defer free()
	job, err := w.decode(j, body)
	if err != nil {
		return nil, err
	}
	for {
		if j.model, err = w.route(ctx, j, job); err != nil {
			return nil, err
		}
		if result, err := w.decide(ctx, j, job); !errors.Is(err, engine.ErrModelGone) {
			return result, err
		}
		w.refreshModels()
	}
}

// decide runs a redelivered job alone, so that one which breaks the device takes no other with it.
func (w *Worker) decide(ctx context.Context, j *heldJob, job *messages.Job) (*messages.Result, error) {
	ctx, cancel := context.WithDeadline(ctx, j.deadline)
	defer cancel()
	defer context.AfterFunc(j.wanted, cancel)()
	waited := max(0, time.Since(j.published()))
	result, err := w.engine.Decide(ctx, engine.Request{
		Job: job, Model: j.model, Episode: j.origin.Episode, Priority: j.key.priority, Alone: j.deliveries > 1,
		Team: j.origin.Team, Share: w.fleet.View().Share(j.origin.Team), Times: &j.times, Sized: j.setTokens,
	})
	if errors.Is(err, context.Canceled) && j.wanted.Err() != nil {
		return nil, errWithdrawn
	} else if err != nil {
		if !isRefusal(err) && !errors.Is(err, engine.ErrModelGone) {
			w.giveUp(err)
		}
		return nil, err
	}
	w.puller.estimator.learn(j, result)
	result.Meta.QueueMS += float64(waited.Microseconds()) / 1000
	return result, nil
}

// withdrawMarked takes from the engine what new marks cover. A job that arrives later finds them itself.
func (w *Worker) withdrawMarked() {
	for _, j := range w.puller.heldJobs() {
		if w.marks.Cover(j.origin) {
			j.withdraw()
		}
	}
}

// isRefusal reports whether an error is the job's result.
func isRefusal(err error) bool {
	_, is := errors.AsType[*messages.Error](err)
	return is
}
