package gateway

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/ops/internal/jobfile"
	"github.com/s1q/s1q/tests/harness"
)

func decision(model, input string) string {
	return `{"model":"` + model + `","input":"` + input + `","prompt_cache_key":"k","questions":[{"type":"predicate","instructions":"Done?"}]}`
}

func TestOpenAIsRouteHasTheSameKeysLimitsAndRecording(t *testing.T) {
	observed := make(chan Exchange, 10)
	s := newSite(t, func(options *Options, _ *queue.Settings) {
		options.Keys, options.Limits.TextBytes = []string{"secret"}, 1000
		options.Observe = func(_ context.Context, exchange Exchange) { observed <- exchange }
	})
	send := func(body string, headers ...string) reply {
		return s.call("POST", decisionsPath, strings.NewReader(body), append(headers, "Authorization", "Bearer secret")...)
	}
	send(decision("stand-in", "s")).want(200, `{"type":"predicate","name":null,"probability":1}`)
	if got := <-observed; harness.Must(messages.DecodeJob(got.Body, got.Encoding, got.Limits)).State.Text() != "s" || got.Episode != jobfile.HashedName("k") || len(got.Result.Answers) != 1 {
		t.Errorf("the recording got %+v", got)
	}
	s.call("POST", decisionsPath+"?model=other", strings.NewReader(decision("jev-latest", "s")), "Authorization", "Bearer secret").want(404, `\"other\"`)
	for retry, replies := range map[string][]reply{
		"true": {send(decision("stand-in", "hold"), "X-Timeout", "30ms").want(504, `"type":"server_error"`)},
		"false": {
			send(decision("other", "s")).want(404, `{"error":{"code":"model_not_found","message":"model: `),
			send(decision("stand-in", strings.Repeat("s", 1000))).want(413, `{"error":{"code":"too_large"`),
			send("{").want(400, `"type":"invalid_request_error"`),
			s.call("POST", decisionsPath, strings.NewReader(decision("stand-in", "s"))).want(401, `{"error":{"code":"invalid_api_key"`),
			s.call("GET", decisionsPath, nil).want(405, `{"error":{"code":"method_not_allowed"`),
		},
	} {
		for _, got := range replies {
			if got.header.Get("X-Should-Retry") != retry {
				t.Errorf("a %d has the headers %v", got.status, got.header)
			}
		}
	}
}

func TestOpenAIsClientsCanReadThatTheGatewayIsStarting(t *testing.T) {
	listener := harness.Must(Listen("127.0.0.1:0", false))
	defer Start(listener, Options{}).Close()
	s := &site{t: t, url: "http://" + listener.Addr().String()}
	s.call("POST", decisionsPath, strings.NewReader(decision("m", "s"))).want(http.StatusServiceUnavailable, `"message":"s1q is starting`)
}
