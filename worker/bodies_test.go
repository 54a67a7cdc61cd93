package worker_test

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/tests/harness"
	"github.com/s1q/s1q/tests/harness/standin"
	"github.com/s1q/s1q/worker"
)

func (r *rig) bodies() (jetstream.ObjectStore, jetstream.Stream) {
	return must(r.JetStream.ObjectStore(r.t.Context(), r.BodyStore())), must(r.JetStream.Stream(r.t.Context(), "OBJ_"+r.BodyStore()))
}

func TestALargeBodyIsReadAndThenRemoved(t *testing.T) {
	r := newRig(t, queue.Settings{})
	r.startWorker(worker.Options{})
	store, stream := r.bodies()
	large := must(standin.Job(strings.Repeat("a page ", 100_000)).Encode(messages.MessagePack))
	for _, c := range []struct {
		name   string
		data   []byte
		damage func(*jetstream.ObjectInfo)
		want   string
	}{
		{"whole / body.1", large, nil, ""},
		{"huge", make([]byte, messages.DefaultLimits().TextBytes+1), nil, "the limit is"},
		{"partial", large, func(*jetstream.ObjectInfo) {
			check(stream.DeleteMsg(t.Context(), must(stream.Info(t.Context())).State.LastSeq-2))
		}, "incomplete"},
		{"damaged", large, func(info *jetstream.ObjectInfo) {
			check(stream.DeleteMsg(t.Context(), must(stream.Info(t.Context())).State.LastSeq-2))
			must(r.JetStream.Publish(t.Context(), "$O."+info.Bucket+".C."+info.NUID, make([]byte, 128<<10)))
		}, "digest"},
	} {
		if info := must(store.PutBytes(t.Context(), c.name, c.data)); c.damage != nil {
			c.damage(info)
		}
		result := r.ask("e", "s", nil, messages.HeaderObject, c.name)
		if c.want == "" && (result.Error != nil || result.Meta.RequestSHA256 != messages.Digest(c.data)) ||
			c.want != "" && (result.Error == nil || !strings.Contains(result.Error.Detail, c.want)) {
			t.Errorf("%s: got %+v, want %q", c.name, result, c.want)
		}
		harness.Eventually(t, "an empty object store", func() bool { return must(stream.Info(t.Context())).State.Msgs == 0 })
	}
}

func TestALaterBodyOfTheSameNameIsNotRemoved(t *testing.T) {
	r := newRig(t, queue.Settings{})
	w := r.startWorker(worker.Options{})
	store, _ := r.bodies()
	must(store.PutBytes(t.Context(), "mine", body("hold")))
	r.publish("e", "first", nil, messages.HeaderObject, "mine")
	w.awaitDecided(t, 1)
	must(store.PutBytes(t.Context(), "mine", body("later")))
	w.engine.Release()
	harness.Eventually(t, "the first job's end", func() bool { return w.Status().Held == 0 })
	if result := r.ask("e", "second", nil, messages.HeaderObject, "mine"); result.Error != nil {
		t.Error(result.Error)
	}
}
