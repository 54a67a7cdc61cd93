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
	pull func() (jobfile.Entry, error, bool)
	// Close releases the file.
	Close func()
}

// OpenSaved starts to read a file.
func OpenSaved(ctx context.Context, file jobfile.File, limits messages.Limits) *Saved {
	ctx, cancel := context.WithCancel(ctx)
	reader := jobfile.Run{Files: []jobfile.File{file}, Limits: limits}
	pull, stop := iter.Pull2(reader.Entries(ctx))
	return &Saved{name: file.Name, pull: pull, Close: func() { cancel(); stop() }}
}

// next returns the row's result, and an error if the file goes on with another job's.
func (s *Saved) next(r row) (*messages.Result, error) {
	entry, err, found := s.pull()
	if err != nil {
		return nil, err
	} else if !found {
		return nil, fmt.Errorf("%s ends before the result for %s", s.name, r.Place)
	}
	result, err := resultIn(entry)
	if err != nil {
		return nil, fmt.Errorf("line %d of %s: %w", entry.Line, s.name, err)
	}
	if digest := result.Meta.RequestSHA256; digest != "" && digest != r.digest {
		return nil, fmt.Errorf("line %d of %s is the result of another job than that on %s", entry.Line, s.name, r.Place)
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

// checkEnd returns an error if results are left.
func (s *Saved) checkEnd() error {
	entry, err, found := s.pull()
	if found && err == nil {
		return fmt.Errorf("%s has more results than there are jobs, from line %d", s.name, entry.Line)
	}
	return err
}
