package gateway

import (
	"context"
	"testing"

	"github.com/s1q/s1q/messages/queue"
)

func TestFeedbackIsItsKeysTeams(t *testing.T) {
	kept := make(chan Feedback, 1)
	s := newSite(t, func(options *Options, _ *queue.Settings) {
		options.Keys = []string{"secret"}
		options.Label = func(_ context.Context, feedback Feedback) error {
			if failure, fails := map[string]error{"absent": ErrUnknownRequest, "twice": ErrAmbiguousID}[feedback.ID]; fails {
				return failure
			}
			kept <- feedback
			return nil
		}
	})
	const path, labels = "/v1/feedback", `,"expected":{"q":"12"}}`
	s.as("secret", path, `{"id":7,"episode":"e"`+labels).want(200, `{"id":"7"`+labels)
	if got := <-kept; got.Team != "default" || got.ID != "7" || got.Episode != "e" {
		t.Errorf("got %+v", got)
	}
	s.as("wrong", path, `{"id":"a"`+labels).want(401, "unauthorized")
	s.as("secret", path, `{"id":"a"`+labels, "Sec-Fetch-Site", "cross-site").want(403, "forbidden")
	s.as("secret", path, `{"id":"absent"`+labels).want(404, "not_found")
	s.as("secret", path, `{"id":"twice"`+labels).want(409, "ambiguous")
	s.as("secret", path, `{"id":"a","team":"other"`+labels).want(422, "unknown field")
	s.as("secret", path, `{"episode":"e"`+labels).want(422, "id: missing")
	s.as("secret", path, `{"id":"a","expected":"12"}`).want(422, "must be an object")
	s.as("secret", path, `{"id":"a"`+labels+`{"id":"b"`+labels).want(400, "one JSON object")
	s.awaitLoad(load{})
}

func TestATeamCancelsOnlyItsOwnEpisode(t *testing.T) {
	s := teamsSite(t, map[string]string{"sales": "", "legal": ""})
	held := make(chan reply)
	for _, team := range []string{"sales", "legal"} {
		go func() { held <- s.as(team, "/v1/systemone", job("hold", ""), "X-Episode-Id", "run/7") }()
		<-s.started
	}
	s.as("sales", "/v1/cancel", `{}`).want(422, "episode: missing")
	s.as("sales", "/v1/cancel", `{"episode":"run/7"}`).want(200, `{"cancelled":"run/7"}`)
	(<-held).want(499, "cancelled")
	s.as("sales", "/v1/cancelled?episode=run/7", "").want(200, `"cancelled":true`)
	s.as("legal", "/v1/cancelled?episode=run/7", "").want(200, `"cancelled":false`)
	s.engine.Release()
	(<-held).want(200, "answers")
	s.as("sales", "/v1/feedback", `{"id":"a","expected":{"q":"12"}}`).want(409, "--record")
}
