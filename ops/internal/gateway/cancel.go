package gateway

import (
	"encoding/json"
	"net/http"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/ops/internal/jobfile"
)

type cancelRequest struct {
	Episode json.RawMessage `json:"episode"`
}

type cancelReply struct {
	Cancelled string `json:"cancelled"`
}

type cancelState struct {
	Episode   string `json:"episode"`
	Cancelled bool   `json:"cancelled"`
}

func cancelSchema() object {
	return object{
		"type": "object", "required": []string{"episode"}, "additionalProperties": false,
		"properties": object{"episode": object{"type": []string{"string", "integer"}}},
	}
}

// onEpisode holds the broker's work to the team's bounds, and gives the episode the name that its jobs got.
func (g *Gateway) onEpisode(c *caller, share *share, given string, do func(queue.Sender, string) error) error {
	if given == "" {
		return messages.Errorf(messages.CodeInvalid, "episode: missing")
	} else if err := share.grow(load{requests: 1}, messages.Live); err != nil {
		return err
	}
	return do(g.queue.For(c.team.OnQueue()).Sender(), jobfile.EpisodeName(given))
}

func (g *Gateway) cancelEpisode(w http.ResponseWriter, r *http.Request, c *caller) {
	share := g.shareOf(c)
	defer share.release()
	var request cancelRequest
	err := readFields(r, share, &request, `"episode"`)
	if err == nil {
		err = g.onEpisode(c, share, textOf(request.Episode), func(q queue.Sender, episode string) error { return q.CancelEpisode(r.Context(), episode) })
	}
	if err != nil {
		c.refusal = g.fail(w, messages.JSON, err)
		return
	}
	writeJSON(w, http.StatusOK, cancelReply{textOf(request.Episode)})
}

// showCancel is how a run of s1q submit learns that it is to stop.
func (g *Gateway) showCancel(w http.ResponseWriter, r *http.Request, c *caller) {
	share := g.shareOf(c)
	defer share.release()
	state := cancelState{Episode: r.URL.Query().Get("episode")}
	err := g.onEpisode(c, share, state.Episode, func(q queue.Sender, episode string) (err error) {
		state.Cancelled, err = q.Cancelled(r.Context(), episode)
		return err
	})
	if err != nil {
		c.refusal = g.fail(w, messages.JSON, err)
		return
	}
	writeJSON(w, http.StatusOK, state)
}
