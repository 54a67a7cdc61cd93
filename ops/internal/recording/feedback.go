package recording

import (
	"context"
	"encoding/json"
	"io"
	"math"
	"time"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/ops/internal/gateway"
	"github.com/s1q/s1q/ops/internal/jobfile"
)

type feedbackLine struct {
	Type     string          `json:"type"`
	Of       string          `json:"of"`
	Team     string          `json:"team,omitempty"`
	AtMS     float64         `json:"t_ms"`
	Expected json.RawMessage `json:"expected"`
}

// Label checks feedback against its request, and returns once it is in the file.
func (r *Recorder) Label(ctx context.Context, feedback gateway.Feedback) error {
	r.index.restoring.Do(func() { go r.index.restore(r.files) })
	select {
	case <-r.index.restored:
	case <-ctx.Done():
		return ctx.Err()
	}
	// The request may still be in the backlog.
	if err := r.inTurn(ctx, func() error { return nil }); err != nil {
		return err
	} else if r.stopped.Load() {
		return errEnded
	}
	key, err := r.checkFeedback(ctx, feedback)
	if err != nil {
		return err
	}
	return r.inTurn(ctx, func() error {
		_, err := r.write(feedbackLine{"feedback", key, feedback.Team, milliseconds(time.Since(r.began)), feedback.Expected})
		return err
	})
}

// inTurn runs an errand on the writing goroutine.
func (r *Recorder) inTurn(ctx context.Context, errand func() error) error {
	done := make(chan error, 1)
	for errands := r.errands; ; errands = nil {
		select {
		case errands <- func() { done <- errand() }:
		case err := <-done:
			return err
		case <-r.closed:
			return errEnded
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// checkFeedback returns the key of the request.
func (r *Recorder) checkFeedback(ctx context.Context, feedback gateway.Feedback) (key string, err error) {
	if err := r.readingBack.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer r.readingBack.Release(1)
	line, err := r.find(feedback)
	if err != nil {
		return "", err
	}
	const most = math.MaxInt32 // it was within the limits that held when it was answered
	job, err := messages.SurveyJob(line.Request, messages.JSON, messages.Limits{TextBytes: most, ImageBytes: most, Pixels: most, Questions: most, Nesting: most, ResultBytes: most})
	if err != nil {
		return "", err
	}
	if _, err := jobfile.ReadLabels(job, feedback.Expected); err != nil {
		return "", messages.Errorf(messages.CodeInvalid, "%v", err)
	}
	return line.KnownAs.Key, nil
}

// find takes an id that was used again in its episode to mean the last request, as stored results do.
func (r *Recorder) find(feedback gateway.Feedback) (found *requestLine, err error) {
	for _, at := range r.index.candidates(feedback.Team, feedback.Episode, feedback.ID) {
		line := r.readBack(at)
		names := line.KnownAs
		switch {
		case names == nil, !sameTeam(line.Team, feedback.Team):
		case names.ID != feedback.ID && names.RequestID != feedback.ID, feedback.Episode != "" && names.Episode != feedback.Episode:
		case found == nil:
			found = &line
		case names.ID != found.KnownAs.ID || names.Episode != found.KnownAs.Episode:
			return nil, gateway.ErrAmbiguousID
		}
	}
	if found == nil {
		return nil, gateway.ErrUnknownRequest
	}
	return found, nil
}

// readBack returns an empty line if its file has been moved away.
func (r *Recorder) readBack(at place) (line requestLine) {
	file, err := r.files.open(at.part)
	if err != nil {
		return line
	}
	defer file.Close()
	_ = json.NewDecoder(io.NewSectionReader(file, at.offset, math.MaxInt64-at.offset)).Decode(&line)
	return line
}
