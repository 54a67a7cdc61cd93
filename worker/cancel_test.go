package worker_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/tests/harness"
	"github.com/s1q/s1q/tests/harness/standin"
	"github.com/s1q/s1q/worker"
)

func cancelled(result *messages.Result) bool {
	return result.Error != nil && errors.Is(result.Error, messages.CodeCancelled)
}

func TestCancellingAThousandQueuedJobsComputesOnlyThoseInTheEngine(t *testing.T) {
	r := newRig(t, queue.Settings{})
	w := r.startWorker(worker.Options{})
	for i := range 1000 {
		[]*rig{r, r.bulk()}[i%2].publish("e", fmt.Sprint(i), body("hold"))
	}
	w.awaitDecided(t, 4*standin.BatchJobs)
	harness.Eventually(t, "the pulls to end", func() bool { return r.openPulls(queue.Partition("e", 4))+r.bulk().openPulls(0) == 0 })
	inEngine := len(w.decided())

	check(r.CancelEpisode(t.Context(), "e"))
	later := r.ask("e", "later", body("a page"))
	r.awaitEmptyQueue()
	r.bulk().awaitEmptyQueue()
	for i := range 1000 {
		if result := r.stored("e", fmt.Sprint(i)); !cancelled(result) {
			t.Fatalf("job %d got %+v", i, result)
		}
	}
	if later.Error != nil || len(w.decided()) != inEngine+1 || !w.Ready() {
		t.Errorf("a later job got %v; the engine had %d jobs and has now seen %d; ready is %t", later.Error, inEngine, len(w.decided()), w.Ready())
	}
}

func TestAWorkerThatStartsLaterKnowsWhatWasWithdrawn(t *testing.T) {
	r := newRig(t, queue.Settings{})
	for i := range 2500 { // more than one fetch
		check(r.CancelJob("gone", fmt.Sprint(i)))
	}
	check(r.CancelJob("e", "marked-first"))
	for _, name := range [][2]string{{"e", "marked-first"}, {"e", "kept"}, {"plain", "before"}, {"other", "kept"}} {
		r.publish(name[0], name[1], body("a page"))
	}
	must(r.JetStream.Publish(t.Context(), "s1q.cancel.plain", nil)) // as any NATS client can
	r.publish("plain", "kept", body("a page"))

	w := r.startWorker(worker.Options{})
	r.awaitEmptyQueue()
	if !cancelled(r.stored("e", "marked-first")) || !cancelled(r.stored("plain", "before")) || len(w.decided()) != 3 {
		t.Errorf("the engine saw %d jobs, want the 3 that were kept", len(w.decided()))
	}
}

func TestCancellingOutlastsTheDeletionOfItsStream(t *testing.T) {
	r := newRig(t, queue.Settings{})
	w := r.startWorker(worker.Options{})
	for range 3 {
		check(r.CancelEpisode(t.Context(), "earlier"))
	}
	results := r.subscribe(r.ResultSubject("e", "s"))
	r.publish("e", "s", body("hold"))
	w.awaitDecided(t, 1)
	check(r.JetStream.DeleteStream(t.Context(), r.CancelStream()))
	harness.Eventually(t, "the stream to be made again", func() bool { return r.CancelEpisode(t.Context(), "e") == nil })
	if result, _ := r.next(results); !cancelled(result) {
		t.Errorf("got %+v", result)
	}
}
