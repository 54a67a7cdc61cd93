// Package teams says which team a gateway's key belongs to, and what that team may do.
package teams

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/catalog"
	"github.com/s1q/s1q/messages/queue"
)

// Default names the team of the senders that name none, such as plain NATS clients. A gateway's
// only bare key belongs to it.
const Default = queue.DefaultTeam

// Team is never changed. A zero bound is no bound.
type Team struct {
	Name        string // empty on a gateway without keys
	Share       float64
	Rate        float64 // jobs a second
	MaxRequests int     // in flight
	Priority    messages.Priority
	Models      []string // own names, not aliases, which a worker is free to claim; nil allows all
	// Operator lets the team see the other teams' figures, and the workers'.
	Operator bool

	keys []digest
}

// OnQueue returns the team's name as the queue takes it.
func (t *Team) OnQueue() string { return queue.TeamNamed(t.Name) }

// MayUse reports whether the team may send jobs to a model, and know of it.
func (t *Team) MayUse(model catalog.Model) bool {
	return t.Models == nil || slices.ContainsFunc(t.Models, model.IsNamed)
}

type digest = [sha256.Size]byte

// digestOf reads a key, or its digest as sha256:HEX. No error repeats the text.
func digestOf(text string) (digest, error) {
	const prefix = "sha256:"
	if !strings.HasPrefix(strings.ToLower(text), prefix) {
		return sha256.Sum256([]byte(text)), nil
	}
	sum, err := hex.DecodeString(text[len(prefix):])
	if err != nil || len(sum) != sha256.Size {
		return digest{}, errors.New("a digest is sha256: and 64 hexadecimal digits")
	}
	return digest(sum), nil
}

// bareTeams makes a team of each key. The name comes from the key and not from its place in the
// list, so that no key inherits another's results when the list changes.
func bareTeams(keys []string) ([]*Team, error) {
	var teams []*Team
	for i, key := range keys {
		sum, err := digestOf(key)
		if err != nil {
			return nil, fmt.Errorf("gateway.keys: key %d: %w", i+1, err)
		}
		name := "key-" + messages.Digest(sum[:])[:12]
		if !slices.ContainsFunc(teams, func(team *Team) bool { return team.Name == name }) {
			teams = append(teams, &Team{Name: name, Share: 1, keys: []digest{sum}})
		}
	}
	return teams, nil
}

// Roster is the teams at one moment. It is never changed.
type Roster struct {
	Teams []*Team // at least one

	byKey  map[digest]*Team // nil if no key is needed
	shares float64
}

func newRoster(keys []string, named []*Team) (*Roster, error) {
	bare, err := bareTeams(keys)
	if err != nil {
		return nil, err
	}
	r := &Roster{Teams: slices.Concat(named, bare), byKey: map[digest]*Team{}}
	if len(r.Teams) == 0 {
		return &Roster{Teams: []*Team{{Operator: true}}}, nil
	}
	if only := r.Teams[0]; len(r.Teams) == 1 {
		only.Operator = only.Operator || only.Models == nil
		if len(bare) == 1 {
			only.Name = Default
		}
	}
	names := map[string]bool{}
	for _, team := range r.Teams {
		if names[team.Name] {
			return nil, fmt.Errorf("two teams are named %s", team.Name)
		}
		names[team.Name], r.shares = true, r.shares+team.Share
		for _, key := range team.keys {
			if other := r.byKey[key]; other != nil && other != team {
				return nil, fmt.Errorf("the teams %s and %s have a key in common; a key belongs to one team, in the file or in gateway.keys", other.Name, team.Name)
			}
			r.byKey[key] = team
		}
	}
	return r, nil
}

// Fraction returns a team's part of all the shares. It is 1 only for a team that is alone.
func (r *Roster) Fraction(team *Team) float64 {
	if len(r.Teams) == 1 {
		return 1
	}
	return team.Share / r.shares
}

// NeedsKey reports whether a request without a key has no team.
func (r *Roster) NeedsKey() bool { return r.byKey != nil }

// Find returns the team of a request's Authorization header, or nil. It looks up a digest, so the
// time that it takes says nothing of the keys.
func (r *Roster) Find(authorization string) *Team {
	if !r.NeedsKey() {
		return r.Teams[0]
	}
	scheme, key, _ := strings.Cut(authorization, " ")
	if key = strings.TrimSpace(key); key == "" || !strings.EqualFold(scheme, "Bearer") {
		return nil
	}
	return r.byKey[sha256.Sum256([]byte(key))]
}
