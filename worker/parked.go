package worker

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
)

// Some jobs are delivered to nobody: those whose model has no worker, and those of a kind that no
// worker takes. The fleet's leader reads each of them once, and keeps what decides its fate. It
// forwards a job when its model is back. It refuses one that expires or is cancelled, or whose
// model is removed, which frees its room.
const (
	sweepInterval = 500 * time.Millisecond
	// A sweep reads and settles so many jobs at most, the latter for each route, so that no backlog holds up another.
	readsInASweep, settledInASweep = 2000, 256
)

// parkedJob is what the leader keeps of a job.
type parkedJob struct {
	sequence uint64
	route    queue.Route
	origin   queue.Origin
	deadline time.Time
	overflow bool // the body store has no room for it
	bytes    int64
}

// parking is the jobs on one subject of a stream that have been read so far.
type parking struct {
	stream, subject string
	created         time.Time // of the stream
	next            uint64
	jobs            []*parkedJob
}

// sweepParked does nothing unless this worker is the leader.
func (w *Worker) sweepParked(ctx context.Context) {
	kept := map[string]*parking{} // by stream and subject
	queue.Every(ctx, sweepInterval, func() {
		for more := true; more && ctx.Err() == nil; {
			before := kept
			kept, more = map[string]*parking{}, false
			for _, p := range w.parkings() {
				if before[p.stream+p.subject] != nil {
					p = before[p.stream+p.subject]
				}
				busy, err := w.sweep(ctx, p)
				if kept[p.stream+p.subject], more = p, more || busy && err == nil; err != nil && ctx.Err() == nil {
					w.log.Warn().Err(err).Msg("could not look after the jobs that have no worker")
				}
			}
		}
	})
}

// parkings lists the places that no worker pulls from.
func (w *Worker) parkings() []*parking {
	view := w.fleet.View()
	if !w.leads(view) {
		return nil
	}
	var parkings []*parking
	for _, subject := range w.queue.ParkedSubjects() {
		parkings = append(parkings, &parking{stream: w.queue.RoutedStream(), subject: subject})
	}
	for _, kind := range queue.Kinds {
		if !view.HasWorker(kind) {
			for _, priority := range queue.Priorities {
				parkings = append(parkings, &parking{stream: w.queue.At(priority).JobStream(kind), subject: ">"})
			}
		}
	}
	return parkings
}

// sweep reports whether it has left something for the next.
func (w *Worker) sweep(ctx context.Context, p *parking) (more bool, err error) {
	more, err = w.readParked(ctx, p)
	if err != nil {
		return false, err
	}
	var group errgroup.Group
	group.SetLimit(requestsAtOnce)
	var gone sync.Map
	view, settling := w.fleet.View(), map[queue.Route]int{}
	for _, job := range p.jobs {
		if !w.isDue(view, job) {
			continue
		}
		if settling[job.route]++; settling[job.route] > settledInASweep {
			more = true
			continue
		}
		group.Go(func() error {
			left, err := w.settle(ctx, p, job)
			gone.Store(job, left)
			return err
		})
	}
	err = group.Wait()
	if len(settling) > 0 {
		p.jobs = slices.DeleteFunc(p.jobs, func(job *parkedJob) bool {
			left, _ := gone.Load(job)
			return left == true
		})
	}
	return more, err
}

func (w *Worker) readParked(ctx context.Context, p *parking) (more bool, err error) {
	stream, err := w.queue.Describe(ctx, p.stream)
	if err != nil {
		return false, err
	}
	if !stream.Created.Equal(p.created) || stream.State.Msgs == 0 {
		p.created, p.next, p.jobs = stream.Created, 0, nil
	}
	// The mailboxes have their quota. A job stream's bodies must leave room for the other kind's.
	room := parkedRoom(queue.Usage{Bytes: w.settings.MaxBytes}).Bytes
	for _, job := range p.jobs {
		room -= job.bytes
	}
	for range readsInASweep {
		if stream.State.Msgs == 0 || p.next > stream.State.LastSeq {
			return false, nil
		}
		waiting, err := w.queue.NextWaiting(ctx, p.stream, p.subject, p.next)
		if err != nil {
			return false, err
		} else if waiting == nil {
			p.next = stream.State.LastSeq + 1
			return false, nil
		}
		j := newWaitingJob(waiting)
		job := &parkedJob{sequence: waiting.Sequence, route: waiting.Route, origin: waiting.Origin}
		_ = j.readDeadline(w.options.MaxJobAge) // settle finds the same
		if job.deadline = j.deadline; !j.key.routed && j.objectName != "" && w.findBody(ctx, j) == nil {
			if job.overflow = j.bodyBytes() > room; !job.overflow {
				job.bytes, room = j.bodyBytes(), room-j.bodyBytes()
			}
		}
		p.jobs, p.next = append(p.jobs, job), waiting.Sequence+1
	}
	return true, nil
}

func (w *Worker) isDue(view *queue.View, job *parkedJob) bool {
	if job.route.Worker == queue.NoWorker {
		if model, unknown := view.Resolve(job.route.Model, job.route.Kind); unknown != nil || model.Live {
			return true
		}
	}
	return job.overflow || time.Now().After(job.deadline) || w.marks.Cover(job.origin)
}

// errStillParked says that a job was not due after all.
var errStillParked = errors.New("the job's model has no worker")

// settle forwards or refuses a job, and reports whether it has left.
func (w *Worker) settle(ctx context.Context, p *parking, job *parkedJob) (left bool, err error) {
	waiting, err := w.queue.NextWaiting(ctx, p.stream, p.subject, job.sequence)
	if waiting == nil || waiting.Sequence != job.sequence {
		return err == nil, err
	}
	j := newWaitingJob(waiting)
	if err = w.check(ctx, j); err == nil {
		err = w.unpark(ctx, j, job)
	}
	j.answered = time.Now()
	if err = w.finish(ctx, j, nil, err); errors.Is(err, errStillParked) {
		return false, nil
	}
	return err == nil, err
}

func (w *Worker) unpark(ctx context.Context, j *heldJob, job *parkedJob) error {
	route := job.route
	if job.overflow {
		return messages.Errorf(messages.CodeOverloaded, "no worker takes %s jobs, and their share of the queue is full; send the job again later", route.Kind)
	} else if !j.key.routed {
		return errStillParked
	}
	view, model, err := w.resolve(ctx, route.Model, route.Kind)
	if err != nil {
		return err
	} else if !model.Live {
		return errStillParked
	}
	route.Mailbox = w.home(view, model.Name, route.Mailbox, j.origin.Episode)
	return w.forward(ctx, j, model.Name, route)
}

// refuseStrays finds the jobs that have no partition once they are the oldest of their stream. No
// search by subject can find them all.
func (w *Worker) refuseStrays(ctx context.Context) (count int, err error) {
	for _, priority := range queue.Priorities {
		for _, kind := range queue.Kinds {
			for ; ; count++ {
				oldest, err := w.queue.NextWaiting(ctx, w.queue.At(priority).JobStream(kind), ">", 1)
				if err != nil {
					return count, err
				} else if oldest == nil || oldest.Origin.Team == "" || publishable(oldest.Subject) {
					break
				}
				j := newWaitingJob(oldest)
				j.answered = time.Now()
				if err := w.finish(ctx, j, nil, w.check(ctx, j)); err != nil {
					return count, err
				}
			}
		}
	}
	return count, nil
}
