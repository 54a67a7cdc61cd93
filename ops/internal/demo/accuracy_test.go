package demo

import (
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/engine/cpu"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/client"
	"github.com/s1q/s1q/ops/internal/demo/model"
	"github.com/s1q/s1q/tests/harness"
	"github.com/s1q/s1q/worker"
)

const (
	leastAccuracy = 0.98
	sampleJobs    = 12
)

// S1Q_TEST_DEMO_JOBS sets the jobs of each task, and S1Q_TEST_DEMO_SEED draws other ones.
func TestTheModelDecidesRightly(t *testing.T) {
	jobs := serve(t, cpu.New(0), model.Adapters())
	count, seed := fromEnvironment(t, "S1Q_TEST_DEMO_JOBS", sampleJobs), fromEnvironment(t, "S1Q_TEST_DEMO_SEED", 0)
	for _, task := range tasks {
		if share := accuracy(t, jobs, task, count, seed); share < leastAccuracy {
			t.Errorf("%s: %.1f%% right, want at least %.0f%%", task.name, 100*share, 100*leastAccuracy)
		}
	}
}

func TestTheSampleExposesFaults(t *testing.T) {
	for name, start := range map[string]func(*testing.T) *client.Client{
		"letters shifted by one": func(t *testing.T) *client.Client { return serve(t, shiftedLetters{cpu.New(0)}, model.Adapters()) },
		// Each task needs one adapter alone, so this leaves out each in turn.
		"no adapter": func(t *testing.T) *client.Client { return serve(t, cpu.New(0), nil) },
	} {
		t.Run(name, func(t *testing.T) {
			jobs, mean := start(t), 0.0
			for _, task := range tasks {
				share := accuracy(t, jobs, task, sampleJobs, 0)
				if share >= leastAccuracy {
					t.Errorf("%s: the sample still passes", task.name)
				}
				mean += share / float64(len(tasks))
			}
			if mean > 0.6 { // guessing gets about 0.3
				t.Errorf("still %.1f%% right over all tasks", 100*mean)
			}
		})
	}
}

// shiftedLetters gives each option the logit of the next letter.
type shiftedLetters struct{ device.Device }

func (d shiftedLetters) Run(batch *device.Batch, language func(device.Ops)) ([][]float32, error) {
	rows, err := d.Device.Run(batch, language)
	for i, row := range rows {
		rows[i] = append(row[1:], row[0])
	}
	return rows, err
}

// serve puts the demo model behind a broker and a worker.
func serve(t *testing.T, dev device.Device, adapters fs.FS) *client.Client {
	e, err := engine.Open(dev, engine.Options{Checkpoint: model.Checkpoint(), Adapters: adapters, Name: "demo", CacheBytes: 16 << 20})
	if err != nil {
		t.Fatal(err)
	}
	q := harness.Connect(t, harness.StartServer(t))
	w := worker.New(q, e, worker.Options{Name: "demo"})
	stopped := make(chan error, 1)
	go func() { stopped <- w.Run(t.Context()) }()
	select {
	case <-w.Started():
	case err := <-stopped:
		t.Fatal(err)
	}
	jobs, err := client.New(q.Conn, client.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		jobs.Close()
		if err := errors.Join(<-stopped, e.Close()); err != nil {
			t.Error(err)
		}
	})
	return jobs
}

func accuracy(t *testing.T, jobs *client.Client, task task, count, seed int) float64 {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	var posed []*messages.Job
	answers := map[*messages.Job]string{}
	for range count {
		job, right, err := task.pose(random)
		if err != nil {
			t.Fatal(err)
		}
		posed, answers[job] = append(posed, job), right
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*harness.Patience)
	defer cancel()
	right := 0
	for outcome := range jobs.DecideAll(ctx, slices.Values(posed), 8) {
		if outcome.Err != nil {
			t.Fatal(outcome.Err)
		}
		if outcome.Result.Answer(questionKey).Choice == answers[outcome.Job] {
			right++
		}
	}
	t.Logf("%s: %d of %d right", task.name, right, count)
	return float64(right) / float64(count)
}

func fromEnvironment(t *testing.T, name string, otherwise int) int {
	text := os.Getenv(name)
	if text == "" {
		return otherwise
	}
	number, err := strconv.Atoi(text)
	if err != nil || number < 1 {
		t.Fatalf("%s must be a positive number, not %q", name, text)
	}
	return number
}
