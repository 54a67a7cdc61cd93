//go:build linux

package clients

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/tests/harness"
	"github.com/s1q/s1q/tests/harness/standin"
)

const withKey = "S1Q_KEY=secret"

func TestResultsOverHTTPAreThoseOverNATS(t *testing.T) {
	t.Parallel()
	priorities := make(chan messages.Priority, 100)
	natsURL := standInFleet(t, &standin.Engine{OnDecide: func(request engine.Request) { priorities <- request.Priority }})
	front := harness.StartService(t, "S1Q_GATEWAY_KEYS=secret", "gateway", "--nats", natsURL)
	const questions = `"questions":{"q":{"type":"choice","criteria":{"a":null,"b":null}}}}` + "\n"
	jobs := writeFile(t, "jobs.jsonl", `{"x_episode":"e","x_id":"1","seed":1,"expected":{"q":"a"},"state":"step vary",`+questions+
		`{"x_episode":"e","x_id":"2","model":"absent","state":"s",`+questions+`{"x_episode":"e","x_id":"3",`+questions)
	times := regexp.MustCompile(`"(queue|compute)_ms":\s*([\d.e-]+|\{[^}]*\})`)
	for _, command := range [][]string{{"submit", jobs}, {"eval", "--json", jobs}} {
		overNATS, overHTTP := harness.Run(t, append(command, "--nats", natsURL)...), harness.Run(t, slices.Concat([]string{withKey}, command, []string{"--url", front.URL + "/v1/"})...)
		want, got := times.ReplaceAllString(overNATS.Stdout(), ""), times.ReplaceAllString(overHTTP.Stdout(), "")
		if got != want || overHTTP.Wait() != 1 || !strings.Contains(got, "stand-in:text") {
			t.Errorf("%s gave status %d and\n%s\nwant\n%s", command[0], overHTTP.Wait(), got, want)
		}
	}
	for range len(priorities) {
		if priority := <-priorities; priority != messages.Bulk {
			t.Errorf("a job ran as %s", priority)
		}
	}
	for want, args := range map[string][]string{
		"needs a key":                 {"--url", front.URL},
		"does not know the key":       {"--url", front.URL},
		"cannot reach the gateway":    {"--url", "http://" + harness.FreeAddress(t)},
		"put the key in the variable": {"--url", front.URL, "--key", "secret"},
		"--nats has no effect":        {"--url", front.URL, "--nats", natsURL},
		"such as http://":             {"--url", natsURL},
		"there is no such route":      {"--url", front.URL + "/other"},
	} {
		key := "S1Q_KEY=wrong"
		if want == "needs a key" {
			key = "S1Q_KEY="
		}
		if run := harness.Run(t, slices.Concat([]string{key, "submit", jobs}, args)...); run.Wait() == 0 || run.Stdout() != "" || !strings.Contains(run.Stderr(), want) {
			t.Errorf("%v gave %s%s, want %s", args, run.Stdout(), run.Stderr(), want)
		}
	}
}

func TestARunOverHTTPWaitsOutARateAndALostGateway(t *testing.T) {
	t.Parallel()
	const rows = 60
	started := make(chan struct{}, 10*rows)
	natsURL := standInFleet(t, &standin.Engine{OnDecide: func(engine.Request) { started <- struct{}{} }})
	gateway := []string{"gateway", "--nats", natsURL, "--gateway-teams", writeFile(t, "teams.yaml", "teams: {default: {keys: [secret], rate: 25}}")}
	front := harness.StartService(t, gateway...)
	in, out := filepath.Join(t.TempDir(), "in.csv"), filepath.Join(t.TempDir(), "out.csv")
	writeRows(in, rows, -1)
	run := harness.Start(t, slices.Concat([]string{withKey, "submit", "--url", front.URL, "--output", out, in}, tableFlags(t))...)
	<-started
	run.WaitLog("over its rate")
	front.Kill()
	harness.Start(t, append(gateway, "--http", strings.TrimPrefix(front.URL, "http://"))...)
	if run.Wait() != 0 {
		t.Fatalf("the run gave status %d", run.Wait())
	}
	wantEveryRowOnce(t, out, rows)
}

func TestARunIsStoppedAndResumedAlikeOverNATSAndHTTP(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ runs, stops string }{{"--nats", "--url"}, {"--url", "--nats"}, {"--url", "Ctrl-C"}} {
		t.Run(c.runs+" "+c.stops, func(t *testing.T) {
			t.Parallel()
			episodes := make(chan string, 10)
			e := &standin.Engine{OnDecide: func(request engine.Request) { episodes <- request.Episode }}
			natsURL := standInFleet(t, e)
			at := map[string]string{"--nats": natsURL, "--url": harness.StartService(t, "S1Q_GATEWAY_KEYS=secret", "gateway", "--nats", natsURL).URL}
			out := filepath.Join(t.TempDir(), "out.csv")
			submit := slices.Concat([]string{withKey, "submit", c.runs, at[c.runs], "--output", out, writeFile(t, "in.csv", "text\none\nhold\nthree\n")}, tableFlags(t))
			run, q := harness.Start(t, submit...), harness.Connect(t, natsURL).At(messages.Bulk)
			waiting := func(jobs int) func() bool {
				return func() bool {
					return len(episodes) == 3 && int(harness.Must(q.Depth(t.Context(), messages.Text)).Jobs) == jobs
				}
			}
			harness.Eventually(t, "all but the held job to be answered", waiting(1))
			run.WaitLog("s1q cancel run-")
			if name := regexp.MustCompile(`s1q cancel (run-\w+)`).FindStringSubmatch(run.Stderr())[1]; c.stops == "Ctrl-C" {
				run.Signal(syscall.SIGINT)
			} else if cancel := harness.Run(t, withKey, "cancel", c.stops, at[c.stops], name); cancel.Wait() != 0 {
				t.Fatalf("s1q cancel gave status %d", cancel.Wait())
			}
			if run.Wait() != 1 || !strings.Contains(run.Stderr(), "--resume goes on from here") {
				t.Fatalf("the run gave status %d", run.Wait())
			}
			harness.Eventually(t, "the held job to be withdrawn", waiting(0))
			const header, one, three = "text,next,next_probability,error\n", "one,a,1.0,\n", "three,a,1.0,\n"
			if got := string(harness.Must(os.ReadFile(out))); !strings.HasPrefix(got, header+one+"hold,,,cancelled: ") || !strings.HasSuffix(got, three) {
				t.Errorf("the stopped run left %s", got)
			}
			e.Release()
			resumed := harness.Run(t, append(submit, "--resume")...)
			if got := string(harness.Must(os.ReadFile(out))); resumed.Wait() != 0 || got != header+one+"hold,a,1.0,\n"+three || len(episodes) != 4 {
				t.Errorf("after %d jobs in all, the resumed run left %s", len(episodes), got)
			}
		})
	}
}
