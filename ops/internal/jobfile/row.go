package jobfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/s1q/s1q/messages"
)

// Row is what a file says about a job, beside the job itself. All of it is optional.
type Row struct {
	Name   string          // its "id"
	Labels json.RawMessage // an object of the right answers, by question

	Cells    any   // of a table's row, as its reader keeps them
	BadLabel error // a cell that fits no option

	Recorded bool            // it is a line of a trace
	Response json.RawMessage // the result that was recorded
	Group    string          // the episode in which it was
	Think    time.Duration   // how long the agent took before it

	beside object // the fields next to its "request"
}

const traceFormat = "s1-trace/1"

// rowReader takes the jobs of one file out of their rows.
type rowReader struct {
	inTrace  bool
	feedback feedback
}

// unwrap leaves the bare job in the entry's Body. It returns false for the lines of a trace that hold none.
func (r *rowReader) unwrap(e *Entry) (isJob bool) {
	if !r.inTrace && !mentions(e.Body, `"request"`, `expected"`, `"format"`, `"id"`, `"label`, `"feedback"`) {
		return true
	}
	row, isObject := parseObject(e.Body)
	if !isObject {
		return true
	}
	// A filter may have dropped a trace's header.
	r.inTrace = r.inTrace || row.get(knownAs) != nil
	switch {
	case row.get("questions") != nil, isJevBenchRow(row):
		e.unwrapJob(row)
	case row.get("request") != nil:
		e.unwrapRequest(row.without(knownAs), r.inTrace)
		r.feedback.label(e, row)
	case isFeedback(row):
		e.feedback = row
		return false
	case r.inTrace || row.text("format") == traceFormat:
		r.inTrace = true
		return row.text("type") == "request" || row.text("type") == ""
	}
	return true
}

// unwrapJob reads a row that is the job itself.
func (e *Entry) unwrapJob(row object) {
	meta, _ := parseObject(row.get("_meta"))
	e.Row.Name, e.fault = cmp.Or(row.text("id"), meta.text("id"), row.text("x_id")), row.repeated()
	job := e.takeLabels(row, nil)
	e.rewrite(job, e.takeQuestionLabels(e.fromJevBench(job)).without("id", "_meta"))
}

func (e *Entry) unwrapRequest(row object, recorded bool) {
	e.Row = Row{Name: row.text("id"), Recorded: recorded, Response: row.get("response"), Group: row.text("group")}
	var thinkMS float64
	_ = json.Unmarshal(row.get("think_ms"), &thinkMS) // an episode's first step has none
	e.Row.Think = time.Duration(thinkMS * float64(time.Millisecond))
	e.Body, e.fault = row.get("request"), row.repeated()
	job, isObject := parseObject(e.Body)
	if !isObject {
		return
	}
	if pictures := row.pictures(); len(pictures) > 0 {
		job = append(job, pictures...)
		e.Body = job.encode()
	}
	job = e.takeLabels(job, row)
	whole := e.takeQuestionLabels(job)
	// What was meant for the job joins it, to be read or refused there.
	for _, f := range row.without(slices.Concat([]string{"request", "response", "id"}, labelFields, pictureFields)...) {
		if recorded && f.key == "think_ms" {
			continue // only some steps have it, so it would pass for stray labels
		}
		if messages.IgnoresField(f.key, f.value) || recorded && f.key == "model" { // which says who answered
			e.Row.beside = append(e.Row.beside, f)
		} else if !bytes.Equal(job.get(f.key), f.value) {
			whole = append(whole, f)
		}
	}
	e.rewrite(job, whole)
}

// rewrite makes the job after the entry's Body, if that differs from the job before.
func (e *Entry) rewrite(before, after object) {
	if !slices.EqualFunc(before, after, func(a, b field) bool { return a.key == b.key && bytes.Equal(a.value, b.value) }) {
		e.former, e.Body = e.Body, after.encode()
	}
}

// UnreadFields names the fields of the row and of its job that mean nothing to s1q.
func (e Entry) UnreadFields() (names []string) {
	job, _ := parseObject(e.Body)
	for _, f := range slices.Concat(e.Row.beside, job) {
		if string(f.value) != "null" && messages.IgnoresField(f.key, f.value) {
			names = append(names, f.key)
		}
	}
	return names
}

var pictureFields = []string{"image", "images", "media", "assets"}

// pictures returns those that a row holds outside its request, to which they belong.
func (o object) pictures() object {
	return slices.DeleteFunc(o.only(pictureFields...), func(f field) bool {
		return string(f.value) == "null" || string(bytes.Join(bytes.Fields(f.value), nil)) == "[]"
	})
}

// mentions spares most entries a second parsing.
func mentions(body []byte, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return bytes.Contains(body, []byte(word)) })
}
