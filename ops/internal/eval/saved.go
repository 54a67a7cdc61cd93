package eval

import (
	"context"
	"fmt"
	"iter"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/ops/internal/jobfile"
)

// Saved reads the results of an earlier run, in the order of their jobs: the output of eval,
// decide or submit, or the responses in a trace.
type Saved struct {
	name string
	rows jobfile.Run
	pull func() (jobfile.Entry, error, bool)
	// Close releases the file.
	Close func()
}

// OpenSaved starts to read a file with the results of some rows. A recording may be several files.
func OpenSaved(ctx context.Context, files []jobfile.File, rows jobfile.Run) *Saved {
	ctx, cancel := context.WithCancel(ctx)
	reader := jobfile.Run{Files: files, Limits: rows.Limits}
	pull, stop := iter.Pull2(reader.Entries(ctx))
	return &Saved{name: files[len(files)-1].Name, rows: rows, pull: pull, Close: func() { cancel(); stop() }}
}

// Next returns the row's result, and an error if the file goes on with another job's.
func (s *Saved) Next(row jobfile.Entry, job jobfile.Decoded) (*messages.Result, error) {
	entry, err, found := s.pull()
	if err != nil {
		return nil, err
	} else if !found {
		return nil, fmt.Errorf("%s ends before the result for %s", s.name, placeOf(row))
	}
	result, err := resultIn(entry)
	if err != nil {
		return nil, fmt.Errorf("line %d of %s: %w", entry.Line, entry.File, err)
	}
	if digest := result.Meta.RequestSHA256; digest != "" && !row.HasDigest(digest, job, s.rows.Screenshot, s.rows.Limits) {
		return nil, fmt.Errorf("line %d of %s is the result of another job than that on %s", entry.Line, entry.File, placeOf(row))
	}
	return result, nil
}

func resultIn(entry jobfile.Entry) (*messages.Result, error) {
	if !entry.Row.Recorded {
		return messages.DecodeResult(entry.Body, messages.JSON)
	}
	result, err := messages.DecodeResult(entry.Row.Response, messages.JSON)
	if err != nil { // a trace keeps the requests that timed out, and other servers' errors
		result = &messages.Result{Error: messages.Errorf(messages.CodeFailed, "the trace holds no answer")}
	}
	result.Meta.RequestSHA256 = messages.Digest(entry.Body)
	return result, nil
}

// CheckEnd returns an error if results are left.
func (s *Saved) CheckEnd() error {
	entry, err, found := s.pull()
	if found && err == nil {
		return fmt.Errorf("%s has more results than there are jobs, from line %d", entry.File, entry.Line)
	}
	return err
}
