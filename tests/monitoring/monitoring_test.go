//go:build ops

// Package monitoring tests the metrics, the dashboard and the alerts against a real Prometheus.
package monitoring

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/s1q/s1q/tests/harness"
)

var alerts = harness.Path("ops/deploy/prometheus/alerts.yml")

func tool(t *testing.T, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("%v; install Prometheus, as .ci/run does", err)
	}
	return path
}

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	command := exec.Command(tool(t, "promtool"), args...)
	command.Stdin = strings.NewReader(input)
	if output, err := command.CombinedOutput(); err != nil {
		t.Errorf("promtool %v: %v\n%s", args, err, output)
	}
}

func TestAlertsFireOnTheirFaultsAlone(t *testing.T) {
	promtool(t, "", "check", "rules", alerts)
	promtool(t, "", "test", "rules", "alerts_test.yml")
	promtool(t, "", "check", "config", "--syntax-only", harness.Path("ops/deploy/compose/prometheus.yml"))
}

func TestPrometheusAnswersEveryQueryUnderLoad(t *testing.T) {
	broker := harness.StartBroker(t)
	worker := harness.StartWorker(t, broker.URL, "watched", "--model", "demo", "--adapter", "", "--cache-bytes", "8MiB", "--host-cache-bytes", "256MiB")
	teams := filepath.Join(t.TempDir(), "teams.yaml")
	harness.Check(os.WriteFile(teams, []byte("teams: {agents: {keys: [agents-key]}, platform: {keys: ["+operatorsKey+"], operator: true}}"), 0o600))
	gateway := harness.StartService(t, "gateway", "--nats", broker.URL, "--gateway-teams", teams)
	prometheus := startPrometheus(t, worker.URL, gateway.URL)
	wait := autoscalersQuery(t)
	if idle := prometheus.query(t, wait); !slices.Equal(idle, []float64{0}) {
		t.Errorf("before the first job, the autoscaler reads %v", idle)
	}
	rounds := 0
	// Rates need jobs between two scrapes, so the load goes on for as long as a query is empty.
	await := func(query string, holds func(values []float64) bool) {
		t.Helper()
		harness.Eventually(t, query, func() bool {
			if holds(prometheus.query(t, query)) {
				return true
			}
			priority := []string{"live", "bulk"}[rounds%2]
			if run := harness.Run(t, "submit", "--priority", priority, "--nats", broker.URL, harness.Path("tests/testdata/demo/jobs.jsonl")); run.Wait() != 0 {
				t.Fatal(run.Stderr())
			}
			send(t, http.MethodPost, gateway.URL+"/v1/systemone", "agents-key", read(t, harness.Path("docs/examples/job.json")))
			send(t, http.MethodPost, gateway.URL+"/v1/systemone", "agents-key", "no job")
			rounds++
			return false
		})
	}
	hasData := func(values []float64) bool { return len(values) > 0 && !slices.ContainsFunc(values, math.IsNaN) }

	await(wait, func(values []float64) bool { return len(values) == 1 && values[0] > 0 })
	for _, query := range dashboardQueries(t) {
		await(query, hasData)
	}
	for _, name := range regexp.MustCompile(`s1q_\w+`).FindAllString(read(t, alerts), -1) {
		await(name, hasData)
	}
	for _, moving := range []string{
		"s1q_computed_tokens_total", "s1q_skipped_tokens_total", "s1q_cache_used_bytes", "s1q_host_cache_used_bytes", "s1q_device_used_bytes", "s1q_worker_ready",
		`s1q_device_pass_seconds_sum{pass="vision"}`, `s1q_job_preparing_seconds_sum{kind="image"}`,
	} {
		await(moving+" > 0", hasData)
	}
	sent := rounds * (1 + strings.Count(read(t, harness.Path("tests/testdata/demo/jobs.jsonl")), "\n"))
	harness.Eventually(t, fmt.Sprintf("a count of %d answered jobs", sent), func() bool {
		return slices.Equal(prometheus.query(t, `sum(s1q_jobs_total{outcome="answered"})`), []float64{float64(sent)})
	})
	if firing := prometheus.query(t, `ALERTS{alertstate="firing"}`); len(firing) > 0 {
		t.Errorf("%d alerts fire on a healthy worker", len(firing))
	}
	_, exposed := harness.Get(t, worker.URL+"/metrics")
	ofGateway := send(t, http.MethodGet, gateway.URL+"/metrics", operatorsKey, "")
	promtool(t, exposed, "check", "metrics")
	promtool(t, ofGateway, "check", "metrics")
	for _, name := range regexp.MustCompile(`# TYPE (s1q_\w+)`).FindAllStringSubmatch(exposed+ofGateway, -1) {
		if !strings.Contains(read(t, harness.Path("docs/operating.md")), "`"+name[1]+"`") {
			t.Errorf("docs/operating.md does not list %s", name[1])
		}
	}
}

const operatorsKey = "platform-key"

func send(t *testing.T, method, url, key, body string) string {
	request := harness.Must(http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body)))
	request.Header.Set("Authorization", "Bearer "+key)
	response, err := http.DefaultClient.Do(request)
	harness.Check(err)
	defer response.Body.Close()
	return string(harness.Must(io.ReadAll(response.Body)))
}

func TestQueueGaugesFollowABacklog(t *testing.T) {
	broker := harness.StartBroker(t)
	worker := harness.StartWorker(t, broker.URL, "text-only", "--kinds", "text")
	q := harness.Connect(t, broker.URL)
	for _, id := range []string{"a", "b", "c"} {
		if _, err := q.JetStream.Publish(t.Context(), q.JobSubject("image", "e", id), []byte("{}")); err != nil {
			t.Fatal(err)
		}
	}
	_, exposed := harness.Get(t, worker.URL+"/metrics")
	for _, want := range []string{`s1q_queue_jobs{kind="image"} 3`, `s1q_queue_jobs{kind="text"} 0`, `s1q_queue_oldest_job_seconds{kind="text"} 0`} {
		if !strings.Contains(exposed, want+"\n") {
			t.Errorf("no line %s", want)
		}
	}
	if strings.Contains(exposed, `s1q_queue_oldest_job_seconds{kind="image"} 0`+"\n") {
		t.Error("the waiting jobs have no age")
	}
	broker.Kill()
	harness.Eventually(t, "the worker to be unready", func() bool { return !worker.Ready() })
	if status, exposed := harness.Get(t, worker.URL+"/metrics"); status != http.StatusOK || strings.Contains(exposed, "s1q_queue_jobs") {
		t.Errorf("without a broker, want a scrape that leaves the queue out; got %d:\n%s", status, exposed)
	}
}

func dashboardQueries(t *testing.T) (queries []string) {
	t.Helper()
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	text := read(t, harness.Path("ops/deploy/grafana/dashboard.json"))
	if err := json.Unmarshal([]byte(text), &dashboard); err != nil {
		t.Fatal(err)
	}
	asGrafana := strings.NewReplacer("$job", "s1q", "$__rate_interval", "1m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, asGrafana.Replace(target.Expr))
		}
	}
	if all := strings.Count(text, `"expr"`); all == 0 || len(queries) != all {
		t.Fatalf("found %d of the dashboard's %d queries", len(queries), all)
	}
	return queries
}

func autoscalersQuery(t *testing.T) string {
	t.Helper()
	var scaled struct {
		Spec struct {
			Triggers []struct{ Metadata struct{ Query string } }
		}
	}
	harness.Check(yaml.Unmarshal([]byte(read(t, harness.Path("ops/deploy/kubernetes/autoscaler.yaml"))), &scaled))
	return scaled.Spec.Triggers[0].Metadata.Query
}

type prometheusURL string

func startPrometheus(t *testing.T, worker, gateway string) prometheusURL {
	t.Helper()
	folder, address := t.TempDir(), harness.FreeAddress(t)
	config := filepath.Join(folder, "prometheus.yml")
	text := fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs:
  - {job_name: s1q, static_configs: [{targets: [%q]}]}
  - {job_name: s1q-gateway, static_configs: [{targets: [%q]}], authorization: {credentials: %q}, relabel_configs: [{target_label: job, replacement: s1q}]}
`, alerts, strings.TrimPrefix(worker, "http://"), strings.TrimPrefix(gateway, "http://"), operatorsKey)
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	server := harness.StartProgram(t, tool(t, "prometheus"), "--config.file", config, "--storage.tsdb.path", folder, "--web.listen-address", address)
	server.WaitLog("Server is ready to receive web requests")
	p := prometheusURL("http://" + address)
	harness.Eventually(t, "the first scrape", func() bool { return slices.Equal(p.query(t, "up"), []float64{1, 1}) })
	return p
}

func (p prometheusURL) query(t *testing.T, query string) (values []float64) {
	t.Helper()
	status, body := harness.Get(t, string(p)+"/api/v1/query?query="+url.QueryEscape(query))
	var reply struct {
		Data struct{ Result []struct{ Value [2]any } }
	}
	if err := json.Unmarshal([]byte(body), &reply); err != nil || status != http.StatusOK {
		t.Fatalf("%s: %d %s", query, status, body)
	}
	for _, series := range reply.Data.Result {
		value, err := strconv.ParseFloat(fmt.Sprint(series.Value[1]), 64)
		if err != nil {
			t.Fatal(err)
		}
		values = append(values, value)
	}
	return values
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
