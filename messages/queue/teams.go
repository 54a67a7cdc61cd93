package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/s1q/s1q/messages"
)

// A team's episodes, ids, results, cancels and bodies are its own. The default team has the empty
// name. Another's subjects are the default team's with ".team.NAME" at the end, which a permission
// can single out. Only what is fetched by subject has the name first, as in StoredSubject: a
// permission's "*" lets a request end in ">", which would reach all that is longer.
const teamWord = ".team."

// DefaultTeam is what people call the team with the empty name.
const DefaultTeam = "default"

// TeamNamed turns the name that someone gave into the one that subjects have.
func TeamNamed(name string) string {
	if name == DefaultTeam {
		return ""
	}
	return name
}

// Replies come to an inbox, so each role has its own. They lie outside _INBOX, which is the default
// team's: the broker applies no "deny" to a job that it delivers, since that bears its own subject.
const (
	Inboxes       = "_INBOX_S1Q"
	WorkerInbox   = Inboxes + ".worker"
	GatewayInbox  = Inboxes + ".gateway"
	OperatorInbox = Inboxes + ".operator"
	teamInboxes   = Inboxes + teamWord
)

// TeamInbox is the prefix of a team's inboxes. It is empty for the default team.
func TeamInbox(team string) string {
	if TeamNamed(team) == "" {
		return ""
	}
	return teamInboxes + team
}

// MayReplyTo reports whether a subject is not one at which another team listens.
func (q *Queue) MayReplyTo(subject string) bool {
	if strings.HasPrefix(subject, teamInboxes) {
		return q.Team != "" && strings.HasPrefix(subject, TeamInbox(q.Team)+".")
	}
	return q.Team == "" || !strings.HasPrefix(subject, q.subject("reply", ""))
}

// CheckTeam returns a *messages.Error unless a name can be a team's in a subject.
func CheckTeam(team string) error {
	if team == DefaultTeam {
		return messages.Errorf(messages.CodeInvalid, "team: the default team has no name in subjects and inboxes; leave %s out", teamWord+team)
	}
	if team != "" && !messages.ValidName(team) {
		return messages.Errorf(messages.CodeInvalid, "team: %.140q is not 1 to 128 of A-Z a-z 0-9 _ -", team)
	}
	return nil
}

// For returns the same queue as a team has it.
func (q *Queue) For(team string) *Queue {
	if team == q.Team {
		return q
	}
	own := *q
	own.Team = team
	return &own
}

func withTeam(subject, team string) string {
	if team == "" {
		return subject
	}
	return subject + teamWord + team
}

// cutTeam splits the team off a subject that has at most this many tokens for the default team.
func cutTeam(subject string, tokens int) (rest, team string) {
	if strings.Count(subject, ".") >= tokens {
		last := strings.LastIndex(subject, ".") + 1
		if rest, named := strings.CutSuffix(subject[:last], teamWord); named {
			return rest, subject[last:]
		}
	}
	return subject, ""
}

// The model stream has two records for a team:
//
//	s1q.model.seen.NAME    it has sent a job lately
//	s1q.model.share.NAME   its weight among the teams, as a decimal number
const (
	seenPrefix, sharePrefix = "seen.", "share."
	// A team counts for this long after its last job.
	teamLife         = 24 * time.Hour
	sightingInterval = 10 * time.Minute
)

func teamToken(team string) string { return cmp.Or(team, DefaultTeam) }

// sightings records the teams that send jobs, each at most once in sightingInterval.
type sightings struct {
	queue    *Queue
	recorded sync.Map // team → when
}

func (s *sightings) noted(team string) bool {
	last, _ := s.recorded.Load(team)
	return last != nil && time.Since(last.(time.Time)) < sightingInterval
}

func (s *sightings) note(ctx context.Context, team string) {
	if s.noted(team) || CheckTeam(team) != nil {
		return
	}
	s.recorded.Store(team, time.Now())
	go func() {
		if s.queue.record(ctx, seenPrefix+teamToken(team), nil, jetstream.WithMsgTTL(teamLife)) != nil {
			s.recorded.Delete(team) // its next job tries again
		}
	}()
}

// teams returns the shares that were set, and whether more than one team has sent jobs lately or has a share.
func (f *Fleet) teams() (shares map[string]float64, several bool) {
	f.records.mu.RLock()
	defer f.records.mu.RUnlock()
	shares, known := map[string]float64{}, map[string]bool{}
	for subject, r := range f.records.records {
		if token, is := strings.CutPrefix(subject, seenPrefix); is && time.Since(r.time) < teamLife {
			known[token] = true
		} else if token, is := strings.CutPrefix(subject, sharePrefix); is {
			if share, _ := strconv.ParseFloat(strings.TrimSpace(string(r.data)), 64); share > 0 && !math.IsInf(share, 0) {
				shares[token], known[token] = share, true
			}
		}
	}
	return shares, len(known) > 1
}

// Share is a team's weight among those that have work.
func (v *View) Share(team string) float64 {
	if share, set := v.shares[teamToken(team)]; set {
		return share
	}
	return 1
}

// SetShares records those of the teams' shares that differ from the broker's. Zero means 1.
func (f *Fleet) SetShares(ctx context.Context, shares map[string]float64) error {
	view := f.View()
	for team, share := range shares {
		if err := CheckTeam(team); err != nil {
			return err
		}
		if share <= 0 {
			share = 1
		}
		if share == view.Share(team) {
			continue
		}
		if err := f.queue.record(ctx, sharePrefix+teamToken(team), strconv.AppendFloat(nil, share, 'g', -1, 64)); err != nil {
			return fmt.Errorf("recording the share of the team %q: %w", team, err)
		}
	}
	return nil
}

const teamFull = "the queue is full for the team"

// TeamFull is the result of a job whose team has used up its room.
func TeamFull(team string) *messages.Error {
	return messages.Errorf(messages.CodeOverloaded, teamFull+" %q; send the job again later", team)
}

// IsTeamFull reports whether an error is TeamFull's, even after its way through a result.
func IsTeamFull(err error) bool {
	refusal, _ := errors.AsType[*messages.Error](err)
	return refusal != nil && refusal.Code == messages.CodeOverloaded && strings.HasPrefix(refusal.Detail, teamFull)
}
