package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/client"
)

const (
	headerEpisode = "X-Episode-Id"
	// maxTraceparent is generous: today's format has 55 characters.
	maxTraceparent = 256
)

func largestBody(limits messages.Limits) int64 {
	return int64(max(limits.TextBytes, limits.ImageBytes))
}

func overloaded(format string, args ...any) error {
	return messages.Errorf(messages.CodeOverloaded, format, args...)
}

func (g *Gateway) decide(w http.ResponseWriter, r *http.Request) {
	contentType := r.Header.Get("Content-Type")
	if !g.requests.TryAcquire(1) {
		g.fail(w, messages.DetectEncoding(contentType, nil), overloaded("the gateway has %d requests in flight, its limit", g.options.MaxRequests))
		return
	}
	defer g.requests.Release(1)
	body, err := g.readBody(w, r)
	defer g.bytes.Release(int64(len(body)))
	encoding := messages.DetectEncoding(contentType, body)
	if err != nil {
		g.fail(w, encoding, err)
		return
	}
	response, err := g.forward(r, body, encoding)
	if err != nil {
		g.fail(w, encoding, err)
		return
	}
	meta := response.Result.Meta
	w.Header().Set("Server-Timing", fmt.Sprintf("queue;dur=%.3f, compute;dur=%.3f", meta.QueueMS, meta.ComputeMS))
	g.options.Log.Debug().Str("request", w.Header().Get(headerRequest)).Str("episode", meta.Episode).Str("id", meta.ID).Msg("forwarded")
	status := http.StatusOK
	if failure := response.Result.Error; failure != nil {
		status = failure.Status()
	}
	write(w, status, encoding, response.Body)
}

// readBody returns a body whose length is charged to g.bytes, or nil and an error.
func (g *Gateway) readBody(w http.ResponseWriter, r *http.Request) (body []byte, err error) {
	limit := largestBody(g.options.Limits)
	tooLarge := func() error {
		return messages.Errorf(messages.CodeTooLarge, "body: over the limit of %d bytes", limit)
	}
	if coding := r.Header.Get("Content-Encoding"); coding != "" && !strings.EqualFold(coding, "identity") {
		return nil, messages.Errorf(messages.CodeMalformed, "Content-Encoding: %.20q is not supported; send the body uncompressed", coding)
	}
	reserved := r.ContentLength
	if reserved > limit {
		return nil, tooLarge()
	} else if reserved < 0 {
		reserved = limit
	}
	if !g.bytes.TryAcquire(reserved) {
		return nil, overloaded("the gateway holds too many large bodies")
	}
	defer func() { g.bytes.Release(reserved - int64(len(body))) }()
	if r.ContentLength >= 0 {
		body = make([]byte, r.ContentLength)
		_, err = io.ReadFull(r.Body, body)
	} else {
		body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	}
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, tooLarge()
	} else if err != nil {
		return nil, messages.Errorf(messages.CodeMalformed, "body: it did not arrive whole: %v", err)
	}
	return body, nil
}

// forward sends the body as it came. It is decoded here to find its subject.
func (g *Gateway) forward(r *http.Request, body []byte, encoding messages.Encoding) (*client.Response, error) {
	job, err := messages.DecodeJob(body, encoding, g.options.Limits)
	if err != nil {
		return nil, err
	}
	workers, err := g.workersFor(job)
	if err != nil {
		return nil, err
	}
	request := client.Request{Kind: job.Kind(), ID: job.ID, Encoding: encoding, Body: body}
	if trace := r.Header.Get(messages.HeaderTraceparent); len(trace) <= maxTraceparent {
		request.Traceparent = trace
	}
	switch given := cmp.Or(r.Header.Get(headerEpisode), job.Episode); {
	case messages.ValidName(given):
		request.Episode = given
	case given != "":
		request.Episode = hashedName(given)
	default:
		key := hashedName(job.Questions[0].Instructions.Text())
		lane := g.lanes.take(key)
		defer g.lanes.release(key, lane)
		request.Episode = laneEpisode(key, lane, owners(workers, job.Kind()))
	}
	ctx, cancel := context.WithTimeout(r.Context(), g.options.Timeout)
	defer cancel()
	return g.client.Send(ctx, request)
}

// fail answers for a job that no worker answered.
func (g *Gateway) fail(w http.ResponseWriter, encoding messages.Encoding, err error) {
	failure, known := errors.AsType[*messages.Error](err)
	if !known {
		if !errors.Is(err, context.Canceled) { // which only means that the caller left
			g.options.Log.Warn().Err(err).Str("request", w.Header().Get(headerRequest)).Msg("could not queue a job")
		}
		failure = messages.Errorf(messages.CodeOverloaded, "%v", err)
	}
	writeFailure(w, encoding, failure)
}
