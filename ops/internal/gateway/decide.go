package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/client"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/ops/internal/jobfile"
	"github.com/s1q/s1q/ops/internal/teams"
)

// Exchange is a request that held a job, and its outcome.
type Exchange struct {
	// Body is the job as it went to the queue. It is valid under Limits, but for its pictures' base64.
	Body     []byte
	Encoding messages.Encoding
	Limits   messages.Limits

	Team      string
	Episode   string // as the caller named it, or else the hash of its goal
	RequestID string // its X-Request-Id
	Received  time.Time
	Status    int
	Result    *messages.Result // a worker's, or the gateway's own refusal
}

func overloaded(format string, args ...any) error {
	return messages.Errorf(messages.CodeOverloaded, format, args...)
}

func overBound(format string, args ...any) error {
	return messages.Errorf(messages.CodeRateLimited, format, args...)
}

// deciding returns the handler of a route that takes jobs.
func (g *Gateway) deciding(read protocol) handler {
	return func(w http.ResponseWriter, r *http.Request, c *caller) {
		var handle http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { g.decide(w, r, c, read) })
		if g.options.Wrap != nil {
			handle = g.options.Wrap(handle)
		}
		handle.ServeHTTP(w, r)
	}
}

func (g *Gateway) shareOf(c *caller) *share {
	return &share{budget: g.budget, team: c.team.Name, fraction: c.roster.Fraction(c.team), maxRequests: c.team.MaxRequests}
}

func (g *Gateway) decide(w http.ResponseWriter, r *http.Request, c *caller, read protocol) {
	share := g.shareOf(c)
	defer share.release()
	t, err := g.receive(w, r, c, read, share)
	exchange := Exchange{
		Body: t.Body, Encoding: t.Encoding, Limits: g.options.Limits,
		Team: c.team.Name, Episode: t.Episode, RequestID: w.Header().Get(headerRequest), Received: c.received,
	}
	if err == nil && g.options.Observe != nil {
		// Feedback can follow as soon as the caller has the reply, and must find its request.
		w = noting{w, func(status int) {
			exchange.Status = status
			g.options.Observe(r.Context(), exchange)
		}}
	}
	var response *client.Response
	if err == nil {
		response, err = g.forward(r.Context(), c.team, t, share)
	}
	if err != nil {
		exchange.Result = g.refusal(w, t.warnings, err)
		writeFailure(w, r, t.replyIn, exchange.Result)
	} else {
		exchange.Result = response.Result
		g.answer(w, r, t, response)
	}
	g.note(c, exchange.Result)
}

// ticket is all that a request keeps while it waits. The decoded job is not part of it, as that can
// be as large again as the body.
type ticket struct {
	client.Request
	derived  bool // the caller named no episode
	wishes   wishes
	warnings []string
	replyIn  messages.Encoding
	reply    func(*client.Response) (status int, body []byte)
}

// receive reads a request. With an error, the ticket holds what is known by then.
func (g *Gateway) receive(w http.ResponseWriter, r *http.Request, c *caller, read protocol, share *share) (t ticket, err error) {
	t.replyIn = messages.DetectEncoding(r.Header.Get("Content-Type"), nil)
	if wait := g.accounts.of(c.team.Name).wait(c.team, c.received); wait > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(wait.Seconds()))))
		return t, overBound("the team %s is over its rate of %g jobs a second", c.team.Name, c.team.Rate)
	}
	wishes, err := readWishes(r.Header, c.received)
	if err != nil {
		return t, err
	}
	priority, err := allowedPriority(c.team, wishes.priority)
	if err != nil {
		return t, err
	}
	body, err := bodyReader{largestBody(g.options.Limits), share, priority}.read(r)
	if err != nil {
		return t, err
	}
	size := body.size()
	if size >= largeBody {
		defer converting.enter(c.team.Name, size)()
		defer g.budget.sweep(size)
	}
	o, err := read(r, body.joined(), g.options.Limits)
	if t = ticketOf(o, wishes); err != nil {
		return t, err
	}
	if t.Priority, err = allowedPriority(c.team, t.Priority); err != nil {
		return t, err
	}
	return t, share.grow(load{bytes: len(t.Body) - size}, priority)
}

func ticketOf(o order, wishes wishes) ticket {
	t := ticket{wishes: wishes, replyIn: o.replyIn, reply: o.reply}
	job := o.job
	if job == nil {
		return t
	}
	t.warnings, t.Request = job.Warnings, client.Request{
		Kind: job.Kind(), ID: job.ID, Model: job.Model, Encoding: o.encoding, Body: o.body,
		Priority: cmp.Or(wishes.priority, job.Priority), Traceparent: wishes.traceparent, Tracestate: wishes.tracestate,
	}
	if given := cmp.Or(wishes.episode, job.Episode); given != "" {
		t.Episode = jobfile.EpisodeName(given)
	} else if len(job.Questions) > 0 {
		t.Episode, t.derived = jobfile.HashedName(cmp.Or(o.cacheKey, job.Questions[0].Instructions.Text())), true
	}
	return t
}

// forward sends the job as the team's, and waits for its result.
func (g *Gateway) forward(ctx context.Context, team *teams.Team, t ticket, share *share) (*client.Response, error) {
	// A request counts only from here, so that stalled uploads cannot keep others out.
	if err := share.grow(load{requests: 1}, t.Priority); err != nil {
		return nil, err
	}
	workers, err := g.workersFor(team, t.Model, t.Kind)
	if err != nil {
		return nil, err
	}
	inFlight := g.accounts.of(team.Name).inFlight
	inFlight.Inc()
	defer inFlight.Dec()
	if t.derived {
		// Seats are the team's own, or an episode's name would tell that another team has the same goal.
		key := team.Name + "/" + t.Episode
		seat := g.seats.take(key)
		defer g.seats.release(key, seat)
		t.Episode = seatEpisode(t.Episode, seat, owners(workers, t.Kind))
	}
	if t.ID != "" {
		// The job outlives a caller who hangs up, since its result can be fetched. It keeps its share meanwhile.
		ctx = context.WithoutCancel(ctx)
	}
	ctx, cancel := context.WithDeadline(ctx, t.wishes.noLaterThan(time.Now().Add(g.options.Timeout)))
	defer cancel()
	t.Team = team.OnQueue()
	response, err := g.client.Send(ctx, t.Request)
	if err != nil {
		return nil, err
	}
	if failure := response.Result.Error; queue.IsTeamFull(failure) {
		return nil, overBound("%s", failure.Detail)
	}
	return response, checkResult(g.fleet.View(), team, t.Model, t.Kind, response.Result)
}

// note keeps a result's figures for the metrics and the access log.
func (g *Gateway) note(c *caller, result *messages.Result) {
	if result.Error == nil {
		c.model, c.tokens, c.cached = result.Model, result.Usage.InputTokens, result.Meta.CachedTokens
		return
	}
	if c.refusal = string(result.Error.Code); result.Error.Code == messages.CodeRateLimited {
		g.accounts.of(c.team.Name).complaints.Do(func() {
			g.options.Log.Info().Str("team", c.team.Name).Str("cause", result.Error.Detail).Msg("a team is over its bound, and gets 429")
		})
	}
}

func (g *Gateway) answer(w http.ResponseWriter, r *http.Request, t ticket, response *client.Response) {
	meta := response.Result.Meta
	w.Header().Set("Server-Timing", fmt.Sprintf("queue;dur=%.3f, compute;dur=%.3f", meta.QueueMS, meta.ComputeMS))
	g.options.Log.Debug().Str("request", w.Header().Get(headerRequest)).Str("episode", meta.Episode).Str("id", meta.ID).Msg("forwarded")
	if response.Result.Error != nil && speaksOpenAI(r) {
		writeFailure(w, r, messages.JSON, response.Result)
		return
	}
	status, body := t.reply(response)
	write(w, status, t.replyIn, body)
}

// refusal returns the result of a job that no worker answered.
func (g *Gateway) refusal(w http.ResponseWriter, warnings []string, err error) *messages.Result {
	failure, known := errors.AsType[*messages.Error](err)
	switch {
	case known:
	case errors.Is(err, context.Canceled):
		failure = messages.Errorf(messages.CodeCancelled, "the caller hung up")
	default:
		g.options.Log.Warn().Err(err).Str("request", w.Header().Get(headerRequest)).Msg("could not serve a request")
		failure = messages.Errorf(messages.CodeOverloaded, "%v", err)
	}
	return &messages.Result{Error: failure, Warnings: warnings}
}

func (g *Gateway) fail(w http.ResponseWriter, encoding messages.Encoding, err error) (code string) {
	result := g.refusal(w, nil, err)
	write(w, statusOf(result), encoding, result.Encode(encoding))
	return string(result.Error.Code)
}
