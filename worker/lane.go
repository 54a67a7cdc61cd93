package worker

import (
	"slices"
	"time"

	"github.com/s1q/s1q/messages"
)

const (
	// A pull that has waited this long shows that its partition is empty.
	settleTime = 100 * time.Millisecond
	// A pull that the broker has not ended this long after its expiry was lost, with a leader for instance.
	lostAfter = time.Second
	// A standby rests after each job, so that the owner gets the partition back.
	standbyRest = 250 * time.Millisecond
	// A lane rests after a refused pull, which would otherwise be refused again at once.
	failureRest = 250 * time.Millisecond

	maxOpenPulls = 32
	// This many pulls may wait on the empty partitions that a worker owns, or two on each if that is more.
	// With more, a burst of the largest jobs could pass the broker's 64 MiB for a connection.
	mostWaitingPulls = 128
	// A lane's turn covers the jobs that were waiting when it began, or episodes that share a
	// partition would wait several rounds. The limit keeps one flooded partition from holding up the rest.
	longestTurn = 16
)

// pull is an open request for one job.
type pull struct {
	id       uint64
	rank     int
	opened   time.Time
	expires  time.Time
	inTurn   bool // it continues a turn, so its job does not begin one
	reserved cost // if a job is known to be waiting for it
}

// laneKey names a consumer.
type laneKey struct {
	stream, consumer string
}

// lane is this worker's side of one consumer.
type lane struct {
	class
	key     laneKey
	subject string // takes pull requests
	mailbox bool   // the consumer is a mailbox's, not a partition's
	account *account
	rank    int
	large   int // held jobs that it has brought
	// mostWaiting is its share of mostWaitingPulls.
	mostWaiting int

	open      []pull // oldest first
	reserved  cost   // by those, and counted in the account
	backlog   int    // waiting jobs that no open pull asks for
	turnLeft  int    // those of them to pull before the next lane's turn
	empty     bool   // the partition was last seen empty
	jobCost   cost   // that of the last job, as a guess at the next
	restUntil time.Time
}

// drawOn moves the lane to another account, or to none.
func (l *lane) drawOn(a *account) {
	if l.account == a {
		return
	}
	if l.account != nil {
		l.account.lanes = slices.DeleteFunc(l.account.lanes, func(other *lane) bool { return other == l })
		l.account.reserved = l.account.reserved.minus(l.reserved)
	}
	if l.account = a; a != nil {
		a.lanes, a.reserved = append(a.lanes, l), a.reserved.plus(l.reserved)
	}
}

// wantsPull reports whether to open one more pull.
func (l *lane) wantsPull(now time.Time, capacity capacity) bool {
	switch {
	case l.rank == rankNone || capacity == full || now.Before(l.restUntil) || len(l.open) >= maxOpenPulls:
		return false
	case l.rank != rankOwner:
		return capacity == idle && len(l.open) == 0
	case capacity == busy:
		return len(l.open) == 0
	}
	open := 0
	for _, p := range l.open {
		if p.rank == rankOwner {
			open++
		}
	}
	// A second pull covers the moment in which the first is replaced. Screenshots come too seldom to
	// need it, and with it a burst of the largest jobs could pass the broker's 64 MiB for a connection.
	return open == 0 || l.backlog > 0 || open == 1 && l.empty && l.kind == messages.Text
}

// wantsPullForNextStep reports whether a job that is done should leave a pull for its episode's next
// step. Steps that were batched together come back together, above all from a broker that was slow
// to sync, and those that find no pull of the owner's go to the standbys.
func (l *lane) wantsPullForNextStep(now time.Time, capacity capacity) bool {
	return l.rank == rankOwner && l.kind == messages.Text && l.empty && capacity >= available &&
		len(l.open) < min(l.mostWaiting, maxOpenPulls) && !now.Before(l.restUntil)
}

func (l *lane) opened(p pull) {
	if l.backlog > 0 {
		l.backlog--
		p.reserved = l.jobCost
	}
	if p.inTurn = l.turnLeft > 0; p.inTurn {
		l.turnLeft--
	}
	l.open = append(l.open, p)
	l.recount()
}

// delivered records a job, and how many more were waiting behind it.
func (l *lane) delivered(now time.Time, jobCost cost, waiting int) {
	// A job does not say which pull it answers. The broker takes the oldest of the best rank.
	var answered pull
	if len(l.open) > 0 {
		answered = slices.MinFunc(l.open, func(a, b pull) int { return a.rank - b.rank })
		l.ended(answered.id)
	}
	l.jobCost, l.empty, l.backlog = jobCost, waiting == 0, max(0, waiting-len(l.open))
	if !answered.inTurn && l.rank == rankOwner {
		l.turnLeft = longestTurn - 1
	}
	l.turnLeft = min(l.turnLeft, l.backlog)
	if l.rank != rankOwner && l.empty {
		l.restUntil = now.Add(standbyRest)
	}
}

func (l *lane) ended(id uint64) {
	l.open = slices.DeleteFunc(l.open, func(p pull) bool { return p.id == id })
	l.recount()
}

// age updates what the open pulls imply, and reports whether any was lost.
func (l *lane) age(now time.Time) (lost bool) {
	before := len(l.open)
	l.open = slices.DeleteFunc(l.open, func(p pull) bool { return now.Sub(p.expires) > lostAfter })
	for i, p := range l.open {
		if now.Sub(p.opened) > settleTime {
			l.open[i].reserved, l.backlog, l.turnLeft, l.empty = cost{}, 0, 0, true
		}
	}
	l.recount()
	return len(l.open) < before
}

// recount follows every change to the open pulls.
func (l *lane) recount() {
	var sum cost
	for _, p := range l.open {
		sum = sum.plus(p.reserved)
	}
	l.account.reserved, l.reserved = l.account.reserved.plus(sum).minus(l.reserved), sum
}
