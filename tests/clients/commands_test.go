package clients

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/tests/harness"
)

func wantExit(t *testing.T, p *harness.Process, status int, log string) *harness.Process {
	t.Helper()
	if got := p.Wait(); got != status || !strings.Contains(p.Stderr(), log) {
		t.Fatalf("exit status %d, want %d and %q in the log", got, status, log)
	}
	return p
}

func TestDecideAndSubmit(t *testing.T) {
	t.Parallel()
	s := startServer(t, nil)
	for _, command := range [][]string{append([]string{"decide"}, harness.TinyModel()...), {"submit", "--nats", s.natsURL}} {
		run := func(t *testing.T, args ...string) *harness.Process {
			return harness.Run(t, slices.Concat(command, args)...)
		}
		t.Run(command[0]+" names bad lines and goes on", func(t *testing.T) {
			lines := []string{"\uFEFF" + shortJob, "", shortJob[:20], `{"model":"other",` + shortJob[1:], `{"x_episode":"e","x_id":5,` + shortJob[1:]}
			file := writeFile(t, "jobs.jsonl", strings.Join(lines, "\r\n"))
			results := resultLines(t, wantExit(t, run(t, file), 1, `"jobs":4,"answered":2,"failed":2`).Stdout())
			if len(results) != 4 || results[0].Error != nil || results[3].Meta.Episode != "e" || results[3].Meta.ID != "5" ||
				!strings.HasPrefix(results[1].Error.Detail, "line 3 of "+file) || !strings.HasPrefix(results[2].Error.Detail, "line 4 of "+file) {
				t.Errorf("results: %+v", results)
			}
		})
		t.Run(command[0]+" reads standard input", func(t *testing.T) {
			script := []string{"-c", `"$@" - <"$0"`, harness.Path("docs/examples/job.json"), harness.Binary(t)}
			p := wantExit(t, harness.StartProgram(t, "sh", slices.Concat(script, command)...), 0, `"answered":1`)
			if resultLines(t, p.Stdout())[0].Answer("next") == nil {
				t.Error(p.Stdout())
			}
		})
		t.Run(command[0]+" --image is the same as a data URL", func(t *testing.T) {
			url := "data:image/png;base64," + base64.StdEncoding.EncodeToString(must(os.ReadFile(screenshotPath))(t))
			want := must(post(s.URL, []byte(withState(`{"image":"`+url+`"}`))))(t)
			file := writeFile(t, "questions.json", `{"questions":{"done":{"type":"noul"}}}`)
			got := resultLines(t, wantExit(t, run(t, "--image", screenshotPath, file), 0, "").Stdout())[0]
			if !strings.HasSuffix(got.Model, ":multimodal") || !reflect.DeepEqual(got.Answers, want.Answers) {
				t.Errorf("got %+v, want %+v", got, want)
			}
		})
	}

	t.Run("an interrupted run resumes", func(t *testing.T) {
		q, output := harness.Connect(t, s.natsURL).At(messages.Bulk), filepath.Join(t.TempDir(), "results.jsonl")
		picture := `{"image":"data:;base64,` + base64.StdEncoding.EncodeToString(must(os.ReadFile(screenshotPath))(t)) + `"}`
		jobs := writeFile(t, "jobs.jsonl", strings.Join([]string{shortJob, shortJob, withState(picture), shortJob}, "\n"))
		submit := []string{"submit", "--nats", s.natsURL, "--output", output, jobs}
		read := func() string { text, _ := os.ReadFile(output); return string(text) }

		if err := q.Operator().Pause(t.Context(), messages.Image, queue.Forever); err != nil {
			t.Fatal(err)
		}
		first := harness.Start(t, submit...)
		harness.Eventually(t, "two results", func() bool { return strings.Count(read(), "\n") == 2 })
		kept := read()
		first.Signal(os.Interrupt)
		wantExit(t, first, 1, "--resume")
		if err := q.Operator().Pause(t.Context(), messages.Image, time.Time{}); err != nil {
			t.Fatal(err)
		}
		wantExit(t, harness.Run(t, submit...), 2, "is not empty; add --resume")
		wantExit(t, harness.Run(t, append(submit, "--resume")...), 0, `"jobs":4,"answered":4,"failed":0,"resumed":`)
		if results := resultLines(t, read()); !strings.HasPrefix(read(), kept) || len(results) != 4 || !strings.HasSuffix(results[2].Model, ":multimodal") {
			t.Errorf("the output is\n%s", read())
		}
	})
}

// The stored results of the first run have the same names and the same bodies as the second's jobs.
func TestOtherWeightsGiveNoStaleAnswers(t *testing.T) {
	t.Parallel()
	const count = 200
	var lines []string
	for i := range count {
		lines = append(lines, fmt.Sprintf(`{"x_episode":"run","x_id":%d,`, i)+shortJob[1:])
	}
	broker, jobs := harness.StartBroker(t), writeFile(t, "jobs.jsonl", strings.Join(lines, "\n"))
	submit := []string{"submit", "--nats", broker.URL, "--concurrency", "200", jobs}
	worker := harness.StartWorker(t, broker.URL, "first")
	before := wantExit(t, harness.Run(t, submit...), 0, "").Stdout()
	worker.Signal(os.Interrupt)
	worker.Wait()

	// With no worker yet, the calls wait long enough to look for stored results.
	again := harness.Start(t, submit...)
	again.WaitLog("no live worker")
	harness.StartService(t, append([]string{"worker", "--nats", broker.URL, "--name", "second"}, demoModel...)...)
	wantExit(t, harness.Run(t, "models", "default", "demo", "--nats", broker.URL), 0, "")
	results := resultLines(t, wantExit(t, again, 0, `"answered":200`).Stdout())
	for _, result := range results {
		if !strings.HasPrefix(result.Model, "demo") {
			t.Fatalf("job %s was answered by %s", result.Meta.ID, result.Model)
		}
	}

	firstLine := before[:strings.Index(before, "\n")+1]
	output := writeFile(t, "results.jsonl", firstLine)
	resume := append(submit, "--output", output, "--resume")
	if wantExit(t, harness.Run(t, resume...), 1, "--mix-models"); string(must(os.ReadFile(output))(t)) != firstLine {
		t.Error("a refused run changed the file")
	}
	wantExit(t, harness.Run(t, append(resume, "--mix-models")...), 0, `"answered":200,"failed":0,"resumed":1`)
}

func TestSubmitSaysWhatItWaitsFor(t *testing.T) {
	t.Parallel()
	url, file := harness.StartServer(t), writeFile(t, "job.json", shortJob)
	wantExit(t, harness.Run(t, "submit", "--nats", url, file), 1, "start a worker")
	must(harness.Connect(t, url).Ensure(t.Context(), queue.Settings{Partitions: 1}))(t)
	if p := wantExit(t, harness.Run(t, "submit", "--nats", url, "--timeout", "10ms", file), 1, ""); !strings.Contains(p.Stdout(), "deadline_exceeded") {
		t.Error(p.Stdout())
	}
	harness.Start(t, "submit", "--nats", url, file).WaitLog("no live worker")
}

func TestWrongCalls(t *testing.T) {
	t.Parallel()
	file, nobody := writeFile(t, "job.json", shortJob), "nats://"+harness.FreeAddress(t)
	for want, args := range map[string][]string{
		"name a file":             {"decide"},
		"cannot read absent.json": {"decide", "absent.json"},
		"is a folder":             {"submit", t.TempDir()},
		"--concurrency must":      {"submit", "--concurrency", "0", file},
		"--resume needs --output": {"submit", "--resume", file},
		"without --resume":        {"submit", "--mix-models", file},
		"--image: open":           {"decide", "--image", "absent.png", file},
		"would overwrite":         {"decide", "--output", file, file},
		"S1Q_GATEWAY_KEYS":        {"gateway", "--http", "0.0.0.0:0"},
	} {
		t.Run(fmt.Sprint(args[0], " ", want), func(t *testing.T) {
			wantExit(t, harness.Run(t, append([]string{"S1Q_NATS=" + nobody}, args...)...), 2, want)
		})
	}
}
