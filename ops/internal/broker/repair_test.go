package broker_test

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/ops/internal/broker"
	"github.com/s1q/s1q/tests/harness"
)

func TestJobsOutliveDamagedBookkeeping(t *testing.T) {
	zeroed := func(content []byte) []byte { return make([]byte, len(content)) }
	cutShort := func(content []byte) []byte { return content[:len(content)/2] }
	zeroedTail := func(content []byte) []byte { return slices.Concat(cutShort(content), zeroed(content))[:len(content)] }
	for name, c := range map[string]struct {
		files      []string
		damage     func([]byte) []byte
		deliveries uint64 // of each job afterwards
	}{
		"nothing":                   {[]string{"obs/*/o.dat"}, slices.Clone[[]byte], 2},
		"a zeroed state":            {[]string{"obs/*/o.dat"}, zeroed, 1},
		"a state cut short":         {[]string{"obs/*/o.dat"}, cutShort, 1},
		"a state with a zeroed end": {[]string{"obs/*/o.dat"}, zeroedTail, 1},
		"a consumer's settings":     {[]string{"obs/*/meta.inf"}, zeroed, 2},
		"a stream's settings":       {[]string{"meta.inf"}, zeroedTail, 2},
		"all but the messages":      {[]string{"meta.*", "obs/*/*", "msgs/index.db"}, zeroed, 1},
	} {
		for kind, start := range brokers {
			t.Run(name+" on "+kind, func(t *testing.T) {
				t.Parallel()
				const jobs = 3
				store := t.TempDir()
				// takeAll starts the broker, and leaves every job delivered and not acknowledged.
				takeAll := func(publish int) (deliveries []uint64) {
					t.Run("start", func(t *testing.T) {
						q := harness.Connect(t, start(t, store))
						harness.Must(q.Ensure(t.Context(), queue.Settings{Partitions: 1, AckWait: 500 * time.Millisecond}))
						for id := range publish {
							harness.Must(q.JetStream.Publish(t.Context(), q.JobSubject(messages.Text, "e", strconv.Itoa(id)), []byte("{}")))
						}
						consumer := harness.Must(q.JetStream.Consumer(t.Context(), q.JobStream(messages.Text), queue.Consumer(0)))
						for job := range harness.Must(consumer.Fetch(jobs, jetstream.FetchPriorityGroup(queue.PriorityGroup))).Messages() {
							deliveries = append(deliveries, harness.Must(job.Metadata()).NumDelivered)
						}
					})
					return deliveries
				}
				takeAll(jobs)
				for _, pattern := range c.files {
					paths := harness.Must(filepath.Glob(filepath.Join(store, "jetstream/*/streams/S1Q_TEXT", pattern)))
					if len(paths) == 0 {
						t.Fatalf("the store has no %s", pattern)
					}
					for _, path := range paths {
						harness.Check(os.WriteFile(path, c.damage(harness.Must(os.ReadFile(path))), 0o600))
					}
				}
				if got, want := takeAll(0), slices.Repeat([]uint64{c.deliveries}, jobs); !slices.Equal(got, want) {
					t.Errorf("the jobs came with the delivery counts %v, want %v", got, want)
				}
				if got := takeAll(0); len(got) != jobs {
					t.Errorf("after another restart, %d jobs came", len(got))
				}
			})
		}
	}
}

// brokers start on a store, and stop with the test.
var brokers = map[string]func(t *testing.T, store string) (url string){
	"the embedded broker": func(t *testing.T, store string) string {
		b := harness.Must(broker.Start(t.Context(), broker.Options{Store: store}))
		t.Cleanup(b.Close)
		return b.URL()
	},
	"a plain server": func(t *testing.T, store string) string {
		return harness.StartServer(t, func(options *server.Options) { options.StoreDir = store })
	},
}
