package worker

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
)

const (
	surveyInterval = time.Second
	// A mailbox is pulled from for this long after it was last known to have a job.
	mailboxLinger = 30 * time.Second
	openingAtOnce = 16
)

// mailboxes is what a worker knows of the fleet's mailboxes.
type mailboxes struct {
	changed chan struct{}

	mu       sync.Mutex
	used     map[queue.Mailbox]use
	knocked  map[queue.Mailbox]time.Time
	waiting  map[queue.Mailbox]uint64 // without their Worker
	bulkJobs uint64
	jobBytes uint64
	doubted  bool // a consumer may be missing
}

// use is when a mailbox was first and last known to have a job.
type use struct{ first, last time.Time }

func newMailboxes() *mailboxes {
	return &mailboxes{changed: make(chan struct{}, 1), used: map[queue.Mailbox]use{}, knocked: map[queue.Mailbox]time.Time{}}
}

func (m *mailboxes) hearKnock(box queue.Mailbox) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, known := m.used[box]; !known {
		signal(m.changed)
	}
	m.noteUse(box)
}

func (m *mailboxes) noteUse(box queue.Mailbox) {
	now := time.Now()
	m.used[box] = use{cmp.Or(m.used[box].first, now), now}
}

// needsKnock is true once a second for each mailbox.
func (m *mailboxes) needsKnock(box queue.Mailbox) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.knocked[box]) < surveyInterval {
		return false
	}
	m.knocked[box] = time.Now()
	return true
}

func (m *mailboxes) learn(backlog queue.Backlog) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.waiting, m.bulkJobs, m.jobBytes = map[queue.Mailbox]uint64{}, 0, backlog.JobBytes
	for box, jobs := range backlog.Jobs {
		m.noteUse(box)
		box.Worker = ""
		if m.waiting[box] += jobs; box.Priority == messages.Bulk {
			m.bulkJobs += jobs
		}
	}
	maps.DeleteFunc(m.used, func(_ queue.Mailbox, u use) bool { return time.Since(u.last) > mailboxLinger })
	maps.DeleteFunc(m.knocked, func(_ queue.Mailbox, at time.Time) bool { return time.Since(at) > surveyInterval })
}

// full reports whether a model's mailboxes of one class hold what a job stream may, as of the last survey.
func (m *mailboxes) full(box queue.Mailbox, limits queue.Settings) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	box.Worker = ""
	jobs := int64(m.waiting[box])
	// Where the stream has a limit of its own, all bulk jobs together may have only half of it.
	if box.Priority == messages.Bulk && limits.ResultBytes > 0 && int64(m.bulkJobs*m.jobBytes) >= limits.MaxBytes {
		return true
	}
	return limits.MaxJobs > 0 && jobs >= limits.MaxJobs || limits.MaxBytes > 0 && jobs*int64(m.jobBytes) >= limits.MaxBytes
}

func (m *mailboxes) doubt() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.doubted = true
}

// inUse lists the mailboxes, and reports whether their consumers have been in doubt since the last call.
func (m *mailboxes) inUse() (boxes map[queue.Mailbox]use, doubted bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	doubted, m.doubted = m.doubted, false
	return maps.Clone(m.used), doubted
}

// keepMailboxes pulls from the mailboxes of this worker's models. They follow a pause of the job
// streams within a second, and need none of their own.
func (w *Worker) keepMailboxes(ctx context.Context) {
	open, paused := map[queue.Mailbox]int{}, map[class]bool{}
	ticker := time.NewTicker(surveyInterval)
	defer ticker.Stop()
	for survey := true; ; {
		if survey && w.queue.Conn.IsConnected() {
			clear(paused)
			if backlog, err := w.queue.Backlog(ctx); err == nil {
				w.mailboxes.learn(backlog)
			}
		}
		boxes, doubted := w.mailboxes.inUse()
		if doubted {
			clear(open)
		}
		open = w.openMailboxes(ctx, w.rankMailboxes(ctx, boxes, paused), open)
		w.puller.setMailboxes(open)
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			survey = true
		case <-w.mailboxes.changed:
			survey = false
		}
	}
}

// rankMailboxes leaves out those that this worker is not to pull from.
func (w *Worker) rankMailboxes(ctx context.Context, boxes map[queue.Mailbox]use, paused map[class]bool) map[queue.Mailbox]int {
	view, ranks := w.fleet.View(), map[queue.Mailbox]int{}
	for box, u := range boxes {
		rank := mailboxRank(view, box, w.id)
		// Standbys leave a new mailbox to its owner, who may not have opened it yet.
		if rank == rankNone || rank != rankOwner && (w.options.OwnerOnly || time.Since(u.first) < surveyInterval) {
			continue
		}
		c := class{box.Priority, box.Kind}
		if _, known := paused[c]; !known {
			paused[c], _ = w.queue.At(c.priority).Paused(ctx, c.kind) // a broker that cannot say delivers nothing either
		}
		if !paused[c] {
			ranks[box] = rank
		}
	}
	return ranks
}

// mailboxRank puts the worker that a mailbox is for first, and the model's others in an order that
// all agree on. The jobs of a model that has been removed are for anyone to refuse.
func mailboxRank(view *queue.View, box queue.Mailbox, self string) int {
	entry, err := view.Resolve(box.Model, box.Kind)
	if err != nil {
		return rankOwner
	}
	var ids []string
	for _, peer := range view.Serving(entry.Name, box.Kind) {
		if peer.Routes {
			ids = append(ids, peer.ID)
		}
	}
	place := func(id string) uint64 {
		if id == box.Worker {
			return 0
		}
		return xxhash.Sum64String(box.Worker+"/"+id) | 1
	}
	slices.SortFunc(ids, func(a, b string) int { return cmp.Compare(place(a), place(b)) })
	if rank := slices.Index(ids, self); rank >= 0 {
		return min(rank, rankNone)
	}
	return rankNone
}

// openMailboxes returns those of the wanted that have a consumer. The others are tried again later.
func (w *Worker) openMailboxes(ctx context.Context, wanted, open map[queue.Mailbox]int) map[queue.Mailbox]int {
	var group errgroup.Group
	group.SetLimit(openingAtOnce)
	failed := make(chan queue.Mailbox, len(wanted))
	for box := range wanted {
		if _, isOpen := open[box]; !isOpen {
			group.Go(func() error {
				err := w.queue.OpenMailbox(ctx, box, w.layout.Settings)
				if err != nil {
					failed <- box
				}
				return err
			})
		}
	}
	if err := group.Wait(); err != nil && ctx.Err() == nil {
		w.log.Warn().Err(err).Msg("could not open a mailbox, so its jobs wait")
	}
	for close(failed); len(failed) > 0; {
		delete(wanted, <-failed)
	}
	return wanted
}
