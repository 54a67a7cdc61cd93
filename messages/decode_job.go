package messages

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
)

// DecodeJob reads and validates a job's body. It applies every limit but those
// on pixels and tokens, which need the model. Job.Image may be a part of body.
//
// The error is an *Error. When it lists the faults of a well-formed job, the
// job is returned too, good only for its Episode and ID.
func DecodeJob(body []byte, encoding Encoding, limits Limits) (*Job, error) {
	if limit := max(limits.TextBytes, limits.ImageBytes); len(body) > limit {
		return nil, Errorf(CodeTooLarge, "body: %d bytes is over the limit of %d", len(body), limit)
	}
	d := jobDecoder{decoder: newDecoder(body, encoding, limits)}
	job := d.job()
	if err := d.finish(); err != nil {
		return nil, err
	}
	if limit := limits.BodyBytes(job.Kind()); len(body) > limit && len(d.problems) == 0 {
		return nil, Errorf(CodeTooLarge, "body: %d bytes is over the limit of %d for %s jobs", len(body), limit, job.Kind())
	}
	if len(d.problems) > 0 {
		return job, &Error{Code: CodeInvalid, Detail: strings.Join(d.problems, "; ")}
	}
	if size := largestResult(job); size > limits.ResultBytes {
		return job, Errorf(CodeTooLarge, "questions: the result repeats their keys and levels, and could take %d bytes, over the limit of %d", size, limits.ResultBytes)
	}
	return job, nil
}

// jobDecoder collects what makes a well-formed job invalid, so that the sender
// learns of every bad question at once.
type jobDecoder struct {
	*decoder
	problems []string
}

func (d *jobDecoder) reject(format string, args ...any) {
	d.problems = append(d.problems, fmt.Sprintf(format, args...))
}

func (d *jobDecoder) job() *Job {
	job := &Job{}
	root := d.next()
	if root.shape != shapeObject {
		d.fail(CodeMalformed, "a job is an object, not %s", root.shape)
		return job
	}
	var hasState, hasQuestions bool
	d.fields(root, func(key string) {
		switch t := d.next(); key {
		case "model":
			job.Model = d.optionalString(key, t)
		case "state":
			hasState = true
			d.state(job, t)
		case "questions":
			hasQuestions = true
			job.Questions = d.questions(t)
		case "x_app":
			job.App = d.optionalString(key, t)
		case "x_task_family":
			job.TaskFamily = d.optionalString(key, t)
		case "x_episode":
			job.Episode = d.name(key, t)
		case "x_id":
			job.ID = d.name(key, t)
		case "x_priority":
			if text := d.optionalString(key, t); job.Priority.UnmarshalText([]byte(text)) != nil {
				d.reject(`x_priority: must be "live" or "bulk", not %s`, quote(text))
			}
		default:
			d.skip(t)
		}
	})
	if !hasState {
		d.reject("state: missing")
	}
	if !hasQuestions {
		d.reject("questions: missing")
	}
	return job
}

func (d *jobDecoder) optionalString(field string, t token) string {
	if t.shape != shapeString && t.shape != shapeNull {
		d.reject("%s: must be a string, not %s", field, t.shape)
		d.skip(t)
		return ""
	}
	return d.value(t).text
}

// name reads an episode or an id, which people often number.
func (d *jobDecoder) name(field string, t token) string {
	if t.shape == shapeInteger {
		t.shape = shapeString
	}
	name := d.optionalString(field, t)
	if name != "" && !ValidName(name) {
		d.reject("%s: %s is not 1 to 128 of A-Z a-z 0-9 _ -", field, quote(name))
		return ""
	}
	return name
}

func (d *jobDecoder) state(job *Job, t token) {
	if t.shape == shapeObject {
		d.objectState(job, t)
		return
	}
	job.State = d.value(t)
	switch {
	case t.shape != shapeString && t.shape != shapeArray:
		d.reject("state: must be a string, an object or an array, not %s", t.shape)
	case job.State.text == "", t.shape == shapeArray && job.State.text == "[]":
		d.reject("state: must not be empty")
	}
}

// objectState tells a screenshot from structured text, which may well have a
// field called "image" among others.
func (d *jobDecoder) objectState(job *Job, object token) {
	var fields int
	var hasImageField, isScreenshot bool
	text := []byte{'{'}
	d.fields(object, func(key string) {
		fields++
		start := d.scanner.offset()
		t := d.next()
		hasImageField = hasImageField || key == "image"
		if key == "image" && (t.shape == shapeBinary || t.shape == shapeString && isDataURL(t.data)) {
			isScreenshot = true
			d.imageBytes = d.scanner.offset() - start
			job.Image = d.image(t)
			return
		}
		text = d.spellField(text, key, t)
	})
	switch {
	case fields == 0:
		d.reject("state: must not be empty")
	case isScreenshot && fields > 1:
		d.reject(`state: a screenshot is {"image": …} alone; the model would not see the other fields`)
	case isScreenshot:
	case hasImageField && fields == 1:
		d.reject("state.image: must be a data URL such as data:image/png;base64,… or, in MessagePack, the file's bytes")
	default:
		job.State = Value{shape: shapeObject, text: string(closeWith(text, '}'))}
	}
}

func (d *jobDecoder) image(t token) []byte {
	image := t.data
	if t.shape == shapeString {
		var err error
		if image, err = decodeDataURL(t.data); err != nil {
			d.reject("state.image: %v", err)
			return nil
		}
	}
	if len(image) == 0 {
		d.reject("state.image: must not be empty")
	}
	return image
}

func isDataURL(text []byte) bool {
	const scheme = "data:"
	return len(text) >= len(scheme) && bytes.EqualFold(text[:len(scheme)], []byte(scheme))
}

// decodeDataURL ignores the media type, as the bytes tell their own format.
func decodeDataURL(url []byte) ([]byte, error) {
	const marker = ";base64"
	header, payload, found := bytes.Cut(url, []byte(","))
	if !found || len(header) < len(marker) || !bytes.EqualFold(header[len(header)-len(marker):], []byte(marker)) {
		return nil, errors.New(`the data URL must have ";base64," before its data`)
	}
	// The decoder passes over line breaks by itself.
	payload = bytes.Trim(payload, " \t\r\n")
	payload = bytes.TrimRight(payload, "=\r\n")
	image := make([]byte, base64.RawStdEncoding.DecodedLen(len(payload)))
	size, err := base64.RawStdEncoding.Decode(image, payload)
	if err != nil {
		return nil, fmt.Errorf("the data URL holds %w", err)
	}
	return image[:size], nil
}

// largestResult bounds the size of the job's result from above, so that a job
// whose answers could not be delivered is refused before it is computed.
func largestResult(job *Job) int {
	const envelopeBytes, answerBytes, optionBytes = 1024, 160, 32
	var scratch []byte
	quotedSize := func(text string) int {
		scratch = appendQuoted(scratch[:0], text)
		return len(scratch)
	}
	size := envelopeBytes
	for _, question := range job.Questions {
		longestKey := 0
		for _, option := range question.Options {
			keySize := quotedSize(option.Key)
			longestKey = max(longestKey, keySize)
			size += optionBytes + keySize
			if question.Type == TypeScore {
				size += quotedSize(option.Label.text)
			}
		}
		size += answerBytes + quotedSize(question.Key) + longestKey
	}
	return size
}
