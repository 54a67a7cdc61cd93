// Package jobfile reads files of jobs as people save them, and keeps the file of their results.
package jobfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/s1q/s1q/messages"
)

// Entry is the text of one job, which may turn out to be no job at all.
type Entry struct {
	File string
	Line int    // where it starts, from 1
	Body []byte // in UTF-8; nil if it was over the limit
	Row  Row

	former   []byte          // the Body with its row's id and its questions' labels still in it, if it had any
	feedback object          // the line, if it is feedback and no job
	folder   string          // where the picture files that it names are
	fault    *messages.Error // of the row or the array around the job
	// A broken or overlong entry may have swallowed others.
	jobs, lastLine int
}

// Read yields the entries of a file, holding one at a time and at most maxBytes of it.
// The jobs may be one a line, pretty-printed, or in one array; in UTF-8 or UTF-16;
// gzipped or plain.
// A broken one does not take the following ones with it. A file with nothing in it, as a
// failed export leaves, yields one empty entry, so that it does not pass for a success.
func Read(file string, input io.Reader, maxBytes int) iter.Seq2[Entry, error] {
	return split(file, input, maxBytes, true)
}

// Split is Read for objects that need not be jobs.
func Split(file string, input io.Reader, maxBytes int) iter.Seq2[Entry, error] {
	return split(file, input, maxBytes, false)
}

func split(file string, input io.Reader, maxBytes int, ofJobs bool) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		text, err := OpenText(input)
		if ofJobs && (errors.Is(err, errParquet) || err == nil && startsAsTable(file, text)) {
			yield(Entry{}, fmt.Errorf("%s %w", file, ErrTable))
			return
		} else if err != nil {
			yield(Entry{}, fmt.Errorf("reading %s: %w", file, err))
			return
		}
		s := &splitter{input: text, maxBytes: maxBytes, line: 1}
		for first := true; ; first = false {
			line, body, found := s.next()
			if s.err != nil {
				yield(Entry{}, fmt.Errorf("reading %s: %w", file, s.err))
				return
			}
			if !found && s.inArray {
				unclosed := messages.Errorf(messages.CodeMalformed, "the array has no closing bracket, so the file may have been cut short")
				yield(Entry{File: file, Line: s.lastLine, Body: []byte{}, fault: unclosed}, nil)
			} else if !found && first {
				yield(Entry{File: file, Line: 1, Body: []byte{}}, nil)
			}
			if !found || !yield(Entry{File: file, Line: line, Body: body, jobs: s.jobs, lastLine: s.lastLine}, nil) {
				return
			}
		}
	}
}

// Decoded is an entry that is ready to be sent.
type Decoded struct {
	*messages.Job
	Body     []byte
	Encoding messages.Encoding
	Valid    bool // Decode gave no error
}

// Decode validates the entry. A screenshot, if not nil, takes the place of its state.
// With an error, the Decoded still has whatever is known: the body, the episode and the id.
func (e Entry) Decode(screenshot []byte, limits messages.Limits) (Decoded, error) {
	job, err := e.decode(screenshot, limits)
	job.Valid = err == nil
	return job, err
}

func (e Entry) decode(screenshot []byte, limits messages.Limits) (Decoded, error) {
	job := Decoded{Job: &messages.Job{}, Body: e.Body}
	if e.Body == nil {
		return job, messages.Errorf(messages.CodeTooLarge, "body: over the limit of %d bytes", max(limits.TextBytes, limits.ImageBytes))
	}
	if e.fault != nil {
		return job, e.fault
	}
	if len(e.Body) == 0 {
		return job, messages.Errorf(messages.CodeMalformed, "the file holds no jobs")
	}
	text := e.Body
	if screenshot != nil {
		text = withAnyState(text)
	}
	text, err := withPictureFiles(text, e.folder, limits.ImageBytes)
	if err != nil {
		return job, err
	}
	if screenshot == nil {
		job.Body = text
	}
	decoded, err := messages.DecodeJob(text, messages.JSON, limits)
	if decoded != nil {
		job.Job = decoded
	}
	if err != nil || screenshot == nil {
		return job, err
	}
	if job.Kind() == messages.Image {
		return job, messages.Errorf(messages.CodeInvalid, "images: the job has pictures beside its state, so it cannot take --image too")
	}
	job.State, job.Image, job.Encoding = messages.Value{}, screenshot, messages.MessagePack
	if job.Body, err = job.Encode(job.Encoding); err == nil && len(job.Body) > limits.ImageBytes {
		err = messages.Errorf(messages.CodeTooLarge, "body: %d bytes with the screenshot is over the limit of %d", len(job.Body), limits.ImageBytes)
	}
	return job, err
}

// HasDigest reports whether a saved result's digest is that of the entry's job. Results that were
// saved while the row's own fields still counted as part of the job have the digest of its former body.
func (e Entry) HasDigest(digest string, job Decoded, screenshot []byte, limits messages.Limits) bool {
	if digest == messages.Digest(job.Body) {
		return true
	} else if e.former == nil {
		return false
	}
	e.Body = e.former
	job, _ = e.Decode(screenshot, limits) // a bad job has a body too
	return digest == messages.Digest(job.Body)
}

// withAnyState makes a job pass validation whether its state is missing, a placeholder or real.
// A body that is not a JSON object comes back as it is, for the decoder to explain.
func withAnyState(body []byte) []byte {
	job, isObject := parseObject(body)
	if !isObject {
		return body
	}
	return append(job.without("state"), newField("state", []byte(`"screenshot"`))).encode()
}

// Locate returns the failure with the entry's place in front of its detail.
func (e Entry) Locate(failure *messages.Error) *messages.Error {
	line := e.Line
	if failure.Code == messages.CodeMalformed {
		// In a pretty-printed job, the line of a syntax error helps more than the first.
		if syntax, found := errors.AsType[*json.SyntaxError](json.Unmarshal(e.Body, new(json.RawMessage))); found {
			line += bytes.Count(e.Body[:max(syntax.Offset-1, 0)], []byte("\n"))
		}
	}
	located := messages.Errorf(failure.Code, "line %d of %s: %s", line, e.File, failure.Detail)
	if e.jobs > 1 && (e.Body == nil || failure.Code == messages.CodeMalformed) {
		located.Detail += fmt.Sprintf("; lines %d to %d seem to hold %d jobs, which could not be told apart and were not read", e.Line, e.lastLine, e.jobs)
	}
	return located
}
