package jobfile

import (
	"context"
	"fmt"
	"iter"
)

// In a recording, a line of feedback comes some time after its request, perhaps in a later file.
// It is "of" the key that the request is known as.
const knownAs = "known_as"

// feedback has the labels of recorded requests, by their keys.
type feedback map[string]object

func isFeedback(row object) bool { return row.text("type") == "feedback" && row.get("of") != nil }

// ReadFeedback makes the feedback in the run's recordings the labels of their requests.
func (r *Run) ReadFeedback(ctx context.Context) error {
	r.feedback = feedback{}
	for _, file := range r.Files {
		if file.Size == 0 || file.Table != nil {
			continue
		}
		if err := r.feedback.read(r.linesOf(ctx, file)); err != nil {
			return err
		}
	}
	return nil
}

func (f feedback) read(entries iter.Seq2[Entry, error]) error {
	for entry, err := range entries {
		if err != nil {
			return err
		}
		if !mentions(entry.Body, `"feedback"`) {
			continue
		}
		if row, _ := parseObject(entry.Body); isFeedback(row) {
			labels, _ := parseObject(row.get("expected"))
			f[row.text("of")] = f[row.text("of")].overlaid(labels)
		}
	}
	return nil
}

// overlaid returns the object with each of these fields in the place of any of its name.
func (o object) overlaid(fields object) object {
	for _, f := range fields {
		o = append(o.without(f.key), f)
	}
	return o
}

// label gives a recorded request its feedback. Labels that were written into its own line count for more.
func (f feedback) label(e *Entry, row object) {
	names, _ := parseObject(row.get(knownAs))
	labels := f[names.text("key")]
	own, isObject := parseObject(e.Row.Labels)
	if labels != nil && e.fault == nil && (isObject || e.Row.Labels == nil) {
		e.Row.Labels = labels.overlaid(own).encode()
	}
}

// check refuses feedback that ReadFeedback could not look ahead for.
func (f feedback) check(e Entry, file File) error {
	if f == nil || e.feedback == nil || file.Size > 0 {
		return nil
	}
	return fmt.Errorf("line %d of %s is feedback on an earlier line, which a pipe cannot go back to; name the recording's file, gzipped or plain", e.Line, e.File)
}
