package broker_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/ops/internal/broker"
	"github.com/s1q/s1q/tests/harness"
)

func TestJobsOutliveARestart(t *testing.T) {
	options := broker.Options{Store: filepath.Join(t.TempDir(), "new"), Token: "right"}
	first := harness.Must(broker.Start(t.Context(), options))
	if _, err := nats.Connect(first.URL()); err == nil {
		t.Error("a client without the token got in")
	}
	q := harness.Connect(t, first.URL(), nats.Token("right"))
	harness.Must(q.Ensure(t.Context(), queue.Settings{Partitions: 1}))
	harness.Must(q.JetStream.Publish(t.Context(), q.JobSubject(messages.Text, "e", "s"), nil))
	q.Conn.Close()
	first.Close()

	second := harness.Must(broker.Start(t.Context(), options))
	defer second.Close()
	q = harness.Connect(t, second.URL(), nats.Token("right"), nats.InProcessServer(second))
	if depth := harness.Must(q.Depth(t.Context(), messages.Text)); depth.Jobs != 1 {
		t.Errorf("%d jobs are left of 1", depth.Jobs)
	}
}

func TestABrokerThatCannotStartSaysWhy(t *testing.T) {
	taken := broker.Options{Listen: harness.FreeAddress(t), Store: t.TempDir()}
	defer harness.Must(broker.Start(t.Context(), taken)).Close()
	file := filepath.Join(t.TempDir(), "file")
	harness.Check(os.WriteFile(file, []byte("no_such_key: 1\n"), 0o600))
	for want, options := range map[string]broker.Options{
		"address already in use": {Listen: taken.Listen, Store: t.TempDir()},
		"with --listen":          {Listen: taken.Listen, Store: t.TempDir()},
		"another broker":         {Store: taken.Store},
		"not a directory":        {Store: file},
		"no_such_key":            {Store: t.TempDir(), ConfigFile: file},
	} {
		if _, err := broker.Start(t.Context(), options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAConfigurationFileChoosesTheStore(t *testing.T) {
	store, file := t.TempDir(), filepath.Join(t.TempDir(), "nats.conf")
	harness.Check(os.WriteFile(file, []byte(`jetstream {store_dir: "`+store+`"}`), 0o600))
	b := harness.Must(broker.Start(t.Context(), broker.Options{Store: t.TempDir(), ConfigFile: file}))
	defer b.Close()
	if b.Store() != store {
		t.Errorf("the store is %s, want %s", b.Store(), store)
	}
}
