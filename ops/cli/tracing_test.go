package cli

import (
	"context"
	"encoding/hex"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	otlp "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	spans "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/s1q/s1q/tests/harness"
)

// collector takes OTLP over both HTTP and gRPC, on loopback.
type collector struct {
	otlp.UnimplementedTraceServiceServer
	httpURL, grpcURL string

	mu         sync.Mutex
	spans      []*spans.Span
	everything string
}

func startCollector(t *testing.T) *collector {
	c := &collector{}
	overHTTP := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var request otlp.ExportTraceServiceRequest
		if body, err := io.ReadAll(r.Body); err == nil && r.URL.Path == "/v1/traces" && proto.Unmarshal(body, &request) == nil {
			_, _ = c.Export(r.Context(), &request)
		}
	}))
	t.Cleanup(overHTTP.Close)
	listener, overGRPC := listenOnLoopback(t), grpc.NewServer()
	otlp.RegisterTraceServiceServer(overGRPC, c)
	go func() { _ = overGRPC.Serve(listener) }()
	t.Cleanup(overGRPC.Stop)
	c.httpURL, c.grpcURL = overHTTP.URL, "http://"+listener.Addr().String()
	return c
}

func listenOnLoopback(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func (c *collector) Export(_ context.Context, request *otlp.ExportTraceServiceRequest) (*otlp.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.everything += request.String()
	for _, resource := range request.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			c.spans = append(c.spans, scope.Spans...)
		}
	}
	return &otlp.ExportTraceServiceResponse{}, nil
}

// trace returns one trace's spans by name.
func (c *collector) trace(id string) map[string]*spans.Span {
	c.mu.Lock()
	defer c.mu.Unlock()
	found := map[string]*spans.Span{}
	for _, span := range c.spans {
		if hex.EncodeToString(span.TraceId) == id {
			found[span.Name] = span
		}
	}
	return found
}

// wantConventions checks what OpenTelemetry asks of a request's span and its job's, and returns their attributes.
func (c *collector) wantConventions(t *testing.T, id, stream, tracestate string) map[string]string {
	t.Helper()
	request, job, values := c.trace(id)["POST /v1/systemone"], c.trace(id)["job"], map[string]string{}
	for _, attribute := range slices.Concat(job.Attributes, request.Attributes) {
		values[attribute.Key] = attribute.Value.String()
	}
	for key, want := range map[string]string{
		"url.path": "/v1/systemone", "url.scheme": "http",
		"messaging.system": "nats", "messaging.operation.name": "process", "messaging.destination.name": stream,
	} {
		if !strings.Contains(values[key], `"`+want+`"`) {
			t.Errorf("%s is %s, want %s", key, values[key], want)
		}
	}
	if request.TraceState != tracestate || job.TraceState != tracestate {
		t.Errorf("the tracestate %q became %q in the gateway, and %q in the worker", tracestate, request.TraceState, job.TraceState)
	}
	return values
}

func postJob(t *testing.T, url, body string, headers ...string) int {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, url+"/v1/systemone", strings.NewReader(body))
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	return response.StatusCode
}

func stopAll(t *testing.T, services ...*harness.Service) {
	t.Helper()
	for _, service := range services {
		if service.Signal(syscall.SIGTERM); service.Wait() != 0 {
			t.Fatalf("a service exited with status %d", service.Wait())
		}
	}
}

const privateJob = `{"state":"private page","questions":{"private_key":{"type":"choice","instructions":"private goal","criteria":{"private":null,"b":null}}}}`

func TestAJobsWholeTraceArrivesOverOTLP(t *testing.T) {
	const callersSpan = "00f067aa0ba902b7"
	answered, refused, unsampled, bulk := strings.Repeat("a", 32), strings.Repeat("b", 32), strings.Repeat("c", 32), strings.Repeat("d", 32)
	c, url := startCollector(t), harness.StartServer(t)
	w := harness.StartService(t, append([]string{"OTEL_BSP_SCHEDULE_DELAY=10", "OTEL_EXPORTER_OTLP_PROTOCOL=grpc", "OTEL_EXPORTER_OTLP_ENDPOINT=" + c.grpcURL,
		"worker", "--nats", url, "--queue-partitions", "1"}, harness.TinyModel()...)...)
	g := harness.StartService(t, "OTEL_BSP_SCHEDULE_DELAY=10", "OTEL_EXPORTER_OTLP_ENDPOINT="+c.httpURL, "gateway", "--nats", url)
	postJob(t, g.URL, privateJob, "traceparent", "00-"+unsampled+"-"+callersSpan+"-00")
	postJob(t, g.URL, privateJob, "traceparent", "00-"+answered+"-"+callersSpan+"-01", "tracestate", "vendor=value")
	postJob(t, g.URL, strings.Replace(privateJob, `"private page"`, `{"image":"data:image/png;base64,iVBORw0KGgo="}`, 1), "traceparent", "00-"+refused+"-"+callersSpan+"-01", "tracestate", "a=1,b=2")
	postJob(t, g.URL, `{"x_priority":"bulk",`+privateJob[1:], "traceparent", "00-"+bulk+"-"+callersSpan+"-01")
	harness.Eventually(t, "the spans", func() bool {
		return len(c.trace(answered)) == 7 && len(c.trace(refused)) == 5 && len(c.trace(bulk)) == 7
	})
	stopAll(t, g, w)

	trace := c.trace(answered)
	request, job := trace["POST /v1/systemone"], trace["job"]
	if hex.EncodeToString(request.ParentSpanId) != callersSpan || !slices.Equal(job.ParentSpanId, request.SpanId) {
		t.Errorf("want the job under the request, and that under the caller's span; got %v and %v", job, request)
	}
	reached := job.StartTimeUnixNano
	for _, name := range []string{"queue", "prepare", "wait for the device", "passes", "store"} {
		stage := trace[name]
		if !slices.Equal(stage.ParentSpanId, job.SpanId) || stage.StartTimeUnixNano < reached || stage.EndTimeUnixNano < stage.StartTimeUnixNano {
			t.Errorf("%s does not follow the stage before it, within the job: %v", name, stage)
		}
		reached = stage.EndTimeUnixNano
	}
	values := c.wantConventions(t, answered, "S1Q_TEXT", "vendor=value")
	c.wantConventions(t, refused, "S1Q_IMAGE", "a=1,b=2")
	c.wantConventions(t, bulk, "S1Q_TEXT_BULK", "")
	if reached != job.EndTimeUnixNano || !strings.Contains(values["s1q.model"], "base+adapters@") || !strings.Contains(values["s1q.priority"], "live") || values["s1q.cached_tokens"] == "" {
		t.Errorf("got the job's span %v", job)
	}
	if failed := c.trace(refused)["job"]; failed.Status.Code != spans.Status_STATUS_CODE_ERROR || failed.Status.Message != "invalid" {
		t.Errorf("a refused job has the span %v", failed)
	}
	// A made-up id may spell PNG, but never the picture's signature.
	content := regexp.MustCompile(`private|\bPNG\b|x89PNG|iVBORw0K`)
	if len(c.trace(unsampled)) > 0 || content.MatchString(c.everything) {
		t.Errorf("want nothing of the unsampled job, and no content, in %s", c.everything)
	}
}

func TestASilentCollectorHoldsUpNoJob(t *testing.T) {
	silent := listenOnLoopback(t)
	// Were spans waited for, each export would take an hour and the second job would not fit in the buffer.
	s := harness.StartService(t, append([]string{
		"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + silent.Addr().String(), "OTEL_EXPORTER_OTLP_TIMEOUT=3600000", "OTEL_BSP_EXPORT_TIMEOUT=3600000",
		"OTEL_BSP_MAX_QUEUE_SIZE=4", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE=1", "serve", "--listen", "0", "--queue-partitions", "1",
	}, harness.TinyModel()...)...)
	for range 10 {
		if status := postJob(t, s.URL, privateJob); status != http.StatusOK {
			t.Fatalf("got status %d", status)
		}
	}
	if stopAll(t, s); !strings.Contains(s.Stderr(), "tracing has a fault") {
		t.Error("the log does not say that spans were lost")
	}
}
