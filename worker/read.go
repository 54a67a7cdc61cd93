package worker

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
)

const (
	bodyTimeout = 10 * time.Second
	// Each priority's large bodies may take the memory of this many of the largest.
	largestBodiesHeld = 16
)

var errWithdrawn = messages.Errorf(messages.CodeCancelled, "the job was withdrawn before it was answered")

// queueOf is the queue at a job's priority, as its team has it.
func (w *Worker) queueOf(j *heldJob) *queue.Queue {
	return w.queue.At(j.key.priority).For(j.origin.Team)
}

// check refuses what can be refused without reading the job's body.
func (w *Worker) check(ctx context.Context, j *heldJob) error {
	headerErr := cmp.Or(j.allowReply(w.queueOf(j), w.options.ReplyPrefixes), j.checkNames(), queue.CheckTeam(j.origin.Team))
	if err := cmp.Or(w.findBody(ctx, j), headerErr); err != nil {
		return err
	}
	if w.marks.Cover(j.origin) {
		return errWithdrawn
	}
	return j.readDeadline(w.options.MaxJobAge)
}

// findBody learns the digest, which even a refusal gives, and the size of a body in the object store.
func (w *Worker) findBody(ctx context.Context, j *heldJob) error {
	if j.objectName == "" {
		j.digest = messages.Digest(j.data)
		return nil
	}
	err := retry(ctx, bodyTimeout, func(ctx context.Context) (err error) {
		j.object, err = w.queueOf(j).FindBody(ctx, j.objectName)
		return err
	})
	if err != nil {
		return fmt.Errorf("finding the body: %w", err)
	}
	j.digest = j.object.Digest()
	return nil
}

// readBody returns the job's body, and a function that gives back the memory set aside for it.
func (w *Worker) readBody(ctx context.Context, j *heldJob) (body []byte, free func(), err error) {
	if j.object == nil {
		return j.data, func() {}, nil
	}
	limit, memory := w.options.Limits.BodyBytes(j.key.kind), w.bodies[j.key.priority]
	size := int64(min(j.object.Size(), uint64(limit)))
	if err := memory.Acquire(ctx, size); err != nil {
		return nil, nil, err
	}
	err = retry(ctx, bodyTimeout, func(ctx context.Context) (err error) {
		body, err = j.object.Read(ctx, limit)
		return err
	})
	if err != nil {
		memory.Release(size)
		return nil, nil, fmt.Errorf("reading the body: %w", err)
	}
	j.detectEncoding(body)
	return body, func() { memory.Release(size) }, nil
}

// decode lets a picture through on the text subject: a sender that does not know the shape in which
// a job carries its picture takes it for text.
func (w *Worker) decode(j *heldJob, body []byte) (*messages.Job, error) {
	job, err := messages.DecodeJob(body, j.encoding, w.options.Limits)
	if job != nil {
		j.warnings = job.Warnings
	}
	if err != nil {
		return nil, err
	}
	if j.key.kind == messages.Image && job.Kind() == messages.Text {
		return nil, messages.Errorf(messages.CodeInvalid, "state: this is a job of the kind text; publish it to %s",
			w.queueOf(j).JobSubject(messages.Text, j.origin.Episode, j.origin.ID))
	}
	if asked := job.Priority; asked != "" && asked != j.key.priority {
		j.warnings = append(j.warnings, fmt.Sprintf("x_priority: the job ran as %s, the priority of the subject that it was published to", j.key.priority))
	}
	return job, nil
}

func (j *heldJob) checkNames() error {
	for _, name := range [][2]string{{"episode", j.origin.Episode}, {"id", j.origin.ID}} {
		if !messages.ValidName(name[1]) {
			return messages.Errorf(messages.CodeInvalid, "subject: the %s %.140q must be 1 to 128 of A-Z, a-z, 0-9, _ and -", name[0], name[1])
		}
	}
	return nil
}

// allowReply takes the job's reply subject, if it has one under the prefixes. Elsewhere a result,
// sent with the worker's rights, could be taken for a command such as a purge.
func (j *heldJob) allowReply(q *queue.Queue, prefixes []string) error {
	reply := j.get(messages.HeaderReply)
	if reply == "" {
		return nil
	}
	if !publishable(reply) {
		return messages.Errorf(messages.CodeInvalid, "%s: %.140q is not a subject that can be published to", messages.HeaderReply, reply)
	}
	if !q.MayReplyTo(reply) {
		return messages.Errorf(messages.CodeInvalid, "%s: %.140q belongs to another team", messages.HeaderReply, reply)
	}
	for _, prefix := range prefixes {
		if strings.HasPrefix(reply, strings.TrimSuffix(prefix, ".")+".") {
			j.reply = reply
			return nil
		}
	}
	return messages.Errorf(messages.CodeInvalid, "%s: %.140q is not under an allowed prefix (%s)",
		messages.HeaderReply, reply, strings.Join(prefixes, ", "))
}

// publishable also bounds the length, since the broker closes a connection over a long protocol line.
func publishable(subject string) bool {
	for token := range strings.SplitSeq(subject, ".") {
		if token == "" || token == "*" || token == ">" {
			return false
		}
	}
	return len(subject) <= 1024 && !strings.ContainsFunc(subject, func(r rune) bool { return r <= ' ' || r == 0x7f })
}

// readDeadline takes the job's own, or the end of its time in the queue if that comes first.
func (j *heldJob) readDeadline(maxAge time.Duration) error {
	j.deadline = j.published().Add(maxAge)
	text := j.get(messages.HeaderDeadline)
	if text == "" {
		if time.Now().After(j.deadline) {
			return messages.Errorf(messages.CodeDeadlineExceeded, "the job waited in the queue for more than %s", maxAge)
		}
		return nil
	}
	own, err := time.Parse(time.RFC3339, strings.ToUpper(text))
	if own.Before(j.deadline) {
		j.deadline = own
	}
	if err != nil {
		return messages.Errorf(messages.CodeInvalid, "%s: %.64q is not an RFC 3339 time such as 2030-01-02T15:04:05Z", messages.HeaderDeadline, text)
	}
	if late := time.Since(j.deadline); late > 0 {
		return messages.Errorf(messages.CodeDeadlineExceeded, "%s: the deadline passed %s before the job could start",
			messages.HeaderDeadline, late.Round(time.Millisecond))
	}
	return nil
}
