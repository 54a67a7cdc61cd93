package worker

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
)

var errWithdrawn = messages.Errorf(messages.CodeCancelled, "the job was withdrawn before it was answered")

// readMarks learns what was withdrawn before this worker came, ahead of its first job.
func (w *Worker) readMarks(ctx context.Context) error {
	if !w.layout.Has(queue.Cancels) {
		return nil
	}
	err := w.marks.Sync(ctx)
	if errors.Is(err, nats.ErrPermissionViolation) {
		w.layout.Lacks[queue.Cancels] = err
		return nil
	}
	return err
}

func (w *Worker) withdrawn(j *heldJob) bool {
	return w.marks.Cover(j.origin.Stream, j.published(), j.origin.Episode, j.origin.ID)
}

// withdrawMarked takes from the engine what new marks cover. A job that arrives later finds them itself.
func (w *Worker) withdrawMarked() {
	for _, j := range w.puller.heldJobs() {
		if w.withdrawn(j) {
			j.withdraw()
		}
	}
}
