package client_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/client"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/tests/harness"
	"github.com/s1q/s1q/tests/harness/standin"
)

func TestAFullBulkQueueAndBodyStoreRefuseNoLiveJob(t *testing.T) {
	f := newFleet(t, queue.Settings{MaxJobs: 1, MaxBytes: 400 << 10})
	bulk := f.client(client.Options{Priority: messages.Bulk, FailWhenFull: true, Encoding: messages.MessagePack})
	first := begin(t.Context(), bulk, screenshot(300<<10))
	f.awaitCount("S1Q_IMAGE_BULK", 1)
	for _, size := range []int{30, 300 << 10} {
		if _, err := bulk.Decide(t.Context(), screenshot(size)); !errors.Is(err, messages.CodeOverloaded) {
			t.Errorf("a second bulk job, of %d bytes, got %v", size, err)
		}
	}
	job := screenshot(300 << 10)
	job.Priority = messages.Live
	live := begin(t.Context(), bulk, job)
	f.awaitCount("S1Q_IMAGE", 1)
	f.work(&standin.Engine{})
	if err := errors.Join(first(), live()); err != nil {
		t.Error(err)
	}
	f.awaitNoBodies()
}

func TestBulkJobsGoAsLiveWhereTheirQueueIsMissingOrForbidden(t *testing.T) {
	forbid := func(options *server.Options) {
		denied := &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{"s1q.bulk.>"}}}
		options.Users, options.NoAuthUser = []*server.User{{Username: "agent", Permissions: denied}}, "agent"
	}
	for name, changes := range map[string][]func(*server.Options){"missing": nil, "forbidden": {forbid}} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, queue.Settings{}, changes...)
			if name == "missing" {
				harness.Check(f.JetStream.DeleteStream(t.Context(), "S1Q_TEXT_BULK"))
			}
			var log bytes.Buffer
			c := f.client(client.Options{Priority: messages.Bulk, Log: slog.New(slog.NewTextHandler(&log, nil))})
			waits := []func() error{begin(t.Context(), c, standin.Job("a")), begin(t.Context(), c, standin.Job("b"))}
			f.awaitCount("S1Q_TEXT", 2)
			f.work(&standin.Engine{})
			if err := errors.Join(waits[0](), waits[1]()); err != nil || strings.Count(log.String(), "sent as live") != 1 {
				t.Errorf("error %v, and the log:\n%s", err, &log)
			}
		})
	}
}

func TestBulkJobsGoAsLiveOnceTheirQueueIsGone(t *testing.T) {
	f := newFleet(t, queue.Settings{})
	c := f.client(client.Options{Priority: messages.Bulk, RetryFor: harness.Patience, Log: slog.New(slog.DiscardHandler)})
	begin(t.Context(), c, named("first"))
	f.awaitCount("S1Q_TEXT_BULK", 1)
	harness.Check(f.JetStream.DeleteStream(t.Context(), "S1Q_TEXT_BULK"))
	begin(t.Context(), c, screenshot(30))
	f.awaitCount("S1Q_IMAGE_BULK", 1)
	begin(t.Context(), c, standin.Job("second"))
	f.awaitCount("S1Q_TEXT", 1)
}

func TestAnEndedContextWithdrawsAJobUnlessItsSenderChoseTheID(t *testing.T) {
	f := newFleet(t, queue.Settings{})
	c := f.client(client.Options{})
	ctx, cancel := context.WithCancel(t.Context())
	waits := []func() error{begin(ctx, c, standin.Job("abandoned")), begin(ctx, c, named("fetched later"))}
	f.awaitCount("S1Q_TEXT", 2)
	cancel()
	if !errors.Is(waits[0](), context.Canceled) || !errors.Is(waits[1](), context.Canceled) {
		t.Error("a call outlived its context")
	}
	f.awaitCount("S1Q_CANCELS", 1)
	computed := make(chan string, 2)
	f.work(&standin.Engine{OnDecide: func(request engine.Request) { computed <- request.Job.State.Text() }})
	f.awaitCount("S1Q_RESULTS", 2)
	if len(computed) != 1 || <-computed != "fetched later" {
		t.Error("the engine did not get just the job that has an id")
	}
}

func TestAnEpisodeIsCancelledFromAnotherClientAndGoesOn(t *testing.T) {
	f := newFleet(t, queue.Settings{})
	f.work(&standin.Engine{})
	c := f.client(client.Options{})
	wait := begin(t.Context(), c, named("hold"))
	f.awaitCount("S1Q_TEXT", 1)
	harness.Check(f.client(client.Options{}).Episode("episode").Cancel(t.Context()))
	if err := wait(); !errors.Is(err, messages.CodeCancelled) {
		t.Errorf("error %v", err)
	}
	if _, err := c.Decide(t.Context(), named("a page")); err != nil {
		t.Errorf("the same id, sent again, got %v", err)
	}
}
