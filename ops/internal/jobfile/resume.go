package jobfile

import (
	"context"
	"fmt"

	"github.com/s1q/s1q/messages"
)

// gap returns the line of a job that an interruption left unanswered. It keeps later results on their own lines.
func gap(entry Entry, job Decoded) *messages.Result {
	return &messages.Result{
		Error: entry.Locate(messages.Errorf(messages.CodeCancelled, "interrupted before it was answered")),
		Meta:  messages.Meta{Episode: job.Episode, ID: job.ID, RequestSHA256: messages.Digest(job.Body)},
	}
}

// isFinal is true for an answer, for a job that someone cancelled in the queue, and for one that
// has cost the workers its deliveries. Any other error may pass, be it that of a model's name or a limit.
func isFinal(result *messages.Result) bool {
	failure := result.Error
	return failure == nil || failure.Code == messages.CodeFailed || failure.Code == messages.CodeCancelled && result.Meta.Worker != ""
}

// earlierResult reads a task's line in the output, and says whether the job is still the one that got it.
func (r *Run) earlierResult(t task, job Decoded) (result *messages.Result, same bool, err error) {
	if result, err = messages.DecodeResult(t.earlier, messages.JSON); err != nil {
		return nil, false, fmt.Errorf("line %d of %s: %w", t.number, r.Output.(*Output).path, err)
	}
	return result, t.HasDigest(result.Meta.RequestSHA256, job, r.Screenshot, r.Limits), nil
}

// keptResult returns a task's earlier result, or nil if the job is to be answered again.
func (r *Run) keptResult(t task, job Decoded) (*messages.Result, error) {
	result, same, err := r.earlierResult(t, job)
	switch {
	case err != nil:
		return nil, err
	case same && isFinal(result):
		return result, nil
	case same, result.Error != nil, r.corrections:
		return nil, nil //nolint:nilerr // a job's error is a reason to send it again
	default:
		return nil, fmt.Errorf("cannot resume: line %d of %s is the result of another job than that on line %d of %s",
			t.number, r.Output.(*Output).path, t.Line, t.File)
	}
}

// AllowCorrections has rows answered again that have changed since their answers. It refuses if
// most of the first ones have, since the output is then another run's.
func (r *Run) AllowCorrections(ctx context.Context) error {
	const compared = 1000
	var answered, changed int
	var first task
	for t, err := range r.tasks(ctx) {
		if err != nil {
			return err
		} else if t.earlier == nil || answered == compared {
			break
		}
		job, _ := t.Decode(r.Screenshot, r.Limits) // a bad job has a body too
		result, same, err := r.earlierResult(t, job)
		if err != nil {
			return err
		} else if result.Error != nil {
			continue
		}
		if answered++; !same {
			if changed++; changed == 1 {
				first = t
			}
		}
	}
	if 2*changed > answered {
		return fmt.Errorf("cannot resume: from line %d of %s on, most rows are not those that %s answers; the questions or --state differ, or rows were added, removed or sorted",
			first.Line, first.File, r.Output.(*Output).path)
	}
	r.corrections = true
	return nil
}
