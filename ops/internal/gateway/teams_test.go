package gateway

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/tests/harness"
	"github.com/s1q/s1q/tests/harness/standin"
	"github.com/s1q/s1q/worker"
)

// teamsSite serves three models to teams whose keys are their names.
func teamsSite(t *testing.T, settings map[string]string) *site {
	text := "teams:\n"
	for name, more := range settings {
		text += fmt.Sprintf("  %s: {keys: [%[1]s], %s}\n", name, more)
	}
	path := filepath.Join(t.TempDir(), "teams.yaml")
	harness.Check(os.WriteFile(path, []byte(text), 0o600))
	return newSiteWith(t, func(e *standin.Engine) worker.Engine { return e.Serve("base@1", "billing@2", "merger@3") },
		func(options *Options, _ *queue.Settings) { options.TeamsFile = path })
}

func (s *site) as(team, path, body string, headers ...string) reply {
	method := "POST"
	if body == "" {
		method = "GET"
	}
	return s.call(method, path, strings.NewReader(body), append(headers, "Authorization", "Bearer "+team)...)
}

func (r reply) without(texts ...string) reply {
	r.t.Helper()
	for _, text := range texts {
		if strings.Contains(r.body, text) {
			r.t.Errorf("%s is in %.600s", text, r.body)
		}
	}
	return r
}

func naming(model, state string) string { return withField(`"model":"`+model+`"`, job(state, "")) }

func TestAKeySeesOnlyItsModels(t *testing.T) {
	s := teamsSite(t, map[string]string{"sales": "models: [billing]", "legal": ""})
	s.as("legal", "/v1/systemone", naming("merger", "s")).want(200, "merger@3")
	s.as("sales", "/v1/systemone", naming("billing", "s")).want(200, "billing@2")
	s.as("sales", "/v1/systemone", job("s", "")).want(422, `name one of [\"billing\"]`).without("base", "merger")
	s.as("sales", "/v1/systemone", naming("jev-latest", "s")).want(422, "not served").without("base", "merger")
	multipart, contentType := form("request", naming("NAME", "s"))
	for _, c := range []struct{ path, body, contentType string }{
		{"/v1/systemone", naming("NAME", "s"), ""},
		{"/v1/systemone", multipart, contentType},
		{"/v1/systemone?model=NAME", job("s", ""), ""},
		{"/decide?model=NAME", cuaStep, ""},
		{decisionsPath, decision("NAME", "s"), ""},
	} {
		ask := func(name string) reply {
			got := s.as("sales", strings.ReplaceAll(c.path, "NAME", name), strings.ReplaceAll(c.body, "NAME", name), "Content-Type", c.contentType)
			got.body = strings.ReplaceAll(got.body, name, "NAME")
			return got
		}
		ask("billing").want(200, "NAME@2")
		if hidden, absent := ask("merger"), ask("absent").without("base", "merger"); hidden.status != absent.status || hidden.body != absent.body || hidden.status == 200 {
			t.Errorf("%s: a hidden model gives %s, and an absent one %s", c.path, hidden.body, absent.body)
		}
	}
	for _, path := range []string{"/v1/models", "/v1/fleet", "/metrics"} {
		s.as("sales", path, "").want(200, "billing").without("base@", "merger", "jev-latest", "legal")
		s.as("legal", path, "").want(200, "merger").without("sales")
		s.as("nobody", path, "").want(401, "unauthorized")
	}
	for _, team := range []string{"sales", "nobody"} {
		s.as(team, "/readyz", "").want(200, `{"status":"ready"}`)
	}
	s.as("legal", "/readyz", "").want(200, "base@1")
}

func TestADefaultThatChangesUnderAJobGivesItNoHiddenModel(t *testing.T) {
	s := teamsSite(t, map[string]string{"sales": "models: [base]"})
	view, sales := s.gateway.fleet.View(), s.gateway.teams.Roster().Teams[0]
	for _, result := range []*messages.Result{
		{Model: "merger@3:text"},
		{Error: messages.Errorf(messages.CodeInvalid, `model: "base" is not served here; use one of ["merger@3"]`)},
	} {
		if err := checkResult(view, sales, "", messages.Text, result); err == nil || strings.Contains(err.Error(), "merger") {
			t.Errorf("%+v gave %v", result, err)
		}
	}
	s.as("sales", "/v1/systemone", job("s", "")).want(200, "base@1")
}

func TestATeamOverItsBoundGets429AndNoOtherDoes(t *testing.T) {
	s := teamsSite(t, map[string]string{"flood": "", "small": "max_requests: 1", "slow": "rate: 0.01", "lone": "operator: true"})
	held := make(chan reply)
	// Of 8 requests, flood has a reserve of 1 and may borrow 2.
	holders := []string{"flood", "flood", "flood", "small"}
	for _, team := range holders {
		go func() { held <- s.as(team, "/v1/systemone", job("hold", "")) }()
		<-s.started
	}
	s.as("flood", "/v1/systemone", job("s", "")).want(429, "share of the gateway").want(429, `"code":"rate_limited","status":429,"retryable":true`)
	s.as("flood", "/decide", cuaStep).want(429, "rate_limited")
	if got := s.as("flood", decisionsPath, decision("base", "s")).want(429, "rate_limited"); got.header.Get("X-Should-Retry") != "true" {
		t.Errorf("headers %v", got.header)
	}
	s.as("small", "/v1/systemone", job("s", "")).want(429, "max_requests")
	s.as("slow", "/v1/systemone", job("s", "")).want(200, "answers")
	if wait := s.as("slow", "/v1/systemone", job("s", "")).want(429, "rate of 0.01").header.Get("Retry-After"); len(wait) < 2 {
		t.Errorf("Retry-After is %s", wait)
	}
	s.as("slow", "/v1/fleet", "").want(200, "workers")
	s.as("lone", "/v1/systemone", job("s", "")).want(200, "answers")
	s.as("nobody", "/v1/systemone", job("s", "")).want(401, "")
	s.as("lone", "/v1/fleet", "").want(200, `"name":"flood"`)
	s.as("lone", "/metrics", "").want(200, `s1q_gateway_refusals_total{reason="rate_limited",team="flood"} 3`).
		want(200, `s1q_gateway_requests_in_flight{team="flood"} 3`).want(200, `s1q_gateway_requests_total{model="",status="401",team=""} 1`).
		want(200, `s1q_gateway_tokens_total{model="base",team="lone"} 128`).want(200, `s1q_gateway_request_seconds_count{model="base",team="slow"} 1`)
	s.engine.Release()
	for range holders {
		(<-held).want(200, "answers")
	}
	s.awaitLoad(load{})
}

func TestATeamsHighestPriority(t *testing.T) {
	requests := make(chan engine.Request, 1)
	s := teamsSite(t, map[string]string{"night": "priority: bulk"})
	s.engine.OnDecide = func(request engine.Request) { requests <- request }
	s.as("night", "/v1/systemone", job("s", ""), "X-Priority", "live").want(403, "only bulk jobs")
	s.as("night", "/v1/systemone", withField(`"x_priority":"live"`, job("s", ""))).want(403, `"code":"forbidden"`)
	s.as("night", "/v1/systemone", job("s", ""), "X-Team", "day").want(200, "answers")
	if got := <-requests; got.Priority != messages.Bulk || got.Team != "night" {
		t.Errorf("the job ran as %q of the team %q", got.Priority, got.Team)
	}
}

func TestNoMixOfRequestsTakesATeamsReserve(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.IntRange(1, 200).Draw(t, "limit")
		b, fractions := newBudget(Options{MaxRequests: limit}), []float64{0.5, 0.25, 0.125, 0.125}
		var held []*share
		for range 300 {
			if len(held) > 0 && rapid.IntRange(0, 3).Draw(t, "ends") == 0 {
				held[0].release()
				held = held[1:]
				continue
			}
			team := rapid.IntRange(0, len(fractions)-1).Draw(t, "team")
			s := &share{budget: b, team: fmt.Sprint(team), fraction: fractions[team]}
			has := b.requests.teams[s.team].held
			if err := s.grow(load{requests: 1}, messages.Live); err == nil {
				held = append(held, s)
			} else if float64(has+1) <= s.fraction*float64(limit/2) || !errors.Is(err, messages.CodeRateLimited) || len(held) > limit {
				t.Fatalf("with %d of %d in flight: %v", has, len(held), err)
			}
		}
	})
}

func TestTheLabelModelIsBounded(t *testing.T) {
	a, labels := newAccount("team"), map[string]bool{}
	for i := range 1000 {
		labels[a.modelLabel(fmt.Sprintf("adapter-%d@%[1]d:text", i))] = true
	}
	if len(labels) != mostModels+1 || !labels["adapter-0"] || !labels["other"] {
		t.Errorf("got %v", labels)
	}
}

func TestATeamWhoseQueueIsFullGets429AndAnotherNoticesNothing(t *testing.T) {
	const room, wave = 250, 25 // more room than a worker holds, so that the rest waits in its mailbox
	path := filepath.Join(t.TempDir(), "teams.yaml")
	harness.Check(os.WriteFile(path, []byte("teams: {flood: {keys: [flood]}, calm: {keys: [calm]}}"), 0o600))
	s := newSite(t, func(options *Options, settings *queue.Settings) {
		options.TeamsFile, options.MaxRequests, settings.MaxJobs = path, 4096, room
	})
	for _, team := range []string{"flood", "calm"} {
		s.as(team, "/v1/systemone", job("s", "")).want(200, "answers")
		<-s.started
	}
	harness.Eventually(t, "the teams to be known", func() bool { return s.gateway.fleet.View().Teams })
	q := s.gateway.queue
	stored := func(stream string) int { return int(harness.Must(q.Describe(t.Context(), stream)).State.Msgs) }
	replies, sent := make(chan reply, 4*room), 0
	for len(replies) == 0 {
		for range wave {
			go func() { replies <- s.as("flood", "/v1/systemone", job("hold", "")) }()
		}
		sent += wave
		harness.Eventually(t, "each job to run, to wait or to be refused", func() bool { return len(s.started)+stored(q.RoutedStream())+len(replies) >= sent })
	}
	// want checks Retry-After too.
	(<-replies).want(429, `the queue is full for the team \"flood\"`).want(429, `"code":"rate_limited","status":429,"retryable":true`)
	s.as("calm", "/v1/systemone", job("s", "")).want(200, "answers")
	s.as("calm", "/readyz", "").want(200, "ready")
	s.as("calm", "/metrics", "").want(200, `s1q_gateway_refusals_total{reason="rate_limited",team="calm"} 0`).without("flood")
	s.engine.Release()
	answered := 0
	for range sent - 1 {
		if got := <-replies; got.status == 200 {
			answered++
		} else {
			got.want(429, "the queue is full for the team")
		}
	}
	if answered < room/2 {
		t.Errorf("it was refused with only %d jobs in the queue", answered)
	}
	harness.Eventually(t, "room for the team", func() bool { return s.as("flood", "/v1/systemone", job("s", "")).status == 200 })
}
