package jobfile

import (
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
	Answer func(context.Context, Job) (*messages.Result, error)
	// Output receives the results. An *Output is resumed.
	Output io.Writer
	// Observe is told of each job in order, once its line is in the output.
	Observe func(Done)
	// Use, if set, is given each job and its result in order. An error ends the run.
	Use func(Entry, Job, *messages.Result) error
}

// Done describes one line of the output.
type Done struct {
	InputBytes int64
	Failure    *messages.Error
	Earlier    bool // an earlier run wrote it
}

type outcome struct {
	result *messages.Result
	size   int64
	err    error
	use    func() error // nil without Run.Use, so that no body is held longer than it must be
}

// Do returns nil when every job has its line, whether or not that is an error result.
func (r *Run) Do(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var inputErr error
	entries := func(yield func(Entry) bool) { inputErr = r.readUnanswered(ctx, yield) }
	for out := range fanout.Map(ctx, entries, r.Concurrency, r.answer) {
		if out.err == nil {
			_, out.err = r.Output.Write(append(out.result.Encode(messages.JSON), '\n'))
		}
		if out.err == nil && out.use != nil {
			out.err = out.use()
		}
		if out.err != nil {
			stop() // the reader may be waiting for input
			return out.err
		}
		r.Observe(Done{InputBytes: out.size, Failure: out.result.Error})
	}
	return inputErr
}

// readUnanswered yields the entries that have no result in the output yet.
func (r *Run) readUnanswered(ctx context.Context, yield func(Entry) bool) error {
	output, resuming := r.Output.(*Output)
	for entry, err := range r.Entries(ctx) {
		if err == nil && resuming {
			resuming, err = r.hasEarlierResult(output, entry)
		}
		if err != nil {
			return err
		}
		if !resuming && !yield(entry) {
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

func (r *Run) hasEarlierResult(output *Output, entry Entry) (bool, error) {
	result, err := output.earlierResult()
	if err != nil || result == nil {
		return false, err
	}
	job, _ := entry.Decode(r.Screenshot, r.Limits) // a bad job has a body too
	if result.Meta.RequestSHA256 != messages.Digest(job.Body) {
		return false, fmt.Errorf("cannot resume: line %d of %s is the result of another job than that on line %d of %s",
			output.lines, output.file.Name(), entry.Line, entry.File)
	}
	r.Observe(Done{InputBytes: entry.Size, Failure: result.Error, Earlier: true})
	if r.Use != nil {
		return true, r.Use(entry, job, result)
	}
	return true, nil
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

// readFile reads through a pipe, as a read from a terminal or from another program cannot be interrupted.
func (r *Run) readFile(ctx context.Context, file File, yield func(Entry, error) bool) (more bool) {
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
	var rows rowReader
	var jobs int
	for entry, err := range Read(file.Name, reader, max(r.Limits.TextBytes, r.Limits.ImageBytes)) {
		if entry.folder = file.Folder; err == nil && !rows.unwrap(&entry) {
			continue
		}
		if jobs++; !yield(entry, err) {
			return false
		}
	}
	return jobs > 0 || yield(Entry{File: file.Name, Line: 1, Body: []byte{}}, nil) // a trace of no requests
}

func (r *Run) answer(ctx context.Context, entry Entry) outcome {
	job, err := entry.Decode(r.Screenshot, r.Limits)
	var result *messages.Result
	if err == nil {
		result, err = r.Answer(ctx, job)
	}
	if failure, ofTheJob := errors.AsType[*messages.Error](err); ofTheJob && ctx.Err() == nil {
		result = &messages.Result{Error: failure, Meta: messages.Meta{Episode: job.Episode, ID: job.ID}}
	} else if err != nil {
		return outcome{err: fmt.Errorf("line %d of %s: %w", entry.Line, entry.File, err)}
	}
	result.Warn(job.Warnings...)
	if result.Error != nil {
		result.Error = entry.Locate(result.Error)
	}
	if result.Meta.RequestSHA256 == "" {
		result.Meta.RequestSHA256 = messages.Digest(job.Body) // resuming goes by it
	}
	out := outcome{result: result, size: entry.Size}
	if r.Use != nil {
		out.use = func() error { return r.Use(entry, job, result) }
	}
	return out
}
