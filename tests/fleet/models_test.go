//go:build unix && faults

package fleet

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/tests/harness"
)

const pagesPerModel = 5

// servedModel is a name that jobs give, with the answers of its weights in a process of their own.
type servedModel struct {
	name    string
	answers [pagesPerModel][]messages.Answer
}

func answerAlone(t *testing.T, name string, flags ...string) servedModel {
	model, jobs := servedModel{name: name}, filepath.Join(t.TempDir(), "jobs.jsonl")
	var lines []byte
	for page := range pagesPerModel {
		lines = append(append(lines, must(variedStep(0, page).Encode(messages.JSON))...), '\n')
	}
	check(os.WriteFile(jobs, lines, 0o600))
	decided := harness.Run(t, slices.Concat([]string{"decide", "--device", "cpu", "--concurrency", "1"}, flags, []string{jobs})...)
	for page, line := range strings.Split(strings.TrimSpace(decided.Stdout()), "\n") {
		model.answers[page] = must(messages.DecodeResult([]byte(line), messages.JSON)).Answers
	}
	return model
}

// writeAdapters returns a folder of random adapters for a base, and what each answers alone.
func writeAdapters(t *testing.T, base, prefix string, count int) (folder string, models []servedModel) {
	folder, config := t.TempDir(), must(checkpoint.Form{}.ReadConfig(os.DirFS(base)))
	for i := range count {
		name := fmt.Sprint(prefix, "-", i)
		check(os.CopyFS(filepath.Join(folder, name), checkpointtest.Adapter(config, 4<<(i%4), checkpointtest.Usual, uint64(i))))
		models = append(models, answerAlone(t, name, "--model", base, "--adapter", filepath.Join(folder, name)))
	}
	return folder, models
}

// overHTTP asks again after a 503, as clients do.
func (f *fleet) overHTTP(gateway *harness.Service, episode string, job *messages.Job) outcome {
	for deadline := time.Now().Add(harness.Patience); ; time.Sleep(100 * time.Millisecond) {
		status, body := harness.Request(f.t, http.MethodPost, gateway.URL+"/v1/systemone", http.Header{"X-Episode-Id": {episode}}, must(job.Encode(messages.JSON)))
		if status != http.StatusServiceUnavailable || time.Now().After(deadline) {
			return decoded([]byte(body))
		}
	}
}

// overPlainNATS knows only the documented subjects.
func (f *fleet) overPlainNATS(episode string, job *messages.Job) outcome {
	ctx, cancel := context.WithTimeout(f.t.Context(), f.patience)
	defer cancel()
	id := fmt.Sprint(time.Now().UnixNano())
	results := must(f.Conn.SubscribeSync("s1q.result." + episode + "." + id))
	defer func() { _ = results.Unsubscribe() }() // fails only when the test is over
	if _, err := f.JetStream.Publish(ctx, "s1q.job.text."+episode+"."+id, must(job.Encode(messages.JSON)), jetstream.WithMsgID(episode+id)); err != nil {
		return outcome{err: err}
	}
	result, err := results.NextMsgWithContext(ctx)
	if err != nil {
		return outcome{err: err}
	}
	return decoded(result.Data)
}

func decoded(body []byte) outcome {
	result, err := messages.DecodeResult(body, messages.JSON)
	if err == nil && result.Error != nil {
		err = result.Error
	}
	return outcome{result, err, time.Now()}
}

func TestEveryJobGetsTheBitsOfTheModelThatItNames(t *testing.T) {
	house, ownAdapters := writeLightModel(t, "house", 1)
	depot, _ := writeLightModel(t, "depot", 2)
	mailAdapters, mailModels := writeAdapters(t, house, "mail", 14)
	shopAdapters, shopModels := writeAdapters(t, depot, "shop", 6)
	models := slices.Concat(mailModels, shopModels, []servedModel{
		answerAlone(t, "", "--model", house, "--adapter", ownAdapters), answerAlone(t, "depot", "--model", depot),
	})
	for i, model := range models[1:] {
		if reflect.DeepEqual(model.answers[0], models[i].answers[0]) {
			t.Fatalf("%q and %q answer alike", model.name, models[i].name)
		}
	}

	f := newFleet(t)
	flags := map[string][]string{
		"gpu-a": {"--model", house, "--adapter", ownAdapters, "--adapters", mailAdapters, "--adapter-slots", "8"},
		"gpu-b": {"--model", house, "--adapter", ownAdapters, "--adapters", mailAdapters},
		"gpu-c": {"--model", depot, "--adapter", "", "--adapters", shopAdapters},
	}
	workers := map[string]*harness.Service{}
	start := func(name string) { workers[name] = harness.StartWorker(t, f.url, name, flags[name]...) }
	for _, name := range []string{"gpu-a", "gpu-b", "gpu-c"} {
		start(name)
	}
	gateway := harness.StartService(t, "gateway", "--nats", f.url)
	f.owners(3)
	f.awaitOldPulls()
	agents := func(think time.Duration) *load {
		return f.startAgents(3*len(models), think, func(episode, step int) outcome {
			name, job := fmt.Sprint("agent-", episode), variedStep(0, step%pagesPerModel)
			switch job.Model = models[episode%len(models)].name; episode / len(models) {
			case 0:
				return f.overHTTP(gateway, name, job)
			case 1:
				return f.overPlainNATS(name, job)
			}
			job.Priority = messages.Bulk
			return f.decide(name, job)
		})
	}

	quiet := agents(2 * time.Second)
	quiet.await(600)
	quiet.finish()
	quiet.wantSticky(0.99)

	l := agents(0)
	for _, fault := range []struct {
		worker string
		signal syscall.Signal
	}{{"gpu-a", syscall.SIGKILL}, {"gpu-c", syscall.SIGTERM}, {"gpu-b", syscall.SIGTERM}, {"gpu-c", syscall.SIGKILL}} {
		l.carryOn(1700)
		workers[fault.worker].Signal(fault.signal)
		workers[fault.worker].Wait()
		l.await(300)
		start(fault.worker)
	}
	l.carryOn(2000)
	steps := l.finish()
	for episode, outcomes := range l.episodes {
		for step, got := range outcomes {
			model := models[episode%len(models)]
			if !reflect.DeepEqual(got.Answers, model.answers[step%pagesPerModel]) || !strings.HasPrefix(got.Model, model.name) {
				t.Fatalf("a job for %q got %+v from %s, and alone %+v", model.name, got.Answers, got.Model, model.answers[step%pagesPerModel])
			}
		}
	}
	t.Logf("%d jobs have the bits of their model served alone; %d were redelivered", len(steps), redelivered(steps))
}

func TestACanaryAndARollingChangeOfWeightsCauseNoError(t *testing.T) {
	f := newFleet(t)
	old := f.startStandIns(2, "-models", "house@1", "-pass", "5ms")
	l := f.startLoad(64, 0, func(episode, step int) *messages.Job {
		job := variedStep(episode, step)
		job.State, job.Model = messages.String("step"), []string{"", "jev-latest", "house"}[episode%3]
		return job
	})
	l.carryOn(1000)
	canary := f.startStandIn("canary", "-models", "canary@1")
	trials := f.startAgents(20, 0, func(episode, step int) outcome {
		job := plainStep(episode, step)
		job.Model = "canary"
		return f.decide(fmt.Sprint("trial-", episode, "-", step), job)
	})
	trials.await(200)
	for _, trial := range trials.stop() {
		if trial.Model != "canary@1:text" {
			t.Fatal("a job for the canary went elsewhere")
		}
	}
	stopCleanly(t, canary)
	for i, w := range old {
		l.carryOn(1000)
		f.startStandIn(fmt.Sprint("new-", i), "-models", "house@2", "-pass", "5ms")
		l.carryOn(1000)
		stopCleanly(t, w)
	}
	l.carryOn(1000)
	byModel, steps := map[string]int{}, l.finish()
	for _, step := range steps {
		byModel[step.Model]++
	}
	if t.Logf("answered by %v", byModel); len(byModel) != 2 || byModel["house@1:text"] == 0 || byModel["house@2:text"] == 0 || redelivered(steps) > 0 {
		t.Errorf("want both revisions of house and nothing else, and no redelivery of the %d", redelivered(steps))
	}
}

func stopCleanly(t *testing.T, p *harness.Process) {
	t.Helper()
	if p.Signal(syscall.SIGTERM); p.Wait() != 0 {
		t.Fatalf("a process exited with %d", p.Wait())
	}
}
