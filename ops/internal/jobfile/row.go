package jobfile

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/s1q/s1q/messages"
)

// Row is what a file says about a job, beside the job itself. All of it is optional.
type Row struct {
	Name     string          // its "id"
	Labels   json.RawMessage // its "expected", or the job's "x_expected"
	Response json.RawMessage // in a trace, the result that was recorded
	Recorded bool            // it is a line of a trace
}

const traceFormat = "s1-trace/1"

// rowReader takes the jobs of one file out of their rows.
type rowReader struct{ inTrace bool }

// unwrap leaves the bare job in the entry's Body. It returns false for the lines of a trace that hold none.
func (r *rowReader) unwrap(e *Entry) (isJob bool) {
	if !r.inTrace && !mentions(e.Body, `"request"`, `expected"`, `"format"`) {
		return true
	}
	row, isObject := parseObject(e.Body)
	if !isObject {
		return true
	}
	switch {
	case row.get("questions") != nil:
		e.Row.Name = row.text("x_id")
		e.takeLabels(row, nil)
	case row.get("request") != nil:
		e.Row = Row{Name: row.text("id"), Response: row.get("response"), Recorded: r.inTrace}
		e.Body, e.fault = row.get("request"), row.repeated()
		if job, isObject := parseObject(e.Body); isObject {
			if pictures := row.pictures(); len(pictures) > 0 {
				job = append(job, pictures...)
				e.Body = job.encode()
			}
			e.takeLabels(job, row)
		}
	case r.inTrace || row.text("format") == traceFormat:
		r.inTrace = true
		return row.text("type") == "request" || row.text("type") == ""
	}
	return true
}

var labelFields = []string{"expected", "x_expected"}

// takeLabels keeps them out of the body, so that correcting one does not make it another job.
func (e *Entry) takeLabels(job, row object) {
	labels := job.only(labelFields...)
	if len(labels) > 0 {
		e.Body = job.without(labelFields...).encode()
	}
	if labels = append(labels, row.only(labelFields...)...); len(labels) > 1 {
		e.fault = messages.Errorf(messages.CodeInvalid, "expected: the labels are given twice")
	} else if len(labels) == 1 {
		e.Row.Labels = labels[0].value
	}
}

// pictures returns those that a row holds outside its request, to which they belong.
func (o object) pictures() object {
	return slices.DeleteFunc(o.only("image", "images", "media", "assets"), func(f field) bool {
		return string(f.value) == "null" || string(bytes.Join(bytes.Fields(f.value), nil)) == "[]"
	})
}

// mentions spares most entries a second parsing.
func mentions(body []byte, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return bytes.Contains(body, []byte(word)) })
}
