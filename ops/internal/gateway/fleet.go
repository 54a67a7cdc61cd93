package gateway

import (
	"net/http"
	"slices"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
)

// liveWorkers returns the workers that take any of these kinds, or why there are none.
func (g *Gateway) liveWorkers(kinds ...messages.Kind) ([]queue.Heartbeat, error) {
	if !g.queue.Conn.IsConnected() {
		return nil, overloaded("the gateway has lost its broker")
	}
	workers := slices.DeleteFunc(g.roster.Workers(), func(worker queue.Heartbeat) bool {
		return !slices.ContainsFunc(kinds, worker.Serves)
	})
	switch {
	case len(workers) > 0:
		return workers, nil
	case len(kinds) == 1:
		return nil, overloaded("no live worker takes %s jobs", kinds[0])
	default:
		return nil, overloaded("there is no live worker")
	}
}

// health must not grow a field called modality: one client refuses a server that has it.
type health struct {
	Status string `json:"status"`
	Model  string `json:"model,omitempty"`
	Detail string `json:"detail,omitempty"`
}

func reportAlive(w http.ResponseWriter, _ *http.Request) {
	writeJSON(w, http.StatusOK, health{Status: "alive"})
}

func (g *Gateway) reportHealth(w http.ResponseWriter, _ *http.Request) {
	workers, err := g.liveWorkers(queue.Kinds...)
	if err != nil {
		writeJSON(w, http.StatusServiceUnavailable, health{Status: "unavailable", Detail: err.Error()})
		return
	}
	writeJSON(w, http.StatusOK, health{Status: "ready", Model: workers[0].Model})
}

type modelCard struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	ReleaseDate string `json:"release_date"` // empty: a checkpoint does not record one
}

// listModels lists every name that a job's model field may give.
func (g *Gateway) listModels(w http.ResponseWriter, _ *http.Request) {
	workers, err := g.liveWorkers(queue.Kinds...)
	if err != nil {
		g.fail(w, messages.JSON, err)
		return
	}
	var cards []modelCard
	add := func(name, description string) {
		if !slices.ContainsFunc(cards, func(card modelCard) bool { return card.Name == name }) {
			cards = append(cards, modelCard{Name: name, Description: description})
		}
	}
	for _, worker := range workers {
		add(worker.Model, "A decision model served by s1q")
		for _, alias := range worker.Aliases {
			add(alias, "Another name for "+worker.Model)
		}
	}
	writeJSON(w, http.StatusOK, map[string][]modelCard{"models": cards})
}
