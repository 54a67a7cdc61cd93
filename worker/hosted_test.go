package worker_test

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/client"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/tests/harness"
	"github.com/s1q/s1q/tests/harness/standin"
	"github.com/s1q/s1q/worker"
)

// newHostedRig is a bare server whose one account has these limits.
func newHostedRig(t *testing.T, limits string) *rig {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "nats.conf")
	check(os.WriteFile(path, []byte("no_auth_user: u\naccounts { A { users: [{user: u}], jetstream {"+limits+"} } }"), 0o600))
	address := harness.StartServer(t, func(o *server.Options) { check(o.ProcessConfigFile(path)) })
	return &rig{harness.Connect(t, address), t, address}
}

// useEveryPart sends large bodies at both priorities to two models, and cancels.
func (r *rig) useEveryPart(options worker.Options, bodyBytes int) {
	r.t.Helper()
	r.startWorker(options, "house@1")
	r.startWorker(options, "canary@1")
	jobs := must(client.New(r.Conn, client.Options{Domain: r.Domain}))
	for i := range 16 {
		job := standin.Job(strings.Repeat("x", bodyBytes))
		job.Model, job.Priority = "canary", queue.Priorities[i%2]
		if result, err := jobs.Decide(r.t.Context(), job); err != nil || result.Model != "canary@1:text" {
			r.t.Fatalf("got %+v, %v", result, err)
		}
	}
	must(r.Inspect(r.t.Context(), queue.Settings{}))
	check(jobs.Episode("e").Cancel(r.t.Context()))
}

func TestAnAccountThatDemandsByteLimitsGetsThem(t *testing.T) {
	r := newHostedRig(t, "max_bytes_required: true, max_ack_pending: 10000")
	r.useEveryPart(worker.Options{Queue: queue.Settings{Partitions: 4}}, 300<<10)
}

func TestAFullResultStoreDropsItsOldest(t *testing.T) {
	r := newRig(t, queue.Settings{})
	r.startWorker(worker.Options{Queue: queue.Settings{ResultBytes: 8 << 10}})
	for i := range 100 {
		r.ask("e", fmt.Sprint(i), body("a page"))
	}
	if state := must(r.JetStream.Stream(t.Context(), r.ResultStream())).CachedInfo().State; state.Bytes > 8<<10 || r.stored("e", "99").Error != nil {
		t.Errorf("the store is %+v", state)
	}
}

func TestTheSettingsThatARefusalNamesFit(t *testing.T) {
	for limits, setting := range map[string]string{
		"max_consumers: 10": "queue.partitions to",
		"max_file: 2GB":     "queue.result_bytes to",
		"max_file: 500MB, max_bytes_required: true": "queue.result_bytes to",
		"disk_max_stream_bytes: 100MB":              "queue.result_bytes to",
	} {
		t.Run(limits, func(t *testing.T) {
			r := newHostedRig(t, limits)
			_, err := r.Ensure(t.Context(), queue.Settings{Partitions: 12, MaxBytes: 1 << 30})
			advice := regexp.MustCompile(setting + ` (\d+)`).FindStringSubmatch(fmt.Sprint(err))
			if advice == nil {
				t.Fatalf("the error is %v", err)
			}
			value := must(strconv.Atoi(advice[1]))
			settings := queue.Settings{Partitions: 2, MaxBytes: int64(value) << 20, ResultBytes: int64(value) << 20}
			if strings.Contains(setting, "partitions") {
				settings = queue.Settings{Partitions: value}
			}
			r.useEveryPart(worker.Options{Queue: settings}, 100)
		})
	}
}

func TestALimitThatTheAccountHasNoRoomForIsRefused(t *testing.T) {
	r := newHostedRig(t, "max_file: 140MB")
	must(r.Ensure(t.Context(), queue.Settings{Partitions: 1, MaxBytes: 10 << 20, ResultBytes: 10 << 20}))
	if _, err := r.Ensure(t.Context(), queue.Settings{MaxBytes: 12 << 20}); !strings.Contains(fmt.Sprint(err), "queue.max_bytes") {
		t.Errorf("got %v", err)
	}
}

func TestAnAccountWithTooFewStreamsIsRefusedBeforeAnyIsMade(t *testing.T) {
	r := newHostedRig(t, "max_streams: 11")
	_, err := r.Ensure(t.Context(), queue.Settings{Partitions: 1})
	if made := must(r.JetStream.AccountInfo(t.Context())).Streams; !strings.Contains(fmt.Sprint(err), "raise its max_streams to 12") || made > 0 {
		t.Errorf("got %v, after making %d streams", err, made)
	}
}

func TestASmallMaxPayloadSendsBodiesThroughTheStore(t *testing.T) {
	t.Parallel()
	address := harness.StartServer(t, func(o *server.Options) { o.MaxPayload = 32 << 10 })
	r := &rig{harness.Connect(t, address), t, address}
	r.useEveryPart(worker.Options{Queue: queue.Settings{Partitions: 4}}, 100<<10)
}

func TestWorkersAndAgentsOnALeafNodeUseTheHubsQueue(t *testing.T) {
	t.Parallel()
	link := must(url.Parse("nats://" + harness.FreeAddress(t)))
	hub := harness.Connect(t, harness.StartServer(t, func(o *server.Options) {
		o.ServerName, o.JetStreamDomain, o.LeafNode.Host, o.LeafNode.Port = "hub", "hub", link.Hostname(), must(strconv.Atoi(link.Port()))
	}))
	address := harness.StartServer(t, func(o *server.Options) {
		o.ServerName, o.JetStreamDomain, o.LeafNode.Remotes = "leaf", "leaf", []*server.RemoteLeafOpts{{URLs: []*url.URL{link}}}
	})
	leaf := harness.Connect(t, address)
	r := &rig{must(queue.OpenIn(leaf.Conn, "hub", "")), t, address}
	r.useEveryPart(worker.Options{Queue: queue.Settings{Partitions: 4}}, 300<<10)

	r.publish("e", "s", body("hold"))
	check(r.Sender().CancelEpisode(t.Context(), "e"))
	if r.awaitEmptyQueue(); !cancelled(r.stored("e", "s")) || len(must(r.Sender().StoredResult(t.Context(), "e", "s")).Data) == 0 {
		t.Errorf("a cancelled job got %+v", r.stored("e", "s"))
	}
	if _, err := hub.Depth(t.Context(), messages.Text); err != nil || leaf.Find(t.Context(), leaf.JobStream(messages.Text)) == nil {
		t.Errorf("the queue is not on the hub alone (%v)", err)
	}
}
