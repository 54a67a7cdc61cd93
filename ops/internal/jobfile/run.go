package jobfile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/fanout"
)

// Run answers the jobs of some files, and writes one result a line in the same order.
// Its memory depends on Concurrency and not on the number of jobs.
type Run struct {
	Files       []File
	Screenshot  []byte // if not nil, the state of every job
	Limits      messages.Limits
	Concurrency int

	// Answer is called concurrently. A *messages.Error becomes the job's result; any other
	// error ends the run before that job's line.
	Answer func(context.Context, Decoded) (*messages.Result, error)
	// Output receives the results, unless it is nil. An *Output is resumed.
	Output io.Writer
	// MixModels lets a resumed output take the answers of another model than it holds.
	MixModels bool
	// Show, if set, is given each line once it is in the output, gaps included. An error ends the run.
	Show func(Entry, *messages.Result) error
	// Use, if set, is given each job and its result in order. An error ends the run.
	Use func(Entry, Decoded, *messages.Result) error
	// Observe is told of each job after that.
	Observe func(Done)

	feedback    feedback // nil unless the labels are wanted
	corrections bool
}

// Done describes one line of the output.
type Done struct {
	Failure  *messages.Error
	Warnings []string
	Earlier  bool // an earlier run wrote it
}

// task is an entry whose line is to be written.
type task struct {
	Entry
	number  int    // of that line
	earlier []byte // the line, if an earlier run wrote one
}

type outcome struct {
	task
	job    Decoded
	result *messages.Result // with an error, a gap or nil
	kept   bool             // it is the earlier line's
	err    error
}

// Do returns nil when every job has its line, whether or not that is an error result. If ctx ends
// first, it still writes the results that have arrived, with a gap for each job before them that has none.
func (r *Run) Do(ctx context.Context) error {
	running, stop := context.WithCancel(ctx)
	defer stop()
	var inputErr, interruption error
	var waiting []outcome
	tasks := func(yield func(task) bool) {
		for t, err := range r.tasks(running) {
			if inputErr = err; err != nil {
				return
			} else if !yield(t) {
				inputErr = running.Err()
				return
			}
		}
	}
	for out := range fanout.Map(running, tasks, r.Concurrency, r.answer) {
		if waiting = append(waiting, out); out.err != nil && out.result != nil && ctx.Err() != nil {
			interruption = out.err
			continue
		}
		if err := r.finish(waiting); err != nil {
			stop() // the reader may be waiting for input
			return err
		}
		waiting = waiting[:0]
	}
	return cmp.Or(interruption, inputErr)
}

// finish writes a job's line, after those of any gaps.
func (r *Run) finish(outcomes []outcome) error {
	last := outcomes[len(outcomes)-1]
	if last.err != nil {
		return last.err
	}
	if output, isFile := r.Output.(*Output); isFile && !r.MixModels && !last.kept {
		if err := output.checkModel(last.result); err != nil {
			return err
		}
	}
	for _, out := range outcomes {
		if err := r.write(out); err != nil {
			return err
		}
	}
	if r.Use != nil {
		if err := r.Use(last.Entry, last.job, last.result); err != nil {
			return err
		}
	}
	r.Observe(Done{Failure: last.result.Error, Warnings: last.result.Warnings, Earlier: last.kept})
	return nil
}

func (r *Run) write(out outcome) (err error) {
	line := out.earlier
	if !out.kept && r.Output != nil {
		line = append(Printable(out.result.Encode(messages.JSON)), '\n')
	}
	if output, isFile := r.Output.(*Output); isFile {
		err = output.put(line, out.earlier)
	} else if r.Output != nil {
		_, err = r.Output.Write(line)
	}
	if err == nil && r.Show != nil {
		err = r.Show(out.Entry, out.result)
	}
	return err
}

// tasks pairs the entries with the lines of earlier runs.
func (r *Run) tasks(ctx context.Context) iter.Seq2[task, error] {
	return func(yield func(task, error) bool) {
		earlier := func() ([]byte, error) { return nil, nil }
		output, isFile := r.Output.(*Output)
		if isFile {
			earlier = output.earlier()
		}
		var t task
		for entry, err := range r.Entries(ctx) {
			if t = (task{Entry: entry, number: t.number + 1}); err == nil {
				t.earlier, err = earlier()
			}
			if !yield(t, err) {
				return
			}
		}
		if isFile && output.lines > t.number {
			yield(task{}, fmt.Errorf("cannot resume: %s has more results than there are jobs", output.path))
		}
	}
}

func (r *Run) answer(ctx context.Context, t task) outcome {
	job, invalid := t.Decode(r.Screenshot, r.Limits)
	out := outcome{task: t, job: job}
	if t.earlier != nil {
		out.result, out.err = r.keptResult(t, job)
		out.kept = out.result != nil
	}
	if !out.kept && out.err == nil {
		out.result, out.err = r.resultOf(ctx, t, job, invalid)
	}
	if r.Use == nil { // so that no body is held longer than it must be
		out.Entry, out.job = Entry{Row: Row{Cells: t.Row.Cells}}, Decoded{}
	}
	return out
}

func (r *Run) resultOf(ctx context.Context, t task, job Decoded, err error) (result *messages.Result, _ error) {
	if err == nil {
		result, err = r.Answer(ctx, job)
	}
	if failure, ofTheJob := errors.AsType[*messages.Error](err); ofTheJob && ctx.Err() == nil {
		result = &messages.Result{Error: failure, Meta: messages.Meta{Episode: job.Episode, ID: job.ID}}
	} else if err != nil {
		return gap(t.Entry, job), fmt.Errorf("line %d of %s: %w", t.Line, t.File, err)
	}
	result.Warn(job.Warnings...)
	t.name(result, job)
	if result.Error != nil {
		result.Error = t.Locate(result.Error)
	}
	if result.Meta.RequestSHA256 == "" {
		result.Meta.RequestSHA256 = messages.Digest(job.Body) // resuming goes by it
	}
	return result, nil
}

// name gives a result its row's id. That is not the job's id on NATS, which has rules of its own and
// would keep Ctrl-C from withdrawing the job.
func (t task) name(result *messages.Result, job Decoded) {
	switch name := t.Row.Name; {
	case name == "", name == job.ID, t.Row.Recorded:
	case job.ID == "":
		result.Meta.ID = name
	default:
		result.Warn("id: the result carries the job's x_id in its place")
	}
}
