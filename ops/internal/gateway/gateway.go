// Package gateway serves the /v1/systemone HTTP API by passing each request through the queue.
package gateway

import (
	"context"
	"errors"
	"fmt"
	stdlog "log"
	"net"
	"net/http"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/client"
	"github.com/s1q/s1q/messages/queue"
)

// Options bound a gateway. Only Keys may be empty.
type Options struct {
	Keys        []string // with none, anyone who can connect is served
	Limits      messages.Limits
	MaxRequests int           // in flight; more are refused
	Timeout     time.Duration // for a request's result
	Log         zerolog.Logger
}

const (
	headerTimeout = 5 * time.Second
	// transferTimeout is for reading a body, and again for writing a response.
	transferTimeout = 30 * time.Second
	idleTimeout     = 2 * time.Minute
	maxHeaderBytes  = 32 << 10
	// bodyBudget bounds the bodies in flight, which MaxRequests alone would let reach many gigabytes.
	bodyBudget = 1 << 30
)

// Gateway is the API. Routes added to its ServeMux are served beside it.
type Gateway struct {
	*http.ServeMux
	options  Options
	queue    *queue.Queue
	client   *client.Client
	roster   *queue.Roster
	keys     keyring
	lanes    lanes
	requests *semaphore.Weighted
	bytes    *semaphore.Weighted
	stop     context.CancelFunc
}

// New returns a gateway onto q. Close releases it.
func New(q *queue.Queue, options Options) (*Gateway, error) {
	jobs, err := client.New(q.Conn, client.Options{Namespace: string(q.Namespace), FailWhenFull: true})
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	g := &Gateway{
		ServeMux: http.NewServeMux(), options: options, queue: q, client: jobs, stop: stop,
		keys:     newKeyring(options.Keys),
		requests: semaphore.NewWeighted(int64(options.MaxRequests)),
		bytes:    semaphore.NewWeighted(max(bodyBudget, largestBody(options.Limits))),
	}
	// Without the roll call, the first requests would be refused for want of workers.
	if g.roster, err = q.Watch(ctx); err == nil {
		err = q.AwaitRollCall(ctx)
	}
	if err != nil {
		g.Close()
		return nil, err
	}
	g.route(http.MethodPost, "/v1/systemone", g.keys.guard(g.decide))
	g.route(http.MethodGet, "/v1/models", g.keys.guard(g.listModels))
	g.route(http.MethodGet, "/livez", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, http.StatusOK, health{Status: "alive"}) })
	g.route(http.MethodGet, "/readyz", g.reportHealth)
	g.route(http.MethodGet, "/health", g.reportHealth)
	g.HandleFunc("/", identified(func(w http.ResponseWriter, _ *http.Request) {
		refuse(w, http.StatusNotFound, "not_found", "there is no such route; jobs go to POST /v1/systemone")
	}))
	return g, nil
}

func (g *Gateway) route(method, path string, handle http.HandlerFunc) {
	g.HandleFunc(method+" "+path, identified(handle))
	g.HandleFunc(path, identified(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Allow", method)
		refuse(w, http.StatusMethodNotAllowed, "method_not_allowed", path+" takes only "+method)
	}))
}

// Close stops following the workers, and fails the requests that still wait.
func (g *Gateway) Close() {
	g.stop()
	g.client.Close()
}

// ErrExposed is Listen's refusal of an address that other machines can reach.
var ErrExposed = errors.New("not a loopback address")

// Listen opens a TCP address, which must be a loopback one unless anywhere is set.
func Listen(address string, anywhere bool) (net.Listener, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, err
	}
	if !anywhere && !resolved.IP.IsLoopback() {
		return nil, fmt.Errorf("%s is %w", address, ErrExposed)
	}
	return net.Listen("tcp", resolved.String())
}

// Serve answers on listener until ctx ends, and then finishes the requests in flight.
func (g *Gateway) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler:           g,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       transferTimeout,
		WriteTimeout:      transferTimeout + g.options.Timeout + transferTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          stdlog.New(g.options.Log, "", 0),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return server.Shutdown(context.WithoutCancel(ctx)) // the timeouts above bound it
	}
}
