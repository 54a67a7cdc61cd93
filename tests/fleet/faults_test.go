//go:build unix && faults

package fleet

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/s1q/s1q/engine/architecture"
	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/tests/harness"
	"github.com/s1q/s1q/tests/harness/standin"
)

// writeLightModel saves a random model with one narrow layer of each kind, and returns its folder and
// that of its adapters. A job costs it an eighth of what it costs the tiny model, and these tests send thousands.
func writeLightModel(t *testing.T, name string, seed uint64) (base, adapters string) {
	config := checkpointtest.Small()
	config.Hidden, config.Layers = 64, architecture.RegularLayers(2, 2)
	config.QueryHeads, config.KVHeads, config.KeyHeads, config.ValueHeads = 1, 1, 1, 1
	baseFiles, adapterFiles := checkpointtest.Files(config, seed)
	base, adapters = filepath.Join(t.TempDir(), name), filepath.Join(t.TempDir(), "adapters")
	check(errors.Join(os.CopyFS(base, baseFiles), os.CopyFS(adapters, adapterFiles)))
	for _, file := range []string{"tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "preprocessor_config.json"} {
		check(os.WriteFile(filepath.Join(base, file), must(os.ReadFile(harness.Path("tests/testdata/tiny/base", file))), 0o600))
	}
	return base, adapters
}

// lightModel returns the flags that load such a model.
func lightModel(t *testing.T) []string {
	base, adapters := writeLightModel(t, "light", 1)
	return []string{"--device", "cpu", "--model", base, "--adapter", adapters}
}

// quietRun is the real engine's answers, before any fault, to the jobs that a load goes round.
type quietRun []outcome

const distinctJobs = 101

// variedStep makes every other episode a bulk one. The quiet run is live.
func variedStep(episode, step int) *messages.Job {
	number := (7*episode + step) % distinctJobs
	state := fmt.Sprintf("- Link %q [%d]", strings.Repeat("page ", number%9), number)
	job := standin.Job(state)
	job.Priority = queue.Priorities[episode%2]
	return job
}

func (f *fleet) runQuietly() (quiet quietRun) {
	for number := range distinctJobs {
		quiet = append(quiet, f.decide("quiet", variedStep(0, number)).answered(f.t))
	}
	if reflect.DeepEqual(quiet[0].Answers, quiet[1].Answers) {
		f.t.Fatal("the jobs do not differ in their answers")
	}
	return quiet
}

// finish ends a load and compares its every answer, bit for bit.
func (quiet quietRun) finish(t *testing.T, l *load) {
	t.Helper()
	steps := l.finish()
	for episode, outcomes := range l.episodes {
		for step, got := range outcomes {
			if want := quiet[(7*episode+step)%distinctJobs]; !reflect.DeepEqual(got.Answers, want.Answers) {
				t.Fatalf("step %d of episode %d got %+v, and in the quiet run %+v", step, episode, got.Answers, want.Answers)
			}
		}
	}
	t.Logf("%d jobs have the answers of the quiet run; %d were redelivered", len(steps), redelivered(steps))
	if dead := must(l.fleet.DeadCount(t.Context())); dead != 0 {
		t.Errorf("%d jobs became dead letters", dead)
	}
}

func TestNoJobIsLostToWorkersOrABrokerThatFail(t *testing.T) {
	f, model := newFleet(t), lightModel(t)
	start := func(name string) *harness.Service { return harness.StartWorker(t, f.url, name, model...) }
	killed, stopped := start("killed"), start("stopped")
	start("steady")
	quiet := f.runQuietly()
	l := f.startLoad(64, 0, variedStep)

	l.carryOn(1000)
	killed.Kill()
	l.carryOn(1000)
	start("killed")

	l.carryOn(1000)
	stopped.Signal(syscall.SIGSTOP)
	f.owners(2)
	l.carryOn(1500)
	stopped.Signal(syscall.SIGCONT)

	l.carryOn(1000)
	f.broker.Signal(syscall.SIGTERM)
	f.broker.Wait()
	harness.Eventually(t, "a worker without its broker to be unready", func() bool { return !stopped.Ready() })
	f.broker.Restart()
	l.carryOn(1500)
	f.broker.Restart() // kill -9

	l.carryOn(1500)
	for episode := range 8 {
		partition := queue.Partition(fmt.Sprint("agent-", episode), partitions)
		if err := f.JetStream.DeleteConsumer(t.Context(), "S1Q_TEXT", queue.Consumer(partition)); err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) {
			t.Fatal(err)
		}
	}
	l.carryOn(1500)
	quiet.finish(t, l)
	if f.owners(3); redelivered(slices.Concat(l.episodes...)) == 0 {
		t.Error("the faults caught no job")
	}
}

// startCluster runs the shipped configuration, with its TLS and its permissions.
func startCluster(t *testing.T, files harness.Certificates) (nodes map[string]*harness.Broker, urls string) {
	peers := []string{harness.FreeAddress(t), harness.FreeAddress(t), harness.FreeAddress(t)}
	nodes = map[string]*harness.Broker{}
	for i, peer := range peers {
		name, address := fmt.Sprint("n", i+1), harness.FreeAddress(t)
		nodes[name] = harness.StartBrokerAt(t, address, slices.Concat(passwords, []string{
			"NATS_NAME=" + name, "NATS_LISTEN=" + address, "NATS_CLUSTER_LISTEN=" + peer, "NATS_STORE=" + t.TempDir(),
			`NATS_ROUTES=["nats://` + strings.Join(peers, `", "nats://`) + `"]`,
			"NATS_CERTIFICATE=" + files.Certificate, "NATS_KEY=" + files.Key, "NATS_CA=" + files.CA,
			"--broker-config", harness.Path("ops/deploy/nats/cluster.conf"),
		})...)
		urls += "," + nodes[name].URL
	}
	return nodes, urls[1:]
}

func TestNoJobIsLostWithAClustersLeader(t *testing.T) {
	files, model := harness.WriteCertificates(t), lightModel(t)
	nodes, urls := startCluster(t, files)
	startWorker := func(name string) *harness.Process {
		return harness.Start(t, append([]string{
			"worker", "--name", name, "--nats", as("worker", urls), "--nats-ca", files.CA,
			"--threads", "1", "--http", harness.FreeAddress(t),
		}, model...)...)
	}
	// They race each other, and the cluster's first election, to make the queue.
	for _, w := range []*harness.Process{startWorker("gpu-a"), startWorker("gpu-b")} {
		w.WaitLog("ready for jobs")
	}
	f, operator := joinFleet(t, as("agent", urls), nats.RootCAs(files.CA)), joinFleet(t, as("operator", urls), nats.RootCAs(files.CA))
	quiet := f.runQuietly()
	f.sendLargeJob()
	for _, command := range []string{"pause", "status", "resume"} {
		operator.run(0, command, "--nats-ca", files.CA)
	}
	l := f.startLoad(64, 0, variedStep)

	l.carryOn(1000)
	cluster := must(f.JetStream.Stream(t.Context(), "S1Q_TEXT")).CachedInfo().Cluster
	if len(cluster.Replicas) != 2 {
		t.Fatalf("the stream is placed as %+v", cluster)
	}
	nodes[cluster.Leader].Kill()
	loss := time.Now()
	l.await(1000)
	t.Logf("another 1000 jobs were answered %s after the leader's loss", time.Since(loss))
	nodes[cluster.Leader].Restart()
	l.carryOn(1000)
	quiet.finish(t, l)
}

func TestABacklogOfTheLargestJobsDoesNotCostTheConnection(t *testing.T) {
	f := newFleet(t)
	job := standin.Job("step " + strings.Repeat("x", messages.MaxInlineBytes-200))
	data := must(job.Encode(messages.JSON))
	for i := range 400 { // 100 MiB, and a connection may fall 64 behind
		must(f.JetStream.Publish(t.Context(), f.JobSubject(messages.Text, fmt.Sprint("e", i), "s"), data))
	}
	w := f.startStandIn("a", "-pass", "10ms")
	f.awaitDepth(0)
	if status := f.status(1).Workers[0]; status.Jobs != 400 || status.Errors+status.Redelivered != 0 || strings.Contains(w.Stderr(), "lost the broker") {
		t.Errorf("the status is %+v", status)
	}
}
