package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/ops/internal/schema"
)

// Feedback gives the right answers for a request that a team had answered.
type Feedback struct {
	Team        string
	Episode, ID string          // as the reply carried them. The episode may be empty
	Expected    json.RawMessage // labels, by question
}

// The errors of Options.Label, beside a *messages.Error.
var (
	ErrUnknownRequest = errors.New("id: this gateway's recording holds no answered request of yours with that id; give the reply's x_s1q.id or X-Request-Id")
	ErrAmbiguousID    = errors.New(`id: several requests had that id; give the reply's x_s1q.id as "id", and its x_s1q.episode as "episode"`)
)

type feedbackRequest struct {
	ID       json.RawMessage `json:"id"` // a string or a number, as x_id is
	Episode  json.RawMessage `json:"episode"`
	Expected json.RawMessage `json:"expected"`
}

type feedbackReply struct {
	ID       string          `json:"id"`
	Expected json.RawMessage `json:"expected"`
}

func feedbackSchema() object {
	described := schema.With(schema.Read[feedbackRequest](), object{
		"id":      object{"type": []string{"string", "integer"}, "description": "The reply's x_s1q.id, or its header X-Request-Id"},
		"episode": object{"type": []string{"string", "integer", "null"}, "description": "The reply's x_s1q.episode, for an id that several episodes use"},
		"expected": object{
			"type": "object", "minProperties": 1, "additionalProperties": object{"type": []string{"string", "number", "boolean", "null"}},
			"description": "By question: an option's key, true or false, or a level counted from 0. Null withdraws an earlier label",
		},
	})
	described["required"] = []string{"id", "expected"}
	return described
}

func (g *Gateway) takeFeedback(w http.ResponseWriter, r *http.Request, c *caller) {
	if g.options.Label == nil {
		c.refuse(w, r, http.StatusConflict, "not_recording", "this gateway records nothing, so it has nowhere to keep feedback; start it with --record FILE")
		return
	}
	share := g.shareOf(c)
	defer share.release()
	var request feedbackRequest
	err := readFields(r, share, &request, `"id", "episode" and "expected"`)
	feedback := Feedback{Team: c.team.Name, Episode: textOf(request.Episode), ID: textOf(request.ID), Expected: request.Expected}
	if err == nil {
		err = g.label(r.Context(), feedback, share)
	}
	switch {
	case errors.Is(err, ErrUnknownRequest):
		c.refuse(w, r, http.StatusNotFound, "not_found", err.Error())
	case errors.Is(err, ErrAmbiguousID):
		c.refuse(w, r, http.StatusConflict, "ambiguous", err.Error())
	case err != nil:
		c.refusal = g.fail(w, messages.JSON, err)
	default:
		writeJSON(w, http.StatusOK, feedbackReply{feedback.ID, feedback.Expected})
	}
}

func (g *Gateway) label(ctx context.Context, feedback Feedback, share *share) error {
	var labels map[string]json.RawMessage
	if feedback.ID == "" {
		return messages.Errorf(messages.CodeInvalid, "id: missing; give the reply's x_s1q.id")
	} else if json.Unmarshal(feedback.Expected, &labels) != nil || len(labels) == 0 {
		return messages.Errorf(messages.CodeInvalid, `expected: must be an object that gives a question's right answer, such as {"next": "pay"}`)
	}
	if err := share.grow(load{requests: 1}, messages.Live); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, g.options.Timeout)
	defer cancel()
	err := g.options.Label(ctx, feedback)
	if errors.Is(err, context.DeadlineExceeded) {
		return overloaded("the recording is busy; send the feedback again later")
	}
	return err
}

// readFields reads a small JSON object that has no other fields than those of a struct, which are listed for its errors.
func readFields(r *http.Request, share *share, into any, listed string) error {
	const largest = 1 << 20
	body, err := bodyReader{largest, share, messages.Live}.read(r)
	if errors.Is(err, messages.CodeTooLarge) {
		return messages.Errorf(messages.CodeTooLarge, "body: over the limit of %d bytes", largest)
	} else if err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(body.joined(), []byte("\uFEFF"))))
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(into); err == nil {
		if _, end := decoder.Token(); errors.Is(end, io.EOF) {
			return nil
		}
	} else if name, unknown := strings.CutPrefix(err.Error(), "json: unknown field "); unknown {
		return messages.Errorf(messages.CodeInvalid, "%.50s: unknown field; this route takes %s", name, listed)
	}
	return messages.Errorf(messages.CodeMalformed, "body: must be one JSON object, with %s", listed)
}

// textOf returns a string as it is, and a number as it was written.
func textOf(value json.RawMessage) (text string) {
	if json.Unmarshal(value, &text) != nil {
		return string(value)
	}
	return text
}
