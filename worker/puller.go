package worker

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
)

const (
	// Pulls expire at different times, so that a partition is not left without one. A drain waits for the last.
	shortestPull, longestPull = 750 * time.Millisecond, 1250 * time.Millisecond

	pullerTick = 50 * time.Millisecond
)

// puller keeps pulls open on the worker's partitions, within its budget, and holds the jobs that
// arrive until they are let go.
//
// It sends pull requests itself, with one subscription for all. The library's readers cannot share
// a budget between consumers, and mistake some jobs' headers for the broker's own.
type puller struct {
	queue     *queue.Queue
	conn      *nats.Conn
	estimator *estimator
	start     func(*heldJob) // must not block
	repair    func()         // called when a consumer may be missing; must not block

	inbox        string
	subscription *nats.Subscription

	mu         sync.Mutex
	budget     budget
	laneOf     map[laneKey]*lane
	lastPull   uint64
	held       map[jobKey]*heldJob
	running    map[*heldJob]struct{} // those that are not yet computed
	reconnects uint64
	halted     bool // for now
	stopped    bool
	emptied    chan struct{} // has a value once it is stopped, with no pull open and no job held
}

func newPuller(q *queue.Queue, batchTokens int, start func(*heldJob), repair func()) *puller {
	return &puller{
		queue: q, conn: q.Conn, estimator: newEstimator(), start: start, repair: repair,
		inbox: q.Conn.NewInbox(), budget: budget{batchTokens: batchTokens}, laneOf: map[laneKey]*lane{},
		held: map[jobKey]*heldJob{}, running: map[*heldJob]struct{}{}, emptied: make(chan struct{}, 1),
	}
}

// listen makes the puller ready for jobs. Nothing is pulled until lanes have ranks.
func (p *puller) listen() (err error) {
	p.reconnects = p.conn.Stats().Reconnects
	if p.subscription, err = p.conn.Subscribe(p.inbox+".*.*.*", p.receive); err != nil {
		return err
	}
	return p.subscription.SetPendingLimits(-1, -1) // the pulls are the limit
}

// setRanks gives the worker's rank on each partition of a class, and says whether their jobs need sorting.
func (p *puller) setRanks(c class, ranks []int, sorting bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	owned := 0
	for _, rank := range ranks {
		if rank == rankOwner {
			owned++
		}
	}
	mostWaiting := 0
	// A worker that owns them all has no standby to lose a job to.
	if owned > 0 && owned < len(ranks) && c.priority == messages.Live {
		mostWaiting = mostWaitingPulls / owned
	}
	for partition, rank := range ranks {
		l := p.lane(laneKey{p.queue.At(c.priority).JobStream(c.kind), queue.Consumer(partition)}, p.budget.account(c, anyTeam, sorting))
		l.rank, l.mostWaiting = rank, mostWaiting
	}
	p.refill()
}

// setMailboxes gives the worker's share in each mailbox that it pulls from, and closes the others' lanes.
func (p *puller) setMailboxes(shares map[queue.Mailbox]share) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.laneOf {
		if l.mailbox {
			l.rank = rankNone
		}
	}
	for box, s := range shares {
		l := p.lane(laneKey{p.queue.RoutedStream(), box.Consumer()}, p.budget.account(class{box.Priority, box.Kind}, box.Team, s.sorting))
		l.mailbox, l.rank = true, s.rank
	}
	p.refill()
}

// lane finds a consumer's lane, or makes it, and has it draw on an account.
func (p *puller) lane(key laneKey, a *account) *lane {
	l := p.laneOf[key]
	if l == nil {
		l = &lane{class: a.class, key: key, subject: p.queue.PullSubject(key.stream, key.consumer)}
		p.laneOf[key] = l
	}
	l.drawOn(a)
	return l
}

// refill opens pulls until no lane wants one or the budgets are spoken for.
func (p *puller) refill() { p.refillAfter(nil) }

// refillAfter runs twice for each job, so it passes over the accounts that the change to one has left as they were.
func (p *puller) refillAfter(changed *account) {
	if !p.pulling() {
		return
	}
	// The engine's counts replace the estimates.
	for j := range p.running {
		if tokens := j.tokens.Load(); tokens > 0 {
			p.charge(j, p.budget.costOf(int(tokens)))
		}
	}
	now := time.Now()
	for _, a := range p.budget.accounts {
		if len(a.lanes) > 0 && (changed == nil || a == changed || a.refilledAt != p.budget.capacity(a, 0)) {
			p.refillAccount(a, now)
		}
	}
}

func (p *puller) pulling() bool { return !p.stopped && !p.halted && p.conn.IsConnected() }

// refillAccount serves the turns that have begun, and then the lanes in a circle.
func (p *puller) refillAccount(a *account, now time.Time) {
	for _, l := range a.lanes {
		for l.turnLeft > 0 {
			if !p.offerPull(l, now, p.budget.capacity(a, 0)) {
				break
			}
		}
	}
	a.refilledAt = p.budget.capacity(a, 0)
	for passed := 0; passed < len(a.lanes) && a.refilledAt != full; passed++ {
		if a.cursor++; a.cursor >= len(a.lanes) {
			a.cursor = 0
		}
		if p.offerPull(a.lanes[a.cursor], now, a.refilledAt) {
			passed, a.refilledAt = -1, p.budget.capacity(a, 0)
		}
	}
}

// offerPull opens a pull if the lane wants one, given its account's capacity.
func (p *puller) offerPull(l *lane, now time.Time, capacity capacity) bool {
	if l.large > 0 {
		capacity = p.budget.capacity(l.account, l.large)
	}
	if !l.wantsPull(now, capacity) {
		return false
	}
	rank := l.rank
	if capacity == busy {
		rank = rankBusy
	}
	p.openPull(l, now, rank)
	return true
}

func (p *puller) openPull(l *lane, now time.Time, rank int) {
	life := shortestPull + rand.N(longestPull-shortestPull)
	p.lastPull++
	request := fmt.Appendf(nil, `{"batch":1,"expires":%d,"group":%q,"priority":%d}`, life, queue.PriorityGroup, rank)
	// A pull that could not be sent is found lost, like any other.
	_ = p.conn.PublishRequest(l.subject, fmt.Sprintf("%s.%s.%s.%d", p.inbox, l.key.stream, l.key.consumer, p.lastPull), request)
	l.opened(pull{id: p.lastPull, rank: rank, opened: now, expires: now.Add(life)})
}

// receive tells jobs from the broker's notices by the subject for acks, which no sender can forge.
func (p *puller) receive(message *nats.Msg) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if delivery, err := message.Metadata(); err == nil {
		p.receiveJob(message, delivery)
	} else {
		p.receiveNotice(message)
	}
}

func (p *puller) receiveJob(message *nats.Msg, delivery *nats.MsgMetadata) {
	l := p.laneOf[laneKey{delivery.Stream, delivery.Consumer}]
	if l == nil {
		return
	}
	defer p.refillAfter(l.account)
	j := newDeliveredJob(l, message, delivery)
	estimate := p.budget.costOf(0)
	if !l.account.sorting {
		estimate = p.budget.costOf(p.estimator.estimate(j))
	}
	l.delivered(j.received, estimate, int(delivery.NumPending))
	// After an outage the broker may deliver again what is still running here.
	if running := p.held[j.key]; running != nil {
		running.ackSubject.Store(&message.Reply)
		return
	}
	p.held[j.key], p.running[j] = j, struct{}{}
	l.account.jobs++
	p.charge(j, estimate)
	p.start(j)
}

func (p *puller) receiveNotice(message *nats.Msg) {
	tokens := strings.Split(strings.TrimPrefix(message.Subject, p.inbox+"."), ".")
	if len(tokens) != 3 {
		return
	}
	l := p.laneOf[laneKey{tokens[0], tokens[1]}]
	id, err := strconv.ParseUint(tokens[2], 10, 64)
	if l == nil || err != nil {
		return
	}
	l.ended(id)
	if expired := message.Header.Get("Status") == "408"; !expired {
		l.restUntil = time.Now().Add(failureRest)
		p.repair()
	}
	p.refillAfter(l.account)
}

// charge replaces a job's share of the budget.
func (p *puller) charge(j *heldJob, charged cost) {
	change := charged.minus(j.cost)
	j.cost, j.lane.large, j.account.held = charged, j.lane.large+change.large, j.account.held.plus(change)
}

// keep moves a job that was being sorted into its class's budget. Unless it must, it does so only
// if the budget admits it.
func (p *puller) keep(j *heldJob, must bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !j.account.sorting {
		return true
	}
	a, estimate := p.budget.account(j.key.class, j.origin.Team, false), p.budget.costOf(p.estimator.estimate(j))
	if !must && !p.budget.admits(a, estimate) {
		return false
	}
	p.charge(j, cost{})
	j.account.jobs--
	j.account = a
	j.account.jobs++
	p.charge(j, estimate)
	p.refill()
	return true
}

// computed frees a job's share of the budget, ahead of the storing of its result.
func (p *puller) computed(j *heldJob) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.running, j)
	j.crowded = j.account.jobs > crowd
	p.charge(j, cost{})
	p.refillAfter(j.account)
	if l, now := j.lane, time.Now(); l.mostWaiting > 0 && p.pulling() && l.wantsPullForNextStep(now, p.budget.capacity(l.account, 0)) {
		p.openPull(l, now, rankOwner)
	}
}

// release forgets a job, which must have been computed.
func (p *puller) release(j *heldJob) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.held, j.key)
	j.account.jobs--
}

func (p *puller) heldJobs() []*heldJob {
	p.mu.Lock()
	defer p.mu.Unlock()
	jobs := make([]*heldJob, 0, len(p.held))
	for _, j := range p.held {
		jobs = append(jobs, j)
	}
	return jobs
}

// watch does what no message prompts: it ends rests, and replaces pulls that were lost.
func (p *puller) watch(ctx context.Context) {
	queue.Every(ctx, pullerTick, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		now, reconnects, open := time.Now(), p.conn.Stats().Reconnects, 0
		for _, l := range p.laneOf {
			if reconnects != p.reconnects {
				l.open = nil
			}
			if l.age(now) {
				p.repair()
			}
			if open += len(l.open); l.mailbox && l.rank == rankNone && len(l.open) == 0 {
				l.drawOn(nil)
				delete(p.laneOf, l.key)
			}
		}
		p.reconnects = reconnects
		p.budget.closeUnused()
		p.refill()
		if p.stopped && open == 0 && len(p.held) == 0 {
			signal(p.emptied)
		}
	})
}

// halt opens no pull until it is called with false.
func (p *puller) halt(halted bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.halted = halted
}

// stop opens no more pulls. Those that are open run out: cancelling one would strand a job that
// is on its way for a whole ack wait.
func (p *puller) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = true
}

// cancel ends the open pulls now, and waits a moment for the jobs that were on their way.
func (p *puller) cancel() {
	p.stop()
	closed := p.subscription.StatusChanged(nats.SubscriptionClosed)
	if p.subscription.Drain() != nil || !p.conn.IsConnected() {
		return
	}
	select {
	case <-closed:
	case <-time.After(time.Second):
	}
}
