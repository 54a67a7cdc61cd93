//go:build unix

package fleet

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/tests/harness"
)

// The stores are brokers' data folders as the first release (d85148d) and 4f11982 left them. Never
// record them again: a new release gets a store of its own, from tests/testdata/stores/record.go.

// ageless keeps the recorded jobs from expiring.
var ageless = []string{"--worker-max-job-age", "876000h"}

// startOnStore starts a broker on a copy of a release's store.
func startOnStore(t *testing.T, release string) (url string) {
	folder, address := t.TempDir(), harness.FreeAddress(t)
	check(exec.Command("tar", "-xzf", harness.Path("tests/testdata/stores", release+".tar.gz"), "-C", folder).Run())
	harness.Start(t, "broker", "--listen", address, "--store", folder).WaitLog("the broker is ready")
	return "nats://" + address
}

func (f *fleet) storedResult(job string) *messages.Result {
	episode, id, _ := strings.Cut(job, "/")
	if stored := must(f.Sender().StoredResult(f.t.Context(), episode, id)); len(stored.Data) > 0 {
		return must(messages.DecodeResult(stored.Data, messages.JSON))
	}
	return nil
}

// wantResults waits for each job's result. It is to come from a model, or to be an error with a code.
func (f *fleet) wantResults(want map[string]string) {
	f.t.Helper()
	for job, outcome := range want {
		harness.Eventually(f.t, "the result of "+job, func() bool { return f.storedResult(job) != nil })
		got := f.storedResult(job)
		if refused := got.Error != nil; refused && string(got.Error.Code) != outcome || !refused && (!strings.HasPrefix(got.Model, outcome) || got.Answer("next").Choice == "") {
			f.t.Errorf("%s got %+v (%v), want %s", job, got, got.Error, outcome)
		}
	}
}

// wantWhole checks what both stores have, and that nothing is left in the end.
func (f *fleet) wantWhole(deadJobsModel string) {
	f.t.Helper()
	f.wantResults(map[string]string{"done/answered": "base+adapters@", "done/refused": "invalid", "dead/letter": "failed"})
	wantText(f.t, f.run(0, "dead", "show", "1"), "5 tries", "a dead page")
	f.run(0, "dead", "retry", "1")
	harness.Eventually(f.t, "an answer to the dead letter", func() bool {
		got := f.storedResult("dead/letter")
		return got != nil && strings.HasPrefix(got.Model, deadJobsModel)
	})
	// The release would have answered this one from a prompt that lacked the misspelt field.
	f.wantResults(map[string]string{"waiting/misspelt": "invalid"})
	wantText(f.t, f.storedResult("waiting/misspelt").Error.Detail, `did you mean "instructions"?`)
	harness.Eventually(f.t, "empty queues", func() bool {
		for stream := range f.JetStream.ListStreams(f.t.Context()).Info() {
			if stream.State.Msgs > 0 && (stream.Config.Retention == jetstream.WorkQueuePolicy || stream.Config.AllowRollup) {
				return false
			}
		}
		return true
	})
}

func TestTheStoreOfTheFirstReleaseOpensWhole(t *testing.T) {
	t.Parallel()
	f := joinFleet(t, startOnStore(t, "d85148d"))
	harness.StartWorker(t, f.url, "new", ageless...)
	f.wantResults(map[string]string{"waiting/live": "base+adapters@", "waiting/large": "base+adapters@"})
	if queues := f.status(1).Queues; !queues[1].Paused || queues[1].Jobs != 1 {
		t.Errorf("the screenshots' pause is lost: %+v", queues)
	}
	f.run(0, "resume")
	f.wantResults(map[string]string{"waiting/picture": "base+adapters@"})
	f.wantWhole("base+adapters@")
}

func TestTheStoreOf4f11982OpensWhole(t *testing.T) {
	t.Parallel()
	f := joinFleet(t, startOnStore(t, "4f11982"))
	harness.StartWorker(t, f.url, "tiny", ageless...)
	f.wantResults(map[string]string{"waiting/by-fingerprint": "base+adapters@", "marked/job": "cancelled", "cancelled/routed": "cancelled"})
	wantText(t, f.run(0, "status"), "the default model demo-toy@13b072e8537f has no worker")

	harness.StartWorker(t, f.url, "toy", append([]string{"--model", "demo", "--adapter", ""}, ageless...)...)
	const toy = "demo-toy@"
	f.wantResults(map[string]string{
		"routed/default": toy, "routed/by-name": toy, "routed/by-fingerprint": toy, "routed/large": toy,
		"waiting/live": toy, "waiting/large": toy, "waiting/picture": toy,
	})
	if f.storedResult("paused/bulk") != nil || f.storedResult("paused/routed") != nil {
		t.Error("the bulk jobs' pause is lost")
	}
	f.run(0, "resume")
	f.wantResults(map[string]string{"paused/bulk": toy, "paused/routed": toy})
	f.wantWhole(toy)

	var models []string
	for line := range strings.Lines(f.run(0, "models", "--json")) {
		var model struct {
			Default bool
			Workers []string
		}
		check(json.Unmarshal([]byte(line), &model))
		models = append(models, strings.Join(model.Workers, "")+map[bool]string{true: " by default"}[model.Default])
	}
	if !slices.Equal(models, []string{"tiny", "toy by default"}) {
		t.Errorf("the models are those of %q", models)
	}
}

func TestAWorkerThatLacksAPermissionNamesItAndChangesNothing(t *testing.T) {
	read := func(path string) string { return string(must(os.ReadFile(harness.Path(path)))) }
	without := strings.NewReplacer(`"s1q.queued.>", `, "", `"$JS.API.CONSUMER.CREATE.S1Q_MODELS.>", `, "", `"$JS.API.STREAM.MSG.DELETE.S1Q_RESULTS", `, "")
	for name, c := range map[string]struct{ permissions, worker, gateway string }{
		"d85148d": {read("tests/testdata/stores/d85148d-permissions.conf"), "$SYS.REQ.USER.INFO", "$SYS.REQ.USER.INFO"},
		"4f11982": {read("tests/testdata/stores/4f11982-permissions.conf"), "$SYS.REQ.USER.INFO", "$SYS.REQ.USER.INFO"},
		"three short": {
			without.Replace(read("ops/deploy/nats/permissions.conf")),
			"CONSUMER.CREATE.S1Q_MODELS.*, publish to $JS.API.STREAM.MSG.DELETE.S1Q_RESULTS, subscribe to s1q.queued.>;", "CONSUMER.CREATE.S1Q_MODELS.*;",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := filepath.Join(t.TempDir(), "nats.conf")
			check(os.WriteFile(config, []byte(c.permissions), 0o600))
			url := harness.StartBroker(t, slices.Concat(passwords, []string{"--broker-config", config})...).URL
			f := joinFleet(t, as("worker", url))
			results := must(f.JetStream.CreateStream(t.Context(), jetstream.StreamConfig{
				Name: "S1Q_RESULTS", Subjects: []string{"s1q.stored.>"}, Metadata: map[string]string{"s1q.format": "1"},
			}))
			before := results.CachedInfo()
			wantText(t, f.run(1, append([]string{"worker", "--http", harness.FreeAddress(t)}, harness.TinyModel()...)...), c.worker, "permissions.conf")
			if after := must(results.Info(t.Context())); !reflect.DeepEqual(after.Config, before.Config) || after.State.Msgs > 0 || f.Find(t.Context(), "S1Q_TEXT") == nil {
				t.Errorf("the store has changed: %+v", after)
			}
			wantText(t, joinFleet(t, as("agent", url)).run(1, "gateway", "--http", harness.FreeAddress(t)), c.gateway, "permissions.conf")
		})
	}
}
