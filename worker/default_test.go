package worker_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/tests/harness"
	"github.com/s1q/s1q/tests/harness/standin"
	"github.com/s1q/s1q/worker"
)

// wantWaiting sends a job for each name, sees that none is answered, and then starts their model.
func (r *rig) wantWaiting(model string, names ...string) {
	r.t.Helper()
	for i, name := range names {
		r.publish(fmt.Sprint("waits-", i), "s", bodyFor(name, "a page"))
	}
	r.awaitCount("S1Q_TEXT", 0)
	if waiting := r.state(r.RoutedStream()).Msgs; waiting != uint64(len(names)) {
		r.t.Fatalf("%d of the jobs for %q wait", waiting, names)
	}
	r.startWorker(worker.Options{}, model)
	for i, name := range names {
		if got := r.awaitResult(fmt.Sprint("waits-", i), "s"); got.Model != strings.Split(model, "=")[0]+":text" {
			r.t.Errorf("a job for %q got %+v", name, got)
		}
	}
}

func TestACanaryDoesNotAnswerForTheFirstModel(t *testing.T) {
	for name, stop := range map[string]func(r *rig, first *running){
		"while it restarts": func(r *rig, first *running) {
			r.startWorker(worker.Options{}, "canary@1")
			first.leave()
		},
		"when all restart, and the canary is quicker": func(r *rig, first *running) {
			first.leave()
			r.startWorker(worker.Options{}, "canary@1")
		},
		"though it is another owner's of the same name": func(r *rig, first *running) {
			r.startWorker(worker.Options{}, "other/house@1")
			first.leave()
		},
		"though the record of models is lost": func(r *rig, first *running) {
			r.startWorker(worker.Options{}, "canary@1")
			first.leave()
			check(r.JetStream.DeleteStream(r.t.Context(), r.ModelStream()))
			harness.Eventually(r.t, "the record to be made again", func() bool {
				record, err := r.JetStream.Stream(r.t.Context(), r.ModelStream())
				return err == nil && record.CachedInfo().State.Msgs > 0
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, queue.Settings{})
			stop(r, r.startWorker(worker.Options{}, "house@1"))
			r.wantWaiting("house@2", "", "jev-latest", "typesafe/jev-1.13")
		})
	}
}

// A name stands for whichever revision is live, so that weights can be replaced without a gap.
func TestAnotherRevisionAnswersOnlyForADefaultThatNamesNone(t *testing.T) {
	r := newRig(t, queue.Settings{})
	first := r.startWorker(worker.Options{}, "house@1")
	r.startWorker(worker.Options{}, "house@2")
	r.wantModel("", "house@1")
	first.leave()
	r.wantModel("", "house@2")
	first = r.startWorker(worker.Options{}, "house@1")
	asked := 0
	harness.Eventually(t, "the other worker to hear of it", func() bool {
		asked++
		return r.ask(fmt.Sprint("back", asked), "s", bodyFor("", "a page")).Model == "house@1:text"
	})
	r.wantModel("", "house@1")

	check(must(r.WatchFleet(t.Context())).ChooseDefault(t.Context(), "house@1"))
	first.leave()
	r.wantWaiting("house@1", "", "jev-latest", "house@1")
}

func TestAWorkerThatAsksToBeTheDefaultYieldsToAnOperator(t *testing.T) {
	r := newRig(t, queue.Settings{})
	r.startWorker(worker.Options{}, "house@1")
	r.startWorker(worker.Options{MakeDefault: true}, "laptop@1")
	r.wantModel("", "laptop@1")
	for i, choice := range []string{"house", ""} {
		check(must(r.WatchFleet(t.Context())).ChooseDefault(t.Context(), choice))
		r.startWorker(worker.Options{MakeDefault: true}, fmt.Sprint("later-", i, "@1"))
		r.wantModel("", "house@1")
	}
}

func TestALiveAliasDoesNotAnswerForTheAbsentOwnerOfAName(t *testing.T) {
	for owner, name := range map[string]string{"cua-ai/cua-s1-4b-0.2@1": "cua-s1-4b-0.2", "cua-s1-4b-0.2@1": "cua-s1-4b-0.2", "jev-mine@1": "jev-mine"} {
		t.Run(owner, func(t *testing.T) {
			r := newRig(t, queue.Settings{})
			r.startWorker(worker.Options{}, "toy@1") // which is the default, and has the alias
			r.startWorker(worker.Options{}, owner).leave()
			r.wantWaiting(owner, name)
		})
	}
}

// recordFormat1 writes a model's record as it was before records had a format.
func (r *rig) recordFormat1(token, name string, extra bool) {
	must(r.JetStream.Publish(r.t.Context(), "s1q.model.known."+token, fmt.Appendf(nil, `{"name":%q,"kinds":["text"],"extra":%t}`, name, extra)))
}

func TestADefaultAndJobsUnderAFormerNameReachTheirModel(t *testing.T) {
	r := newRig(t, queue.Settings{})
	r.recordFormat1("maG91c2VAb2xk", "house@old", false)
	r.recordFormat1("mbWFpbEBvbGQ", "mail@old", true)
	must(r.JetStream.Publish(t.Context(), "s1q.model.default", []byte("house@old")))
	r.startWorker(worker.Options{}, "canary@1", "mail@new=mail@old")
	r.wantModel("mail@old", "mail@new")
	r.wantWaiting("house@new=house@old", "", "house@old", "house@old:text", "house")

	// The same weights with another temperature had the same name, and come too late for it.
	r.startWorker(worker.Options{}, "house@hot=house@old")
	r.wantModel("house@old", "house@new")
	fleet := must(r.WatchFleet(t.Context()))
	check(fleet.Sync(t.Context()))
	if models := fleet.View().Models; len(models) != 4 || models[0].Name != "house@new" || models[1].Name != "mail@new" {
		t.Errorf("the fleet has the models %+v", models)
	}
}

func TestAFormerNameDoesNotTakeTheNameOfAnotherModel(t *testing.T) {
	r := newRig(t, queue.Settings{})
	r.startWorker(worker.Options{}, "preset@1").leave()
	r.startWorker(worker.Options{}, "preset@hot=preset@1")
	r.wantWaiting("preset@1", "preset@1")
}

func TestAStoreWithoutADefaultKeepsItsOldestModel(t *testing.T) {
	r := newRig(t, queue.Settings{})
	r.recordFormat1("maG91c2VAb2xk", "house@old", false)
	r.startWorker(worker.Options{}, "canary@1")
	r.wantWaiting("house@new=house@old", "")
}

func TestAWorkerRoutesBesideNoneOfAnotherFormat(t *testing.T) {
	r := newRig(t, queue.Settings{})
	older := []byte(`{"id":"x","name":"gpu-old","state":"ready","model":"house@old","models":[{"name":"house@old","kinds":["text"]}],"partitions":{"text":[]}}`)
	must(r.Receiver().OnRollCall(func() { check(r.Conn.Publish("s1q.fleet.heartbeat", older)) }))
	go queue.Every(t.Context(), queue.RollCallWait/4, func() { _ = r.Conn.Publish("s1q.fleet.heartbeat", older) })
	err := worker.New(r.Queue, (&standin.Engine{}).Serve("canary@1"), worker.Options{}).Run(t.Context())
	if !strings.Contains(fmt.Sprint(err), `"gpu-old"`) {
		t.Errorf("a canary's start gave %v", err)
	}
	r.startWorker(worker.Options{}, "house@new=house@old")
	if r.wantModel("house@old", "house@new"); r.routed() != 0 {
		t.Errorf("%d jobs were forwarded within one model", r.routed())
	}
}
