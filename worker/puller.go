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
	"github.com/nats-io/nats.go/jetstream"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
)

const (
	// An owner pulls while it holds less than this many batches: one runs, one is being prepared,
	// and one is on its way. A standby pulls while it holds less than one.
	batchesHeld = 3
	// maxHeld also bounds the jobs whose results wait to be stored.
	maxHeld = 1024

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
	conn        *nats.Conn
	batchTokens int
	estimator   *estimator
	start       func(*job) // must not block
	repair      func()     // called when a consumer may be missing; must not block

	inbox        string
	subscription *nats.Subscription
	kindOf       map[string]messages.Kind // by stream
	laneOf       map[laneKey]*lane

	mu         sync.Mutex
	lanes      []*lane
	cursor     int // lanes take turns, so that none starves
	lastPull   uint64
	held       map[jobKey]*job
	tokens     int // estimated, of the held jobs that still need the engine
	reconnects uint64
	stopped    bool
	emptied    chan struct{} // has a value once it is stopped, with no pull open and no job held
}

type laneKey struct {
	kind     messages.Kind
	consumer string
}

func newPuller(conn *nats.Conn, batchTokens int, start func(*job), repair func()) *puller {
	return &puller{
		conn: conn, batchTokens: batchTokens, estimator: newEstimator(batchTokens), start: start, repair: repair,
		inbox: conn.NewInbox(), kindOf: map[string]messages.Kind{}, laneOf: map[laneKey]*lane{},
		held: map[jobKey]*job{}, emptied: make(chan struct{}, 1),
	}
}

// listen makes the lanes. Nothing is pulled until they have ranks.
func (p *puller) listen(names queue.Namespace, kinds []messages.Kind, partitions int) (err error) {
	for _, kind := range kinds {
		p.kindOf[names.JobStream(kind)] = kind
		for partition := range partitions {
			consumer := queue.Consumer(partition)
			subject := jetstream.DefaultAPIPrefix + "CONSUMER.MSG.NEXT." + names.JobStream(kind) + "." + consumer
			p.lanes = append(p.lanes, &lane{kind: kind, subject: subject, rank: rankNone})
			p.laneOf[laneKey{kind, consumer}] = p.lanes[len(p.lanes)-1]
		}
	}
	p.reconnects = p.conn.Stats().Reconnects
	if p.subscription, err = p.conn.Subscribe(p.inbox+".*.*", p.receive); err != nil {
		return err
	}
	return p.subscription.SetPendingLimits(-1, -1) // the pulls are the limit
}

func (p *puller) setRanks(kind messages.Kind, ranks []int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for partition, rank := range ranks {
		p.laneOf[laneKey{kind, queue.Consumer(partition)}].rank = rank
	}
	p.refill()
}

// refill opens pulls until no lane wants one or the budget is spoken for. Turns that have begun come
// first, and then the lanes in a circle.
func (p *puller) refill() {
	if p.stopped || len(p.held) >= maxHeld || !p.conn.IsConnected() {
		return
	}
	now, tokens := time.Now(), p.tokens
	for _, l := range p.lanes {
		tokens += l.reserved()
	}
	wants := func(l *lane) bool {
		return tokens < batchesHeld*p.batchTokens && l.wantsPull(now, tokens < p.batchTokens)
	}
	for i, l := range p.lanes {
		for l.turnLeft > 0 && wants(l) {
			tokens += l.opened(p.send(i, now))
		}
	}
	for passed := 0; passed < len(p.lanes) && tokens < batchesHeld*p.batchTokens; passed++ {
		p.cursor = (p.cursor + 1) % len(p.lanes)
		if l := p.lanes[p.cursor]; wants(l) {
			tokens += l.opened(p.send(p.cursor, now))
			passed = -1
		}
	}
}

func (p *puller) send(laneIndex int, now time.Time) pull {
	l, life := p.lanes[laneIndex], shortestPull+rand.N(longestPull-shortestPull)
	p.lastPull++
	request := fmt.Appendf(nil, `{"batch":1,"expires":%d,"group":%q,"priority":%d}`, life, queue.PriorityGroup, l.rank)
	// A pull that could not be sent is found lost, like any other.
	_ = p.conn.PublishRequest(l.subject, fmt.Sprintf("%s.%d.%d", p.inbox, laneIndex, p.lastPull), request)
	return pull{id: p.lastPull, rank: l.rank, opened: now, expires: now.Add(life)}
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
	p.refill()
}

func (p *puller) receiveJob(message *nats.Msg, delivery *nats.MsgMetadata) {
	l := p.laneOf[laneKey{p.kindOf[delivery.Stream], delivery.Consumer}]
	if l == nil {
		return
	}
	j := newJob(l.kind, message, delivery)
	j.stolen, j.tokens = l.rank != rankOwner, p.estimator.estimate(j)
	l.delivered(j.received, j.tokens, int(delivery.NumPending))
	// After an outage the broker may deliver again what is still running here.
	if running := p.held[j.key]; running != nil {
		running.ackSubject.Store(&message.Reply)
		return
	}
	p.held[j.key] = j
	p.tokens += j.tokens
	p.start(j)
}

func (p *puller) receiveNotice(message *nats.Msg) {
	laneText, idText, _ := strings.Cut(strings.TrimPrefix(message.Subject, p.inbox+"."), ".")
	index, laneErr := strconv.Atoi(laneText)
	id, idErr := strconv.ParseUint(idText, 10, 64)
	if laneErr != nil || idErr != nil || index < 0 || index >= len(p.lanes) {
		return
	}
	l := p.lanes[index]
	l.ended(id)
	if expired := message.Header.Get("Status") == "408"; !expired {
		l.restUntil = time.Now().Add(failureRest)
		p.repair()
	}
}

// computed frees a job's share of the budget, ahead of the storing of its result.
func (p *puller) computed(j *job) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tokens, j.tokens = p.tokens-j.tokens, 0
	p.refill()
}

// release forgets a job, which must have been computed.
func (p *puller) release(j *job) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.held, j.key)
}

func (p *puller) heldJobs() []*job {
	p.mu.Lock()
	defer p.mu.Unlock()
	jobs := make([]*job, 0, len(p.held))
	for _, j := range p.held {
		jobs = append(jobs, j)
	}
	return jobs
}

// watch does what no message prompts: it ends rests, and replaces pulls that were lost.
func (p *puller) watch(ctx context.Context) {
	every(ctx, pullerTick, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		now, reconnects, open := time.Now(), p.conn.Stats().Reconnects, 0
		for _, l := range p.lanes {
			if reconnects != p.reconnects {
				l.open = nil
			}
			if l.age(now) {
				p.repair()
			}
			open += len(l.open)
		}
		p.reconnects = reconnects
		p.refill()
		if p.stopped && open == 0 && len(p.held) == 0 {
			signal(p.emptied)
		}
	})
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
