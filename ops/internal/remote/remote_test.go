package remote

import (
	"context"
	"errors"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/ops/internal/gateway"
	"github.com/s1q/s1q/tests/harness"
	"github.com/s1q/s1q/tests/harness/standin"
	"github.com/s1q/s1q/worker"
)

func TestAJobWaitsAsLongAsItWouldOnNATS(t *testing.T) {
	q := harness.Connect(t, harness.StartServer(t))
	e := (&standin.Engine{}).Serve("house@1", "canary@2")
	w := worker.New(q, e, worker.Options{Queue: queue.Settings{Partitions: 2}})
	go func() { _ = w.Run(context.Background()) }()
	t.Cleanup(w.Abort)
	api := harness.Must(gateway.New(q, gateway.Options{Limits: messages.DefaultLimits(), MaxRequests: 8, Timeout: 200 * time.Millisecond}))
	defer api.Close()
	server := httptest.NewServer(api)
	defer server.Close()
	g := harness.Must(New(Options{URL: server.URL, ModelWait: time.Millisecond}))
	send := func(ctx context.Context, model, state string) (*messages.Result, error) {
		job := standin.Job(state)
		job.Model = model
		return g.Send(ctx, Request{Body: harness.Must(job.Encode(messages.JSON)), Priority: messages.Bulk, Model: model})
	}
	if result, err := send(t.Context(), "canary", "s"); err != nil || result.Model != "canary@2:text" {
		t.Fatalf("got %+v and %v", result, err)
	}

	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := send(brief, "", "hold"); !errors.Is(err, messages.CodeDeadlineExceeded) {
		t.Errorf("with a deadline: %v", err)
	}
	time.AfterFunc(500*time.Millisecond, e.Release)
	if result, err := send(t.Context(), "", "hold"); err != nil || result.Error != nil {
		t.Errorf("past the gateway's timeout: %+v and %v", result, err)
	}

	other := worker.New(q, (&standin.Engine{}).Serve("house@1"), worker.Options{Queue: queue.Settings{Partitions: 2}})
	go func() { _ = other.Run(context.Background()) }()
	t.Cleanup(other.Abort)
	w.Abort()
	patient, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	if result, err := send(patient, "canary", "s"); err != nil || result.Error == nil || result.Error.UnservedModel != "canary@2" {
		t.Errorf("for a model whose worker has left: %+v and %v", result, err)
	}
}
