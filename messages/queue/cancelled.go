package queue

import (
	"cmp"
	"context"
	"fmt"

	"github.com/s1q/s1q/messages"
)

// Cancelled reports whether an episode has a mark of CancelEpisode. It asks for the stream's
// description, which a sender may read, and not for the mark.
func (s Sender) Cancelled(ctx context.Context, episode string) (bool, error) {
	if !messages.ValidName(episode) {
		return false, messages.Errorf(messages.CodeInvalid, "episode: %.140q is not 1 to 128 of A-Z a-z 0-9 _ -", episode)
	}
	mark := withTeam(s.subject(cancelWord, episode), s.Team)
	api := "STREAM.INFO." + s.CancelStream()
	refusal := s.WatchRefusals(s.api(api))
	reply, err := s.ask(ctx, api, map[string]string{"subjects_filter": mark})
	if err != nil {
		err = cmp.Or(refusal(), err)
		return false, fmt.Errorf("looking for a cancel in %s: %w", s.CancelStream(), err)
	}
	return reply.State.Subjects[mark] > 0, nil
}
