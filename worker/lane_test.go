package worker

import (
	"testing"
	"time"

	"github.com/s1q/s1q/messages"
)

// fill opens every pull that a lane wants, and returns their number and the tokens that they reserve.
func fill(l *lane, now time.Time, capacity capacity) (pulls, reserved int) {
	for ; l.wantsPull(now, capacity); pulls++ {
		l.opened(pull{id: uint64(now.UnixNano()) + uint64(len(l.open)), rank: l.rank, opened: now, expires: now.Add(time.Second)})
	}
	return pulls, l.account.reserved.tokens
}

func TestAnOwnerPullsAsMuchAsIsWaiting(t *testing.T) {
	l, now := &lane{account: &account{}, class: class{kind: messages.Text}, rank: rankOwner}, time.Now()
	if pulls, _ := fill(l, now, available); pulls != 1 {
		t.Errorf("%d pulls on a partition that may be full, want 1", pulls)
	}
	l.delivered(now, cost{tokens: 100}, 5)
	if pulls, reserved := fill(l, now, available); pulls != 5 || reserved != 500 {
		t.Errorf("%d pulls reserve %d tokens for 5 waiting jobs of 100", pulls, reserved)
	}
	if l.age(now.Add(2 * settleTime)); l.account.reserved != (cost{}) {
		t.Errorf("%+v stays reserved for jobs that others took", l.account.reserved)
	}
	if lost := l.age(now.Add(2*time.Second + lostAfter)); !lost {
		t.Error("pulls that were never ended do not count as lost")
	}
	if pulls, reserved := fill(l, now, available); pulls != 2 || reserved != 0 {
		t.Errorf("%d pulls reserve %d tokens on an empty partition, want 2 and 0", pulls, reserved)
	}
}

func TestOnlyAnOwnerWithRoomLeavesAPullForTheNextStep(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		change   func(*lane)
		capacity capacity
		want     int
	}{
		"an owner":          {func(*lane) {}, available, 8},
		"of few partitions": {func(l *lane) { l.mostWaiting = mostWaitingPulls }, idle, maxOpenPulls},
		"that is busy":      {func(*lane) {}, busy, 0},
		"with a backlog":    {func(l *lane) { l.empty = false }, idle, 0},
		"of screenshots":    {func(l *lane) { l.kind = messages.Image }, idle, 0},
		"after a refusal":   {func(l *lane) { l.restUntil = now.Add(failureRest) }, idle, 0},
		"a standby":         {func(l *lane) { l.rank = 1 }, idle, 0},
	} {
		l := &lane{account: &account{}, class: class{kind: messages.Text}, rank: rankOwner, empty: true, mostWaiting: 8}
		for c.change(l); l.wantsPullForNextStep(now, c.capacity); {
			l.opened(pull{})
		}
		if len(l.open) != c.want {
			t.Errorf("%s leaves up to %d pulls, want %d", name, len(l.open), c.want)
		}
	}
}

func TestATurnEndsEvenIfJobsKeepComing(t *testing.T) {
	for waiting, want := range map[int]int{0: 1, 3: 4, 10_000: longestTurn} {
		l, now, jobs := &lane{account: &account{}, class: class{kind: messages.Text}, rank: rankOwner}, time.Now(), 0
		for ; jobs == 0 || l.turnLeft > 0; jobs++ {
			l.opened(pull{})
			l.delivered(now, cost{tokens: 100}, waiting)
		}
		if jobs != want {
			t.Errorf("with %d always waiting, a turn took %d jobs, want %d", waiting, jobs, want)
		}
	}
}

func TestAStandbyPullsOnlyWhenIdleAndRestsUnlessJobsWait(t *testing.T) {
	l, now := &lane{account: &account{}, class: class{kind: messages.Text}, rank: 1}, time.Now()
	want := func(pulls int, capacity capacity, when string) {
		t.Helper()
		if got, _ := fill(l, now, capacity); got != pulls {
			t.Errorf("%d pulls %s, want %d", got, when, pulls)
		}
	}
	want(0, available, "when busy")
	want(1, idle, "when idle")
	l.delivered(now, cost{tokens: 100}, 3)
	want(1, idle, "with a backlog")
	l.delivered(now, cost{tokens: 100}, 0)
	want(0, idle, "after the last job")
	now = now.Add(standbyRest)
	want(1, idle, "after a rest")
}

func TestTheEstimateFollowsTheTokensThatAreComputed(t *testing.T) {
	e, j := newEstimator(), &heldJob{key: jobKey{class: class{kind: messages.Text}}, data: make([]byte, 2000)}
	for range 100 {
		e.learn(j, &messages.Result{Usage: messages.Usage{InputTokens: 712}, Meta: messages.Meta{CachedTokens: 640}})
	}
	if got := e.estimate(j); got != 72 {
		t.Errorf("the estimate is %d, want the 72 tokens that miss the cache", got)
	}
}
