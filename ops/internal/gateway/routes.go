package gateway

import (
	"net/http"
	"time"

	"github.com/s1q/s1q/messages/catalog"
	"github.com/s1q/s1q/ops/internal/page"
	"github.com/s1q/s1q/ops/internal/teams"
)

type handler func(http.ResponseWriter, *http.Request, *caller)

type route struct {
	method, path string
	handle       handler
	public       bool // it needs no key
	polled       bool // so only its refusals are worth a line in the access log
	operation
}

func (r route) takesJobs() bool { return r.method == http.MethodPost && r.refusals == nil }

func (g *Gateway) routes() []route {
	const get, post = http.MethodGet, http.MethodPost
	return []route{
		{method: post, path: "/v1/systemone", handle: g.deciding(readSystemOne), operation: operation{
			id: "systemOne", summary: "Answers the questions of a job", request: "Job", reply: "Result", failure: "Error",
		}},
		{method: post, path: decisionsPath, handle: g.deciding(readDecisions), operation: operation{
			id: "createDecision", summary: "The same, as OpenAI's SDKs ask", request: "DecisionRequest", reply: "Decision", failure: "DecisionError",
		}},
		{method: post, path: "/decide", handle: g.deciding(readCuaDriver), operation: operation{
			id: "decide", summary: "Chooses Cua Driver's next step", request: "CuaStep", reply: "CuaChoice", failure: "Error",
		}},
		{method: post, path: "/v1/feedback", handle: g.takeFeedback, operation: operation{
			id: "giveFeedback", summary: "Records the right answers for one of the team's recorded requests", request: "Feedback", reply: "FeedbackKept", failure: "Error",
			refusals: append(bodyRefusals(), http.StatusNotFound, http.StatusConflict),
		}},
		{method: post, path: "/v1/cancel", handle: g.cancelEpisode, operation: operation{
			id: "cancel", summary: "Withdraws the jobs that one of the team's episodes has sent so far", request: "Cancel", reply: "Cancelled", failure: "Error",
			refusals: bodyRefusals(),
		}},
		{method: get, path: "/v1/cancelled", handle: g.showCancel, polled: true, operation: operation{
			id: "showCancel", summary: "Whether one of the team's episodes has been cancelled", parameter: "episode", reply: "CancelState", failure: "Error",
			refusals: []int{http.StatusUnprocessableEntity, http.StatusTooManyRequests, http.StatusServiceUnavailable},
		}},
		{method: get, path: "/v1/models", handle: g.listModels, operation: operation{
			id: "listModels", summary: "The live models that the key may use", reply: "Models", failure: "Error", mayBeUnavailable: true,
		}},
		{method: get, path: "/v1/fleet", handle: g.showFleet, polled: true, operation: operation{
			id: "showFleet", summary: "Workers, models, queues and rates, as the key may see them", reply: "Fleet", failure: "Error",
		}},
		{method: get, path: "/metrics", handle: g.showMetrics, polled: true, operation: operation{
			id: "showMetrics", summary: "The key's team's metrics, or all for an operator", replyType: "text/plain", failure: "Error",
		}},
		{method: get, path: "/readyz", handle: g.reportHealth, public: true, polled: true, operation: operation{
			id: "ready", summary: "Whether a worker is live", reply: "Health", failure: "Health", mayBeUnavailable: true,
		}},
		{method: get, path: "/health", handle: g.reportHealth, public: true, polled: true, operation: operation{
			id: "health", summary: "The same as /readyz", reply: "Health", failure: "Health", mayBeUnavailable: true,
		}},
		{method: get, path: "/livez", handle: forAnyone(reportAlive), public: true, polled: true, operation: operation{
			id: "live", summary: "Whether the process runs", reply: "Health",
		}},
		{method: get, path: "/openapi.json", handle: g.showOpenAPI, public: true, operation: operation{
			id: "showOpenAPI", summary: "This description", reply: "OpenAPI",
		}},
		{method: get, path: "/", handle: forAnyone(page.Handler().ServeHTTP), public: true, operation: operation{
			id: "showPage", summary: "A page for people", replyType: "text/html",
		}},
	}
}

func forAnyone(handle http.HandlerFunc) handler {
	return func(w http.ResponseWriter, r *http.Request, _ *caller) { handle(w, r) }
}

func (g *Gateway) mux() http.Handler {
	mux := http.NewServeMux()
	for _, known := range g.routes() {
		pattern := known.path
		if pattern == "/" {
			pattern = "/{$}"
		}
		mux.Handle(known.method+" "+pattern, g.serve(known))
		mux.Handle(pattern, g.serve(route{path: known.path, public: true, handle: func(w http.ResponseWriter, r *http.Request, _ *caller) {
			w.Header().Set("Allow", known.method)
			refuse(w, r, http.StatusMethodNotAllowed, "method_not_allowed", known.path+" takes only "+known.method)
		}}))
	}
	mux.Handle("/", g.serve(route{public: true, handle: func(w http.ResponseWriter, r *http.Request, _ *caller) {
		refuse(w, r, http.StatusNotFound, "not_found", "there is no such route; jobs go to POST /v1/systemone")
	}}))
	return mux
}

// caller is who sent a request, and what came of it.
type caller struct {
	roster   *teams.Roster
	team     *teams.Team // nil without a key, which only a public route allows
	received time.Time

	status         int
	refusal        string // the error's code
	model          string // that answered
	tokens, cached int
}

func (c *caller) teamName() string {
	if c.team == nil {
		return ""
	}
	return c.team.Name
}

// refuse writes an error that only HTTP has, and notes it.
func (c *caller) refuse(w http.ResponseWriter, r *http.Request, status int, code, detail string) {
	c.refusal = code
	refuse(w, r, status, code, detail)
}

// maySee hides a model from a caller without a key if it is hidden from any team, which could
// otherwise leave its key out.
func (c *caller) maySee(model catalog.Model) bool {
	if c.team != nil {
		return c.team.MayUse(model)
	}
	for _, team := range c.roster.Teams {
		if !team.MayUse(model) {
			return false
		}
	}
	return true
}

// noting tells of a response's status before any of it is written.
type noting struct {
	http.ResponseWriter
	note func(status int)
}

func (w noting) WriteHeader(status int) {
	w.note(status)
	w.ResponseWriter.WriteHeader(status)
}

// serve finds a request's team, lets it through if it may pass, and accounts for it.
func (g *Gateway) serve(route route) http.Handler {
	return identified(func(w http.ResponseWriter, r *http.Request) {
		c := &caller{roster: g.teams.Roster(), received: time.Now(), status: http.StatusOK}
		c.team, w = c.roster.Find(r.Header.Get("Authorization")), noting{w, func(status int) { c.status = status }}
		switch {
		case route.method == http.MethodPost && crossSite.Check(r) != nil:
			c.refuse(w, r, http.StatusForbidden, "forbidden", "a browser may not send jobs from another site's page")
		case c.team == nil && !route.public:
			w.Header().Set("WWW-Authenticate", "Bearer")
			c.refuse(w, r, http.StatusUnauthorized, "unauthorized", "Authorization: needs Bearer and one of this gateway's keys")
		default:
			route.handle(w, r, c)
		}
		took := time.Since(c.received)
		if route.takesJobs() {
			g.accounts.of(c.teamName()).count(c, took)
			g.board.Count(page.Request{Team: c.teamName(), Model: c.model, Status: c.status, Latency: took, Tokens: c.tokens})
		}
		if !route.polled || c.status == http.StatusUnauthorized {
			g.logAccess(route, r, w.Header().Get(headerRequest), c, took)
		}
	})
}

// logAccess names the route and not the URL, in which a caller may have put a key.
func (g *Gateway) logAccess(route route, r *http.Request, id string, c *caller, took time.Duration) {
	const longestText = 128
	clipped := func(text string) string { return text[:min(len(text), longestText)] }
	g.access.Log().Str("team", c.teamName()).Str("method", clipped(r.Method)).Str("route", route.path).Int("status", c.status).
		Str("error", c.refusal).Str("model", c.model).Int("tokens", c.tokens).Int("cached_tokens", c.cached).
		Float64("ms", float64(took.Microseconds())/1000).Str("request", clipped(id)).Str("remote", r.RemoteAddr).Send()
}

// showFleet answers the page at /.
func (g *Gateway) showFleet(w http.ResponseWriter, r *http.Request, c *caller) {
	viewer := page.Viewer{Team: c.team.Name, MayUse: c.team.MayUse}
	for _, team := range c.visibleTeams() {
		viewer.Teams = append(viewer.Teams, page.Team{Name: team.Name, Share: team.Share})
	}
	writeJSON(w, http.StatusOK, g.board.Overview(r.Context(), viewer))
}

func (c *caller) visibleTeams() []*teams.Team {
	if c.team.Operator {
		return c.roster.Teams
	}
	return []*teams.Team{c.team}
}
