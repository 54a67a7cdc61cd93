// Package remote sends jobs through a gateway, with the patience that messages/client has on NATS.
package remote

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/rs/zerolog"
	"golang.org/x/time/rate"

	"github.com/s1q/s1q/messages"
)

// Options say where a gateway is.
type Options struct {
	URL, Key string
	// ModelWait is how long jobs wait for a model other than the default that has no worker.
	ModelWait time.Duration
	Log       zerolog.Logger
}

// Gateway is safe for concurrent use.
type Gateway struct {
	options    Options
	base       string
	client     *http.Client
	complaints rate.Sometimes
	absent     sync.Map // model and kind → since when it has had no worker
}

// New checks the URL, and sends nothing.
func New(options Options) (*Gateway, error) {
	parsed, err := url.Parse(options.URL)
	switch {
	case err != nil, parsed.Scheme != "http" && parsed.Scheme != "https", parsed.Host == "":
		return nil, errors.New("give a gateway's address, such as http://127.0.0.1:8080")
	case parsed.User != nil, parsed.RawQuery != "", parsed.Fragment != "":
		return nil, errors.New("give the address alone; the key goes in the variable S1Q_KEY, and the model in --model")
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = 0, 1<<16
	options.Key = strings.TrimSpace(options.Key)
	base := strings.TrimSuffix(strings.TrimSuffix(strings.TrimRight(parsed.String(), "/"), "/v1/systemone"), "/v1")
	return &Gateway{options: options, base: base, complaints: rate.Sometimes{Interval: time.Minute}, client: &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }, // which would turn a POST into a GET
	}}, nil
}

// Close drops the idle connections.
func (g *Gateway) Close() { g.client.CloseIdleConnections() }

type reply struct {
	status int
	header http.Header
	body   []byte
}

func (g *Gateway) call(ctx context.Context, method, path string, body []byte, header http.Header) (reply, error) {
	const largestReply = 64 << 20
	request, err := http.NewRequestWithContext(ctx, method, g.base+path, bytes.NewReader(body))
	if err != nil {
		return reply{}, err
	}
	if header != nil {
		request.Header = header
	}
	if g.options.Key != "" {
		request.Header.Set("Authorization", "Bearer "+g.options.Key)
	}
	response, err := g.client.Do(request)
	if failure, failed := errors.AsType[*url.Error](err); failed {
		return reply{}, fmt.Errorf("cannot reach the gateway at %s: %w", g.base, failure.Err)
	}
	defer response.Body.Close()
	body, err = io.ReadAll(io.LimitReader(response.Body, largestReply))
	return reply{response.StatusCode, response.Header, body}, err
}

// explain is for a reply that ends a command, as it is no verdict on one job.
func (g *Gateway) explain(r reply) error {
	var refusal struct{ Detail string }
	_ = json.Unmarshal(r.body, &refusal) // a proxy's page has none
	switch {
	case r.status == http.StatusUnauthorized && g.options.Key == "":
		return fmt.Errorf("the gateway at %s needs a key; put it in the variable S1Q_KEY", g.base)
	case r.status == http.StatusUnauthorized:
		return fmt.Errorf("the gateway at %s does not know the key in S1Q_KEY", g.base)
	case r.header.Get("Location") != "":
		return fmt.Errorf("%s has moved to %.200s; give that address", g.base, r.header.Get("Location"))
	default:
		return fmt.Errorf("%s answered %d: %.300s", g.base, r.status, cmp.Or(refusal.Detail, "it does not seem to be a gateway of s1q"))
	}
}

// ask reads a small route's reply.
func (g *Gateway) ask(ctx context.Context, method, path string, body []byte, into any) (status int, err error) {
	const patience = 30 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	r, err := g.call(ctx, method, path, body, nil)
	if err == nil && (r.status != http.StatusOK || json.Unmarshal(r.body, into) != nil) {
		err = g.explain(r)
	}
	return r.status, err
}

// Check fails at once for a wrong address or key. A gateway without workers passes.
func (g *Gateway) Check(ctx context.Context) error {
	status, err := g.ask(ctx, http.MethodGet, "/v1/models", nil, new(struct{}))
	if status == http.StatusServiceUnavailable {
		return nil
	}
	return err
}

// Cancel withdraws the jobs that an episode has sent so far.
func (g *Gateway) Cancel(ctx context.Context, episode string) error {
	body, _ := json.Marshal(map[string]string{"episode": episode}) // strings always can be
	_, err := g.ask(ctx, http.MethodPost, "/v1/cancel", body, new(struct{}))
	return err
}

// Cancelled reports whether anyone of the team has cancelled an episode.
func (g *Gateway) Cancelled(ctx context.Context, episode string) (bool, error) {
	var state struct{ Cancelled bool }
	_, err := g.ask(ctx, http.MethodGet, "/v1/cancelled?episode="+url.QueryEscape(episode), nil, &state)
	return state.Cancelled, err
}

// Request is a job that is already encoded. Its episode and its id are those in the body.
type Request struct {
	Body     []byte
	Encoding messages.Encoding
	Priority messages.Priority
	Model    string // as in the body
	Kind     messages.Kind
}

// Send waits for a job's result through a full queue, a team's bound, a lack of workers and a lost
// gateway. The end of ctx closes the connection, which withdraws a job that has no id.
func (g *Gateway) Send(ctx context.Context, request Request) (*messages.Result, error) {
	pace := backoff.NewExponentialBackOff(backoff.WithInitialInterval(20*time.Millisecond), backoff.WithMaxInterval(time.Second), backoff.WithMaxElapsedTime(0))
	for {
		header := http.Header{"Content-Type": {request.Encoding.ContentType()}, "X-Priority": {string(request.Priority)}}
		if deadline, limited := ctx.Deadline(); limited {
			header.Set("X-Timeout", max(time.Until(deadline), time.Millisecond).Round(time.Millisecond).String())
		}
		r, passing := g.call(ctx, http.MethodPost, "/v1/systemone", request.Body, header)
		if passing == nil {
			result, err := g.resultOf(request, r)
			if result != nil || err != nil {
				return result, err
			}
			passing = g.explain(r)
		}
		seconds, _ := strconv.Atoi(r.header.Get("Retry-After"))
		asked := time.Duration(seconds) * time.Second
		// The spread keeps all the jobs that were refused together from coming back together.
		pause := max(pace.NextBackOff(), asked+rand.N(asked+1))
		if ctx.Err() == nil && r.status != http.StatusGatewayTimeout {
			g.complaints.Do(func() { g.options.Log.Warn().Err(passing).Msg("jobs wait, and will be sent again") })
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return nil, messages.Errorf(messages.CodeDeadlineExceeded, "no result came before the deadline")
			}
			return nil, ctx.Err()
		}
	}
}

// resultOf returns neither a result nor an error if the job is to be sent again.
func (g *Gateway) resultOf(request Request, r reply) (*messages.Result, error) {
	result, err := messages.DecodeResult(r.body, messages.DetectEncoding(r.header.Get("Content-Type"), r.body))
	switch r.status {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout, http.StatusRequestTimeout:
		if err == nil && g.waitedForModel(request, result.Error) {
			return result, nil
		}
		return nil, nil
	case http.StatusUnauthorized, http.StatusNotFound, http.StatusMethodNotAllowed:
		return nil, g.explain(r)
	}
	switch {
	case err == nil:
		g.absent.Delete(request.Model + " " + string(request.Kind))
		return result, nil
	case r.status == http.StatusRequestEntityTooLarge:
		return nil, messages.Errorf(messages.CodeTooLarge, "body: a proxy before the gateway refused its %d bytes", len(request.Body))
	default:
		return nil, g.explain(r)
	}
}

// waitedForModel keeps the jobs of a model that has no worker from holding up those behind them.
func (g *Gateway) waitedForModel(request Request, failure *messages.Error) bool {
	if failure == nil || failure.UnservedModel == "" {
		return false
	}
	since, _ := g.absent.LoadOrStore(request.Model+" "+string(request.Kind), time.Now())
	return time.Since(since.(time.Time)) >= g.options.ModelWait
}
