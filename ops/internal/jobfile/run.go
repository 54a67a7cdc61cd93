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

// File is an input of a run. It is opened when its turn comes.
type File struct {
	Name string
	// Folder is where the names of picture files start from. Empty means the working folder.
	Folder string
	Open   func() (io.ReadCloser, error)
	// Size is that of a file that can be read again, and 0 for a stream.
	Size int64
}

// Stream returns a File that can be read once.
func Stream(name string, input io.Reader) File {
	return File{Name: name, Open: func() (io.ReadCloser, error) { return io.NopCloser(input), nil }}
}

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
	// Output receives the results. An *Output is resumed.
	Output io.Writer
	// MixModels lets a resumed output take the answers of another model than it holds.
	MixModels bool
	// Observe is told of each job in order, once its line is in the output.
	Observe func(Done)
	// Use, if set, is given each job and its result in order. An error ends the run.
	Use func(Entry, Decoded, *messages.Result) error

	feedback feedback // nil unless the labels are wanted
}

// Done describes one line of the output.
type Done struct {
	InputBytes int64
	Failure    *messages.Error
	Warnings   []string
	Earlier    bool // an earlier run wrote it
}

// task is an entry whose line is to be written.
type task struct {
	Entry
	earlier *messages.Result // its line in the output, if it has one
	job     Decoded          // set with earlier
}

type outcome struct {
	result *messages.Result // with an error, a gap
	done   Done
	err    error
	use    func() error // nil without Run.Use, so that no body is held longer than it must be
}

// Do returns nil when every job has its line, whether or not that is an error result. If ctx ends
// first, it still writes the results that have arrived, with a gap for each job before them that has none.
func (r *Run) Do(ctx context.Context) error {
	running, stop := context.WithCancel(ctx)
	defer stop()
	var inputErr, interruption error
	var gaps []*messages.Result
	tasks := func(yield func(task) bool) { inputErr = r.readUnanswered(running, yield) }
	for out := range fanout.Map(running, tasks, r.Concurrency, r.answer) {
		if out.err != nil && ctx.Err() != nil {
			gaps, interruption = append(gaps, out.result), out.err
			continue
		}
		if out.err == nil {
			out.err = r.write(gaps, out.result)
		}
		if gaps = nil; out.err == nil && out.use != nil {
			out.err = out.use()
		}
		if out.err != nil {
			stop() // the reader may be waiting for input
			return out.err
		}
		r.Observe(out.done)
	}
	return cmp.Or(interruption, inputErr)
}

func (r *Run) write(gaps []*messages.Result, result *messages.Result) error {
	if output, isFile := r.Output.(*Output); isFile && !r.MixModels {
		if err := output.checkModel(result); err != nil {
			return err
		}
	}
	for _, line := range append(gaps, result) {
		if err := writeLine(r.Output, line); err != nil {
			return err
		}
	}
	return nil
}

// readUnanswered yields the entries whose lines are not in the output yet, or are in its tail.
func (r *Run) readUnanswered(ctx context.Context, yield func(task) bool) error {
	output, resuming := r.Output.(*Output)
	line := 0
	for entry, err := range r.Entries(ctx) {
		next := task{Entry: entry}
		if line++; err == nil && resuming {
			err = r.findEarlier(output, &next, line)
			resuming = next.earlier != nil
		}
		switch {
		case err != nil:
			return err
		case resuming && !output.hasTail:
			if err := r.passOver(next); err != nil {
				return err
			}
		case !yield(next):
			return ctx.Err()
		}
	}
	if !resuming {
		return nil
	}
	extra, err := output.earlierResult()
	if extra != nil {
		return fmt.Errorf("cannot resume: %s has more results than there are jobs", output.file.Name())
	}
	return err
}

// findEarlier gives the task its line in the output, if there is one.
func (r *Run) findEarlier(output *Output, t *task, line int) (err error) {
	if t.earlier, err = output.earlierResult(); err != nil || t.earlier == nil {
		return err
	}
	t.job, _ = t.Decode(r.Screenshot, r.Limits) // a bad job has a body too
	if !t.HasDigest(t.earlier.Meta.RequestSHA256, t.job, r.Screenshot, r.Limits) {
		return fmt.Errorf("cannot resume: line %d of %s is the result of another job than that on line %d of %s",
			line, output.file.Name(), t.Line, t.File)
	}
	return nil
}

// passOver accounts for a line that stays where it is.
func (r *Run) passOver(t task) error {
	out := r.outcomeOf(t, t.earlier, t.job)
	if r.Observe(out.done); out.use == nil {
		return nil
	}
	return out.use()
}

// Entries yields the jobs of the Files, each taken out of its row.
func (r *Run) Entries(ctx context.Context) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for _, file := range r.Files {
			if !r.readFile(ctx, file, yield) {
				return
			}
		}
	}
}

// entriesOf reads through a pipe, as a read from a terminal or from another program cannot be interrupted.
func (r *Run) entriesOf(ctx context.Context, file File) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		reader, writer := io.Pipe()
		defer reader.Close()
		defer context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })()
		go func() {
			input, err := file.Open()
			if err == nil {
				defer input.Close()
				_, err = io.Copy(writer, input)
			}
			writer.CloseWithError(err)
		}()
		Read(file.Name, reader, max(r.Limits.TextBytes, r.Limits.ImageBytes))(yield)
	}
}

func (r *Run) readFile(ctx context.Context, file File, yield func(Entry, error) bool) (more bool) {
	rows := rowReader{feedback: r.feedback}
	var jobs int
	for entry, err := range r.entriesOf(ctx, file) {
		if entry.folder = file.Folder; err == nil && !rows.unwrap(&entry) {
			if err = r.feedback.check(entry, file); err == nil {
				continue
			}
		}
		if jobs++; !yield(entry, err) {
			return false
		}
	}
	return jobs > 0 || rows.inTrace && len(r.Files) > 1 || yield(Entry{File: file.Name, Line: 1, Body: []byte{}}, nil) // a trace of no requests
}

func (r *Run) answer(ctx context.Context, t task) outcome {
	if t.earlier != nil && !isGap(t.earlier) {
		return r.outcomeOf(t, t.earlier, t.job)
	}
	job, err := t.Decode(r.Screenshot, r.Limits)
	var result *messages.Result
	if err == nil {
		result, err = r.Answer(ctx, job)
	}
	if failure, ofTheJob := errors.AsType[*messages.Error](err); ofTheJob && ctx.Err() == nil {
		result = &messages.Result{Error: failure, Meta: messages.Meta{Episode: job.Episode, ID: job.ID}}
	} else if err != nil {
		return outcome{result: gap(t.Entry, job), err: fmt.Errorf("line %d of %s: %w", t.Line, t.File, err)}
	}
	result.Warn(job.Warnings...)
	t.name(result, job)
	if result.Error != nil {
		result.Error = t.Locate(result.Error)
	}
	if result.Meta.RequestSHA256 == "" {
		result.Meta.RequestSHA256 = messages.Digest(job.Body) // resuming goes by it
	}
	return r.outcomeOf(t, result, job)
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

func (r *Run) outcomeOf(t task, result *messages.Result, job Decoded) outcome {
	out := outcome{result: result, done: Done{InputBytes: t.Size, Failure: result.Error, Warnings: result.Warnings, Earlier: result == t.earlier}}
	if r.Use != nil {
		out.use = func() error { return r.Use(t.Entry, job, result) }
	}
	return out
}
