// Package gateway serves the /v1/systemone HTTP API, OpenAI's /v1/decisions and Cua Driver's /decide,
// by passing each request through the queue as its key's team.
package gateway

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"golang.org/x/time/rate"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/client"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/ops/internal/page"
	"github.com/s1q/s1q/ops/internal/teams"
)

// Options bound a gateway. Limits, MaxRequests and Timeout must be set.
type Options struct {
	// Keys are each a team. With neither these nor TeamsFile, anyone who can connect is served.
	Keys      []string
	TeamsFile string
	Reload    <-chan os.Signal // has TeamsFile read at once
	Open      bool             // it is meant to be reached without keys from other machines too

	Limits      messages.Limits
	MaxRequests int           // in flight; more are refused
	Timeout     time.Duration // for a request's result

	Log       zerolog.Logger
	AccessLog io.Writer           // gets a line for each request, and must not block
	Metrics   prometheus.Gatherer // the process's others, which only an operator's team sees
	// Wrap goes around the routes that take jobs, inside the check of keys.
	Wrap func(http.Handler) http.Handler
	// Observe is told of each valid job just before its response is written, and must not block.
	Observe func(context.Context, Exchange)
	// Label keeps feedback on an exchange. Without it, feedback is refused.
	Label func(context.Context, Feedback) error
}

// Gateway is the API.
type Gateway struct {
	http.Handler
	options  Options
	queue    *queue.Queue
	client   *client.Client
	fleet    *queue.Fleet
	teams    *teams.Directory
	accounts accounts
	seats    seats
	budget   *budget
	board    *page.Board
	access   zerolog.Logger
	stop     context.CancelFunc
}

// New returns a gateway onto q. Close releases it.
func New(q *queue.Queue, options Options) (*Gateway, error) {
	directory, err := teams.Open(options.Keys, options.TeamsFile)
	if err != nil {
		return nil, err
	}
	jobs, err := client.New(q.Conn, client.Options{
		Namespace: string(q.Namespace), Domain: q.Domain, FailWhenFull: true, Log: slog.New(zerolog.NewSlogHandler(options.Log)),
	})
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	g := &Gateway{options: options, queue: q, client: jobs, teams: directory, budget: newBudget(options), access: zerolog.Nop(), stop: stop}
	// Without the roll call, the first requests would be refused for want of workers.
	if g.fleet, err = q.WatchFleet(ctx); err == nil {
		err = q.AwaitRollCall(ctx)
	}
	if err != nil {
		g.Close()
		return nil, err
	}
	if options.AccessLog != nil {
		g.access = zerolog.New(options.AccessLog).With().Timestamp().Logger()
	}
	g.board = page.NewBoard(q, g.fleet)
	g.Handler = g.mux()
	if options.TeamsFile != "" {
		go directory.Watch(ctx, options.Reload, options.Log)
		go g.keepShares(ctx)
	}
	return g, nil
}

// keepShares holds the broker's record of the shares, which workers read, to the file. It writes only
// what differs, so this also restores a record that the broker has lost.
func (g *Gateway) keepShares(ctx context.Context) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	complaints := rate.Sometimes{Interval: time.Minute}
	for ; ctx.Err() == nil; <-ticker.C {
		shares := map[string]float64{}
		for _, team := range g.teams.Roster().Teams {
			shares[team.OnQueue()] = team.Share
		}
		// Before the first worker there is no queue, and no need.
		if err := g.fleet.SetShares(ctx, shares); err != nil && ctx.Err() == nil && len(g.fleet.View().Workers) > 0 {
			complaints.Do(func() { g.options.Log.Error().Err(err).Msg("the workers do not have the teams' shares yet") })
		}
	}
}

// Close stops following the workers and the teams, and fails the requests that still wait.
func (g *Gateway) Close() {
	g.stop()
	g.client.Close()
}
