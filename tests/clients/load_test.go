//go:build clients

package clients

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/tests/harness"
	"github.com/s1q/s1q/tests/harness/standin"
	"github.com/s1q/s1q/worker"
)

// gameJobs returns the steps of bench's game workload, in which every episode asks the same question.
func gameJobs(t *testing.T, agents int) [][]byte {
	path := writeFile(t, "game.jsonl", "")
	wantExit(t, harness.Run(t, append([]string{"bench", "--via", "engine", fmt.Sprintf("game:clients=%d,jobs=%[1]d,dump=%s", agents, path)}, harness.TinyModel()...)...), 0, "")
	var bodies [][]byte
	for line := range strings.Lines(string(must(os.ReadFile(path))(t))) {
		job := must(messages.DecodeJob([]byte(line), messages.JSON, messages.DefaultLimits()))(t)
		job.Episode, job.ID = "", ""
		bodies = append(bodies, must(job.Encode(messages.JSON))(t))
	}
	return bodies
}

func TestFourWorkersShareAGameWithoutEpisodes(t *testing.T) {
	const workers, agents = 4, 32
	bodies := gameJobs(t, agents)
	// Workers that help each other out could hide a gateway that does not spread the load.
	for _, flag := range []string{"--worker-owner-only=false", "--worker-owner-only=true"} {
		t.Run(flag, func(t *testing.T) {
			broker := harness.StartBroker(t)
			for i := range workers {
				harness.StartWorker(t, broker.URL, fmt.Sprint("w", i), "--kinds", "text", flag)
			}
			roster := must(harness.Connect(t, broker.URL).Watch(t.Context()))(t)
			harness.Eventually(t, "even shares", func() bool {
				return len(slices.DeleteFunc(roster.Workers(), func(w queue.Heartbeat) bool { return len(w.Partitions[messages.Text]) != 64/workers })) == workers
			})
			counts := play(t, harness.StartService(t, "gateway", "--nats", broker.URL).URL, bodies, agents)
			t.Logf("of %d jobs: %v", len(bodies), counts)
			for i := range workers {
				if count := counts[fmt.Sprint("w", i)]; count == 0 || count < len(bodies)/10 {
					t.Errorf("w%d did %d jobs", i, count)
				}
			}
		})
	}
}

// play has each agent send its steps one after another, and counts the answers by worker.
func play(t *testing.T, url string, bodies [][]byte, agents int) map[string]int {
	counts := map[string]int{}
	var mutex sync.Mutex
	var group sync.WaitGroup
	for steps := range slices.Chunk(bodies, len(bodies)/agents) {
		group.Go(func() {
			for _, body := range steps {
				result, err := post(url, body)
				if err != nil || result.Error != nil {
					t.Errorf("%+v, %v", result, err)
					return
				}
				mutex.Lock()
				counts[result.Meta.Worker]++
				mutex.Unlock()
			}
		})
	}
	group.Wait()
	return counts
}

// peakKiB reads a running process's peak memory. The figure that wait gives can be its parent's.
func peakKiB(t *testing.T, process *os.Process) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.Pid))
	if err != nil {
		t.Skip("peak memory is read from Linux's /proc")
	}
	return must(strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1])))(t)
}

func TestSubmitHasFlatMemoryAndOutlivesItsBroker(t *testing.T) {
	const few, crashAt, many = 10_000, 50_000, 100_000
	broker := harness.StartBroker(t, "--queue-partitions", "4")
	w := worker.New(harness.Connect(t, broker.URL), &standin.Engine{}, worker.Options{})
	go func() { _ = w.Run(context.Background()) }()
	defer w.Abort()

	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	defer cancel()
	submit := exec.CommandContext(ctx, harness.Binary(t), "submit", "--nats", broker.URL, "--concurrency", "256", "-")
	input, output := must(submit.StdinPipe())(t), bufio.NewScanner(must(submit.StdoutPipe())(t))
	if err := submit.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		for i := range many {
			fmt.Fprintf(input, `{"x_id":%d,%s`+"\n", i, shortJob[1:])
		}
	}()
	var peakAfterFew int
	for i := range many {
		if !output.Scan() {
			t.Fatalf("the output ends after %d results", i)
		}
		if result := must(messages.DecodeResult(output.Bytes(), messages.JSON))(t); result.Error != nil || result.Meta.ID != strconv.Itoa(i) {
			t.Fatalf("result %d is %s", i, output.Bytes())
		}
		switch i + 1 {
		case few:
			peakAfterFew = peakKiB(t, submit.Process)
		case crashAt:
			broker.Restart()
		}
	}
	peak := peakKiB(t, submit.Process)
	t.Logf("peak memory: %d KiB after %d jobs, %d KiB after %d", peakAfterFew, few, peak, many)
	if peak > peakAfterFew*12/10 {
		t.Error("that is more than 20% more")
	}
	_ = input.Close()
	if output.Scan() || submit.Wait() != nil {
		t.Errorf("then came %q and %v", output.Bytes(), submit.ProcessState)
	}
}
