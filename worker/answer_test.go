package worker_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/tests/harness"
	"github.com/s1q/s1q/tests/harness/standin"
	"github.com/s1q/s1q/worker"
)

const traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

func TestAResultIsLiveStoredAndRepliedInTheJobsEncoding(t *testing.T) {
	r := newRig(t, queue.Settings{})
	r.startWorker(worker.Options{Name: "gpu-a"})
	live, replies := r.subscribe(r.ResultSubject("e", "*")), r.subscribe("s1q.reply.me")
	for i, encoding := range []messages.Encoding{messages.JSON, messages.MessagePack} {
		id, data := fmt.Sprint("s", i), must(standin.Job("a page").Encode(encoding))
		r.publish("e", id, data, "s1q-reply", "s1q.reply.me", messages.HeaderTraceparent, traceparent)
		result, message := r.next(live)
		if meta := result.Meta; result.Answer("next").Choice != "a" || meta.Episode != "e" || meta.ID != id ||
			meta.Worker != "gpu-a" || meta.Deliveries != 1 || meta.RequestSHA256 != messages.Digest(data) {
			t.Errorf("the result is %+v", result)
		}
		if messages.DetectEncoding("", message.Data) != encoding || message.Header.Get(messages.HeaderContentType) != encoding.ContentType() ||
			message.Header.Get(messages.HeaderTraceparent) != traceparent {
			t.Errorf("the result has the headers %v and the body %q", message.Header, message.Data)
		}
		if _, reply := r.next(replies); !bytes.Equal(reply.Data, message.Data) || r.stored("e", id).Meta != result.Meta {
			t.Errorf("the reply %q or the stored result differs from the live one", reply.Data)
		}
	}
	r.awaitEmptyQueue()
}

func TestOnlyAnEarlyReplyComesBeforeTheResultIsStored(t *testing.T) {
	r := newRig(t, queue.Settings{})
	r.startWorker(worker.Options{})
	results := must(r.JetStream.Stream(t.Context(), r.ResultStream())).CachedInfo().Config
	results.MaxMsgSize = 1
	must(r.JetStream.UpdateStream(t.Context(), results))
	replies := r.subscribe("s1q.reply.me")
	r.publish("e", "patient", body("a page"), messages.HeaderReply, "s1q.reply.me")
	r.publish("e", "early", body("sleep 50ms"), messages.HeaderReply, "s1q.reply.me", queue.HeaderReplyEarly, "true")
	if first, _ := r.next(replies); first.Meta.ID != "early" || must(r.Depth(t.Context(), messages.Text)).Jobs != 2 {
		t.Errorf("while nothing can be stored, %q was replied to, or a job left the queue", first.Meta.ID)
	}
	results.MaxMsgSize = -1
	must(r.JetStream.UpdateStream(t.Context(), results))
	r.awaitEmptyQueue()
	if second, _ := r.next(replies); second.Meta.ID != "patient" || r.stored("e", "early").Error != nil {
		t.Errorf("then %q was replied to", second.Meta.ID)
	}
}

func TestABadJobGetsAnErrorAndLeavesTheQueue(t *testing.T) {
	r := newRig(t, queue.Settings{})
	limits := messages.DefaultLimits()
	limits.TextBytes = 1000
	w := r.startWorker(worker.Options{Limits: limits})
	for _, c := range []struct {
		id      string
		data    []byte
		headers []string
		code    messages.Code
		detail  string
	}{
		{"not-json", []byte("{"), nil, messages.CodeMalformed, ""},
		{"large", body(strings.Repeat("x", 1001)), nil, messages.CodeTooLarge, "1000"},
		{"no-questions", []byte(`{"state": "a page"}`), nil, messages.CodeInvalid, "questions"},
		{"urgent", []byte(`{"x_priority": "urgent"}`), nil, messages.CodeInvalid, `x_priority: must be "live" or "bulk"`},
		{"caf\u00e9", body("a page"), nil, messages.CodeInvalid, "the id"},
		{"not\xffutf8", body("a page"), nil, messages.CodeInvalid, "the id"},
		{"late", body("a page"), []string{messages.HeaderDeadline, "2020-01-02T15:04:05+02:00"}, messages.CodeDeadlineExceeded, "S1q-Deadline"},
		{"vague", body("a page"), []string{messages.HeaderDeadline, "soon"}, messages.CodeInvalid, "RFC 3339"},
		{"no-object", nil, []string{messages.HeaderObject, "absent"}, messages.CodeInvalid, `"absent"`},
		// The library's readers take these for the broker's own notices.
		{"notice", nil, []string{"Status", "409", "Description", "Consumer Deleted"}, messages.CodeMalformed, ""},
		{"pinned", []byte("{"), []string{"Nats-Pin-Id", "x"}, messages.CodeMalformed, ""},
	} {
		before := len(w.decided())
		got := r.ask("e", c.id, c.data, c.headers...).Error
		if got == nil || got.Code != c.code || !strings.Contains(got.Detail, c.detail) || len(w.decided()) != before {
			t.Errorf("%q: got %v, want %s naming %q, with no time on the device", c.id, got, c.code, c.detail)
		}
		r.awaitEmptyQueue()
		if next := r.ask("e", "next", body("a page")); next.Error != nil {
			t.Errorf("after %q: %v", c.id, next.Error)
		}
	}
}

func TestAJobOnTheOtherKindsSubject(t *testing.T) {
	r := newRig(t, queue.Settings{})
	w := r.startWorker(worker.Options{})
	screenshot := standin.Job("")
	screenshot.State, screenshot.Image = messages.Value{}, []byte("\x89PNG\r\n\x1a\n")
	if got := r.ask("e", "picture", must(screenshot.Encode(messages.MessagePack))); got.Error != nil || w.decided()[0].Job.Kind() != messages.Image {
		t.Errorf("a picture on the text subject got %+v", got)
	}
	results := r.subscribe(r.ResultSubject("e", "text"))
	must(r.JetStream.Publish(t.Context(), r.JobSubject(messages.Image, "e", "text"), body("a page")))
	if got, _ := r.next(results); got.Error == nil || !strings.Contains(got.Error.Detail, "s1q.job.text.e.text") {
		t.Errorf("text on the image subject got %+v", got)
	}
}

func TestAResultTooLargeForTheBrokerBecomesAnError(t *testing.T) {
	t.Parallel()
	url := harness.StartServer(t, func(o *server.Options) { o.MaxPayload = 8 << 10 })
	r := &rig{harness.Connect(t, url), t, url}
	r.startWorker(worker.Options{Queue: queue.Settings{Partitions: 1}})
	job := standin.Job("a page")
	job.Questions[0].Options[0].Key = strings.Repeat("k", 5<<10)
	if got := r.ask("e", "s", must(job.Encode(messages.JSON))).Error; got == nil || got.Code != messages.CodeTooLarge {
		t.Errorf("got %v, want too_large", got)
	}
}

func TestAJobExpiresWithAnError(t *testing.T) {
	r := newRig(t, queue.Settings{})
	w := r.startWorker(worker.Options{})
	soon := time.Now().Add(300 * time.Millisecond).Format(time.RFC3339Nano)
	if got := r.ask("e", "running", body("hold"), messages.HeaderDeadline, soon).Error; got == nil || got.Code != messages.CodeDeadlineExceeded {
		t.Errorf("past its own deadline: %v", got)
	}
	w.Abort()
	check(w.wait())
	r.startWorker(worker.Options{MaxJobAge: time.Nanosecond})
	if got := r.ask("e", "old", body("a page")).Error; got == nil || got.Code != messages.CodeDeadlineExceeded {
		t.Errorf("past the age limit: %v", got)
	}
}

func TestAResultIsNeverSentOutsideTheAllowedPrefixes(t *testing.T) {
	r := newRig(t, queue.Settings{})
	r.startWorker(worker.Options{ReplyPrefixes: []string{"mine.", "yours"}})
	everything := r.subscribe(">")
	forbidden := []string{
		"elsewhere", "_INBOX.x", "mine", "mine.", "mine.*", "mine.>", "mine..x", "mine.a b", "yourself.x", "mine." + strings.Repeat("x", 5000),
		"s1q.result.other.job", "$JS.API.STREAM.PURGE." + r.ResultStream(),
	}
	for i, reply := range forbidden {
		if got := r.ask("e", fmt.Sprint(i), body("a page"), messages.HeaderReply, reply).Error; got == nil ||
			got.Code != messages.CodeInvalid || !strings.Contains(got.Detail, messages.HeaderReply) {
			t.Errorf("%.40q: got %v", reply, got)
		}
	}
	r.publish("e", "last", body("a page"), messages.HeaderReply, "yours.x")
	for subject := ""; subject != "yours.x"; {
		if subject = must(everything.NextMsg(harness.Patience)).Subject; slices.Contains(forbidden, subject) {
			t.Errorf("something was sent to %q", subject)
		}
	}
}

func TestAJobThatNoResultCanAddressBecomesADeadLetter(t *testing.T) {
	r := newRig(t, queue.Settings{})
	r.startWorker(worker.Options{})
	replies := r.subscribe("s1q.reply.me")
	names := [][2]string{{strings.Repeat("e", 3000), "s"}, {"*", "s"}, {"e", "*"}, {">", "s"}, {"e", ">"}, {"1", "*"}}
	for _, name := range names {
		r.publish(name[0], name[1], body("a page"), messages.HeaderReply, "s1q.reply.me")
		if result, _ := r.next(replies); result.Error == nil || result.Error.Code != messages.CodeInvalid {
			t.Errorf("%.20q got %+v", name, result)
		}
	}
	if r.awaitEmptyQueue(); must(r.DeadCount(t.Context())) != uint64(len(names)) {
		t.Error("they are not all among the dead letters")
	}
	for letter, err := range r.Operator().DeadLetters(t.Context()) {
		if r.Operator().Retry(t.Context(), must(letter, err)) == nil {
			t.Errorf("%.20q/%q can be retried", letter.Episode, letter.ID)
		}
	}
}

func TestTheLogHasTheTraceButNothingOfTheBody(t *testing.T) {
	r := newRig(t, queue.Settings{})
	var log bytes.Buffer
	w := r.startWorker(worker.Options{Log: zerolog.New(zerolog.SyncWriter(&log))})
	r.ask("e", "good", body("private page"), messages.HeaderTraceparent, traceparent)
	r.ask("e", "bad", []byte(`{"state": "private", "questions": {"private": {"type": "private"}}}`))
	w.Drain()
	check(w.wait())
	if text := log.String(); strings.Contains(text, "private") || !strings.Contains(text, traceparent) || !strings.Contains(text, `"id":"bad"`) {
		t.Errorf("the log is:\n%s", text)
	}
}

func TestAnIDSentAgainGetsAFreshResult(t *testing.T) {
	r := newRig(t, queue.Settings{})
	r.startWorker(worker.Options{})
	askAgain := func(state string) {
		t.Helper()
		want := messages.Digest(body(state))
		if live := r.ask("e", "s", body(state)); live.Meta.RequestSHA256 != want || r.stored("e", "s").Meta.RequestSHA256 != want {
			t.Errorf("the result is not that of the %s job", state)
		}
	}
	askAgain("first")
	askAgain("second")

	// The new stream's sequences start again.
	check(r.JetStream.DeleteStream(t.Context(), r.JobStream(messages.Text)))
	harness.Eventually(t, "the stream to be made again", func() bool {
		_, err := r.Depth(t.Context(), messages.Text)
		return err == nil
	})
	askAgain("third")
	check(r.JetStream.DeleteStream(t.Context(), r.ResultStream()))
	askAgain("fourth")
}

func TestAnOldJobDoesNotOverwriteANewerResult(t *testing.T) {
	r := newRig(t, queue.Settings{})
	w := r.startWorker(worker.Options{})
	replies := r.subscribe("s1q.reply.old")
	r.publish("e", "s", body("hold"), messages.HeaderReply, "s1q.reply.old")
	newer := r.ask("e", "s", body("newer"))
	w.engine.Release()
	if old, _ := r.next(replies); old.Meta.RequestSHA256 != messages.Digest(body("hold")) {
		t.Error("the old job's sender did not get its own result")
	}
	if r.awaitEmptyQueue(); r.stored("e", "s").Meta != newer.Meta {
		t.Error("the old job's result replaced the newer one")
	}
}

func TestARetriedPublishIsComputedOnce(t *testing.T) {
	r := newRig(t, queue.Settings{})
	w := r.startWorker(worker.Options{})
	first := r.ask("e", "s", body("a page"), jetstream.MsgIDHeader, "once")
	if !r.publish("e", "s", body("a page"), jetstream.MsgIDHeader, "once").Duplicate {
		t.Error("the second publish is not a duplicate")
	}
	if r.awaitEmptyQueue(); len(w.decided()) != 1 || r.stored("e", "s").Meta != first.Meta {
		t.Errorf("it was computed %d times", len(w.decided()))
	}
}
