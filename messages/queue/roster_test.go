package queue

import "testing"

func TestAWorkerThatDoesNotHearItselfForgetsNobody(t *testing.T) {
	for _, hearsItself := range []bool{true, false} {
		r := &Roster{self: "me", workers: map[string]*rosterEntry{"me": {}, "peer": {}}, changed: make(chan struct{}, 1)}
		for range 4 * forgottenAge {
			if r.forgetSilent(true); hearsItself {
				r.workers["me"].age = 0
			}
		}
		if _, known := r.workers["peer"]; known == hearsItself {
			t.Errorf("hearing itself: %t; a silent peer is known: %t", hearsItself, known)
		}
	}
}
