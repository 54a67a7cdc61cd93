package gateway

import (
	"context"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/catalog"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/ops/internal/jobfile"
	"github.com/s1q/s1q/tests/harness"
	"github.com/s1q/s1q/tests/harness/standin"
	"github.com/s1q/s1q/worker"
)

// textOnly leaves screenshots without a worker.
type textOnly struct{ *standin.Engine }

func (textOnly) Kinds() []messages.Kind { return []messages.Kind{messages.Text} }

type site struct {
	t       *testing.T
	url     string
	gateway *Gateway
	worker  *worker.Worker
	engine  *standin.Engine
	started chan string // the state of each job that reaches the engine
	stop    context.CancelFunc
	stopped chan error
}

func newSite(t *testing.T, change func(*Options, *queue.Settings)) *site {
	return newSiteWith(t, func(e *standin.Engine) worker.Engine { return textOnly{e} }, change)
}

func newSiteWith(t *testing.T, serves func(*standin.Engine) worker.Engine, change func(*Options, *queue.Settings)) *site {
	t.Parallel()
	options := Options{Limits: messages.DefaultLimits(), MaxRequests: 8, Timeout: harness.Patience}
	settings := queue.Settings{Partitions: 2}
	if change != nil {
		change(&options, &settings)
	}
	s := &site{t: t, started: make(chan string, 1000), stopped: make(chan error, 1)}
	s.engine = &standin.Engine{OnDecide: func(request engine.Request) { s.started <- request.Job.State.Text() }}
	q := harness.Connect(t, harness.StartServer(t))
	s.worker = worker.New(q, serves(s.engine), worker.Options{Queue: settings})
	go func() { _ = s.worker.Run(context.Background()) }()
	t.Cleanup(s.worker.Abort)
	listener, err := Listen("127.0.0.1:0", false)
	if err == nil {
		s.gateway, err = New(q, options)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.gateway.Close)
	s.url = "http://" + listener.Addr().String()
	ctx, stop := context.WithCancel(t.Context())
	s.stop = stop
	go func() { s.stopped <- Start(listener, options).Serve(ctx, s.gateway) }()
	harness.Eventually(t, "readiness", func() bool { return s.call("GET", "/readyz", nil).status == http.StatusOK })
	return s
}

type reply struct {
	t      *testing.T
	status int
	header http.Header
	body   string
}

// call takes headers as names and values in turn.
func (s *site) call(method, path string, body io.Reader, headers ...string) reply {
	request, _ := http.NewRequestWithContext(s.t.Context(), method, s.url+path, body)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return reply{t: s.t, body: err.Error()}
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return reply{s.t, response.StatusCode, response.Header, string(text)}
}

func (s *site) post(body string, headers ...string) reply {
	return s.call("POST", "/v1/systemone", strings.NewReader(body), headers...)
}

// hold returns once a job is in the engine, where it stays until Release.
func (s *site) hold() <-chan reply {
	held := make(chan reply, 1)
	go func() { held <- s.post(job("hold", "goal")) }()
	<-s.started
	return held
}

// awaitLoad waits until the requests in flight hold exactly this much.
func (s *site) awaitLoad(want load) {
	s.t.Helper()
	harness.Eventually(s.t, "the gateway's load", func() bool { return s.load() == want })
}

func (s *site) load() load {
	s.gateway.budget.mutex.Lock()
	defer s.gateway.budget.mutex.Unlock()
	return load{s.gateway.budget.requests.all.held, s.gateway.budget.bytes.all.held}
}

func (r reply) want(status int, text string) reply {
	r.t.Helper()
	if r.status != status || !strings.Contains(r.body, text) {
		r.t.Errorf("got %d %.300s, want %d with %s", r.status, r.body, status, text)
	}
	if (r.header.Get("Retry-After") != "") != (status == http.StatusServiceUnavailable || status == http.StatusTooManyRequests) || r.header.Get("X-Request-Id") == "" {
		r.t.Errorf("a %d has the headers %v", r.status, r.header)
	}
	return r
}

func (r reply) episode() string {
	r.t.Helper()
	result, err := messages.DecodeResult([]byte(r.body), messages.JSON)
	if err != nil {
		r.t.Fatal(err)
	}
	return result.Meta.Episode
}

func job(state, goal string) string {
	return `{"state":"` + state + `","questions":{"q":{"type":"choice","instructions":"` + goal + `","criteria":{"12":null,"3":null}}}}`
}

func TestAnswers(t *testing.T) {
	s := newSite(t, nil)
	body := job("s", "goal")
	got := s.post(body, "X-Request-Id", "trace me").want(200, `"probabilities":{"12":1.0,"3":0.0}`).want(200, messages.Digest([]byte(body)))
	if got.header.Get("X-Request-Id") != "trace me" || !regexp.MustCompile(`^queue;dur=[\d.]+, compute;dur=[\d.]+$`).MatchString(got.header.Get("Server-Timing")) {
		t.Errorf("headers %v", got.header)
	}
	packed, _ := standin.Job("s").Encode(messages.MessagePack)
	if got := s.post(string(packed)).want(200, "\xa6choice\xa1a"); got.header.Get("Content-Type") != "application/msgpack" {
		t.Errorf("headers %v", got.header)
	}
	withoutLength := io.MultiReader(strings.NewReader(job(strings.Repeat("long ", 100_000), "")))
	s.call("POST", "/v1/systemone", withoutLength).want(200, `"choice":"12"`)
}

func TestRoutes(t *testing.T) {
	s := newSite(t, nil)
	s.call("GET", "/health", nil).want(200, `{"status":"ready","model":"stand-in"}`)
	s.call("GET", "/v1/models", nil).want(200, `{"name":"jev-latest","description":"Another name for stand-in","release_date":"20`)
	s.call("GET", "/v1/models", nil).want(200, `"description":"A decision model served by s1q","release_date"`)
	if got := describe(catalog.Model{Family: "kev", Kinds: []messages.Kind{messages.Text}}); !strings.HasSuffix(got, "of the family kev, for text only") {
		t.Errorf("a Kev is described as %q", got)
	}
	s.call("GET", "/openapi.json", nil).want(200, `"maxProperties":400`) // a field without a schema would leave it empty
	s.call("GET", "/", nil).want(200, "<html")
	s.call("GET", "/v1/systemone", nil).want(405, "takes only POST")
	s.call("POST", "/systemone", nil).want(404, "/v1/systemone")

	s.worker.Abort()
	harness.Eventually(t, "the worker to be missed", func() bool { return s.call("GET", "/readyz", nil).status == 503 })
	s.call("GET", "/health", nil).want(503, "no live worker")
	s.call("GET", "/livez", nil).want(200, "alive")
	s.post(job("s", "")).want(503, "no live worker takes text jobs")
}

func TestRefusals(t *testing.T) {
	s := newSite(t, func(options *Options, _ *queue.Settings) {
		options.Limits.TextBytes, options.Limits.ImageBytes = 200, 300
	})
	s.post(`{"state":`).want(400, `"code":"malformed"`)
	s.post(job("s", ""), "Content-Encoding", "br").want(400, "uncompressed")
	s.post(`{"state":"s"}`).want(422, "questions: missing")
	s.post(job(strings.Repeat("x", 150), "")).want(413, "200 bytes")
	s.post(job(strings.Repeat("x", 400), "")).want(413, "300 bytes")
	s.call("POST", "/v1/systemone", io.MultiReader(strings.NewReader(strings.Repeat(" ", 400)))).want(413, "300 bytes")
	s.post(`{"state":{"image":"data:;base64,AAAA"},"questions":{"q":{"type":"noul"}}}`).want(503, "no live worker takes image jobs")
	s.post(job("s", "")).want(200, "answers")
	s.awaitLoad(load{})
	harness.Check((&share{budget: s.gateway.budget, fraction: 1}).grow(load{bytes: bodyBudget}, messages.Live))
	s.post(job("s", "")).want(503, "too many large bodies")
}

func TestTimeout(t *testing.T) {
	s := newSite(t, func(options *Options, _ *queue.Settings) { options.Timeout = 50 * time.Millisecond })
	s.post(job("hold", "")).want(504, `"code":"deadline_exceeded"`)
}

func TestLoadIsShed(t *testing.T) {
	for want, change := range map[string]func(*Options, *queue.Settings){
		"requests in flight": func(options *Options, _ *queue.Settings) { options.MaxRequests = 1 },
		"the queue is full":  func(_ *Options, settings *queue.Settings) { settings.MaxJobs = 1 },
	} {
		t.Run(want, func(t *testing.T) {
			s := newSite(t, change)
			held := s.hold()
			s.post(job("s", "")).want(503, want).want(503, `"retryable":true`)
			s.engine.Release()
			(<-held).want(200, "answers")
			harness.Eventually(t, "the next answer", func() bool { return s.post(job("s", "")).status == 200 })
		})
	}
}

func TestStoppingFinishesRequestsInFlight(t *testing.T) {
	s := newSite(t, nil)
	held := s.hold()
	s.stop()
	harness.Eventually(t, "the listener to close", func() bool { return s.call("GET", "/livez", nil).status == 0 })
	s.engine.Release()
	(<-held).want(200, "answers")
	if err := <-s.stopped; err != nil {
		t.Error(err)
	}
}

func TestKeys(t *testing.T) {
	s := newSite(t, func(options *Options, _ *queue.Settings) { options.Keys = []string{"first", "second", ""} })
	for authorization, status := range map[string]int{
		"Bearer first": 200, "bearer second": 200, "": 401, "Bearer": 401, "Bearer firs": 401, "Basic first": 401, "first": 401,
	} {
		s.post(job("s", ""), "Authorization", authorization).want(status, "")
		s.call("GET", "/v1/models", nil, "Authorization", authorization).want(status, "")
	}
}

func TestListenRefusesOtherThanLoopback(t *testing.T) {
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		if _, err := Listen(address, false); !errors.Is(err, ErrExposed) {
			t.Errorf("%s: error %v", address, err)
		}
	}
}

func TestEpisodes(t *testing.T) {
	s := newSite(t, nil)
	held := s.hold()
	derived := s.post(job("step 1", "another goal")).episode()
	if next := s.post(job("step 2", "another goal")).episode(); next != derived {
		t.Errorf("one agent's steps went to %s and %s", derived, next)
	}
	beside := s.post(job("s", "goal")).episode()
	s.engine.Release()
	if first := (<-held).episode(); first == beside || first == derived {
		t.Errorf("%s is shared with a concurrent request, or with another goal", first)
	}
	if got := s.post(job("s", ""), "X-Episode-Id", "run-7").episode(); got != "run-7" {
		t.Errorf("episode %s", got)
	}
	if got := s.post(job("s", ""), "X-Episode-Id", "run.7/*").episode(); got != jobfile.HashedName("run.7/*") {
		t.Errorf("episode %s", got)
	}
}

func TestSeatsOfOneKeyReachEveryWorker(t *testing.T) {
	const workers, partitions = 5, 64
	owned := make([][]int, workers)
	for partition := range partitions {
		owned[partition%workers] = append(owned[partition%workers], partition)
	}
	var l seats
	for _, goal := range strings.Fields("any of these goals will do") {
		key, reached := jobfile.HashedName(goal), map[int]bool{}
		for range workers {
			reached[queue.Partition(seatEpisode(key, l.take(key), owned), partitions)%workers] = true
		}
		for seat := range workers {
			l.release(key, seat)
		}
		if len(reached) != workers || len(l.keys) != 0 {
			t.Errorf("%s reached the workers %v, and %d keys are remembered", goal, reached, len(l.keys))
		}
	}
}
