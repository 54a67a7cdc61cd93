//go:build unix

package fleet

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/tests/harness"
	"github.com/s1q/s1q/tests/harness/standin"
)

// fetches are the ways in which a plain client asks for a stored result.
var fetches = []func(subject string) (api, body string){
	func(subject string) (string, string) { return "DIRECT.GET.S1Q_RESULTS." + subject, "" },
	func(subject string) (string, string) {
		return "DIRECT.GET.S1Q_RESULTS", `{"last_by_subj":"` + subject + `"}`
	},
	func(subject string) (string, string) {
		return "STREAM.MSG.GET.S1Q_RESULTS", `{"last_by_subj":"` + subject + `"}`
	},
}

func TestTheEmbeddedBrokerNeverGivesTheEarlierResultOfAnID(t *testing.T) {
	t.Parallel()
	f := newFleet(t, few...)
	w := f.startStandIn("a")
	publish := func(q *queue.Queue, id string, job *messages.Job) {
		must(q.JetStream.Publish(t.Context(), q.JobSubject(messages.Text, "e", id), must(job.Encode(messages.JSON))))
	}
	found := func(q *queue.Queue, id string, way int) bool {
		api, body := fetches[way%len(fetches)](q.StoredSubject("e", id))
		reply := must(f.Conn.Request("$JS.API."+api, []byte(body), harness.Patience))
		return reply.Header.Get("Status") != "404" && !strings.Contains(string(reply.Data), "no message found")
	}
	await := func(q *queue.Queue, id string) {
		harness.Eventually(t, "the result of "+id, func() bool { return found(q, id, 0) })
	}
	// Each shape uses several ids again, and fetches each as soon as the broker has taken its job.
	reuse := func(shape string, q *queue.Queue, stop, resume func()) {
		const ids = 9
		for i := range ids {
			publish(q.At(messages.Live), fmt.Sprint(shape, i), standin.Job("step"))
			await(q, fmt.Sprint(shape, i))
		}
		stop()
		for i := range ids {
			id := fmt.Sprint(shape, i)
			if !found(q, id, i) {
				t.Errorf("%s: the first result is gone", id)
			}
			if publish(q, id, standin.Job("step again")); found(q, id, i) {
				t.Errorf("%s: a fetch gave the earlier result", id)
			}
		}
		resume()
		for i := range ids {
			await(q, fmt.Sprint(shape, i))
		}
	}
	pause := func(q *queue.Queue, until time.Time) func() {
		return func() { check(q.Operator().Pause(t.Context(), messages.Text, until)) }
	}
	bulk := f.At(messages.Bulk)
	reuse("paused", f.Queue, pause(f.Queue, queue.Forever), pause(f.Queue, time.Time{}))
	reuse("other-priority", bulk, pause(bulk, queue.Forever), pause(bulk, time.Time{}))
	reuse("no-worker", f.Queue, func() { f.awaitDepth(0); w.Kill() }, func() { f.startStandIn("b") })
	team := f.For("billing")
	reuse("team", team, pause(team, queue.Forever), pause(team, time.Time{}))

	// This job moves on to a mailbox, since its model has no worker.
	f.startStandIn("c", "-models", "gone").Kill()
	parked := standin.Job("step")
	parked.Model = "gone"
	publish(f.Queue, "paused0", parked)
	harness.Eventually(t, "the job to be forwarded", func() bool { return must(f.Describe(t.Context(), "S1Q_TEXT")).State.Msgs == 0 })
	if found(f.Queue, "paused0", 0) {
		t.Error("a fetch gave the earlier result of a job in a mailbox")
	}
}

func TestTheDefaultTeamIsFoundBehindAnothersBacklog(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "--queue-partitions", "1")
	f.startStandIn("a")
	for i := range 10 * standin.BatchJobs {
		must(f.JetStream.Publish(t.Context(), f.For("billing").JobSubject(messages.Text, "e", fmt.Sprint(i)), must(standin.Job("sleep 1h").Encode(messages.JSON))))
	}
	f.decide("e", standin.Job("step")).answered(t)
}
