package bench

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/client"
)

// send times a job from its publication to its result, or through the engine alone.
func (b *Bench) send(ctx context.Context, via, episode string, priority messages.Priority, job *messages.Job) (*messages.Result, time.Duration, error) {
	if via == ViaEngine {
		began := time.Now()
		result, err := b.Engine.Decide(ctx, engine.Request{Job: job, Episode: episode, Priority: priority})
		return result, time.Since(began), err
	}
	request, deliver := client.Request{Kind: job.Kind(), Episode: episode, Priority: priority}, b.publish
	if via == ViaHTTP {
		deliver = b.post
	} else if request.Kind == messages.Image {
		request.Encoding = messages.MessagePack
	}
	var err error
	if request.Body, err = job.Encode(request.Encoding); err != nil {
		return nil, 0, err
	}
	began := time.Now()
	result, err := deliver(ctx, request)
	latency := time.Since(began)
	switch {
	case err != nil:
		return nil, latency, err
	case result.Error != nil:
		return nil, latency, result.Error
	}
	return result, latency, nil
}

func (b *Bench) publish(ctx context.Context, request client.Request) (*messages.Result, error) {
	response, err := b.Client.Send(ctx, request)
	if err != nil {
		return nil, err
	}
	return response.Result, nil
}

// Gateway is where jobs go through HTTP.
type Gateway struct{ URL, Key string }

// Each client keeps its connection, as an agent would.
var httpClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: mostClients}}

// post sends JSON, and so a picture in base64, as most HTTP clients do.
func (b *Bench) post(ctx context.Context, request client.Request) (*messages.Result, error) {
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, b.Gateway.URL+"/v1/systemone", bytes.NewReader(request.Body))
	if err != nil {
		return nil, err
	}
	post.Header = http.Header{
		"Content-Type": {"application/json"}, "Authorization": {"Bearer " + b.Gateway.Key},
		"X-Episode-Id": {request.Episode}, "X-Priority": {string(request.Priority)},
	}
	response, err := httpClient.Do(post)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	result, err := messages.DecodeResult(body, request.Encoding)
	if err != nil {
		return nil, fmt.Errorf("the gateway answered %s: %w", response.Status, err)
	}
	return result, nil
}
