package queue

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	mirrorInterval = time.Second
	// A forbidden request is logged at both ends, so it is not made often.
	refusedInterval = time.Minute
	mirrorBatch     = 1000
)

// mirror is a copy in memory of a small stream that keeps one message on each subject. It reads
// by direct gets, so it costs the broker no consumer, and it outlasts the stream's deletion.
type mirror struct {
	queue   *Queue
	stream  string
	word    string // the second token of the stream's subjects
	changed func() // called after new records have come

	syncing sync.Mutex
	created time.Time
	next    uint64

	mu      sync.RWMutex
	records map[string]record // by the subject after its word
}

type record struct {
	sequence uint64
	time     time.Time
	data     []byte
}

// mirroredStream announces each of its messages, so that mirrors need not wait for their next look.
func (n Namespace) mirroredStream(name, word string) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name:              name,
		Subjects:          []string{n.subject(word, ">")},
		MaxMsgsPerSubject: 1,
		AllowDirect:       true,
		RePublish:         &jetstream.RePublish{Source: n.subject(word, ">"), Destination: n.subject("changed", word, ">"), HeadersOnly: true},
	}
}

// follow keeps the mirror up to date until ctx ends. It calls missing whenever there is no stream.
func (m *mirror) follow(ctx context.Context, missing func()) {
	var announcements *nats.Subscription
	announced := make(chan struct{}, 1)
	for ctx.Err() == nil {
		wait := mirrorInterval
		switch err := m.sync(ctx); {
		case errors.Is(err, jetstream.ErrStreamNotFound):
			missing()
		case errors.Is(err, nats.ErrPermissionViolation):
			wait = refusedInterval
		case err == nil && announcements == nil:
			// Only now, since a broker that has no such stream may well forbid this subject.
			announcements, err = m.queue.Conn.Subscribe(m.queue.subject("changed", m.word, ">"), func(*nats.Msg) { signal(announced) })
			if err == nil {
				defer func() { _ = announcements.Unsubscribe() }() // fails only on a closed connection
				continue
			}
		}
		select {
		case <-ctx.Done():
		case <-announced:
		case <-time.After(wait):
		}
	}
}

// sync returns once the mirror has all that the stream had at the call.
func (m *mirror) sync(ctx context.Context) error {
	m.syncing.Lock()
	defer m.syncing.Unlock()
	if !m.queue.Conn.IsConnected() {
		return nats.ErrDisconnected
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stream, err := m.queue.stream(ctx, m.stream)
	if err != nil {
		return err
	}
	info := stream.CachedInfo()
	m.forget(info)
	for info.State.Msgs > 0 && m.next <= info.State.LastSeq {
		count, err := m.fetch(ctx)
		if count > 0 {
			m.changed()
		} else if err == nil {
			err = fmt.Errorf("a replica of %s is behind", m.stream)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// forget drops what the stream no longer has.
func (m *mirror) forget(info *jetstream.StreamInfo) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !info.Created.Equal(m.created) || info.State.LastSeq+1 < m.next {
		m.created, m.next, m.records = info.Created, 1, map[string]record{}
	}
	if uint64(len(m.records)) > info.State.Msgs+info.State.Msgs/8 {
		maps.DeleteFunc(m.records, func(_ string, r record) bool { return r.sequence < info.State.FirstSeq })
	}
}

func (m *mirror) fetch(ctx context.Context) (count int, err error) {
	conn, subject := m.queue.Conn, m.queue.api("DIRECT.GET."+m.stream)
	replies, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return 0, err
	}
	defer func() { _ = replies.Unsubscribe() }() // fails only on a closed connection
	request := fmt.Appendf(nil, `{"seq":%d,"batch":%d,"next_by_subj":">"}`, m.next, mirrorBatch)
	for err = conn.PublishRequest(subject, replies.Subject, request); err == nil; count++ {
		var reply *nats.Msg
		if reply, err = replies.NextMsgWithContext(ctx); err != nil || !m.keep(reply) {
			break
		}
	}
	if refusal := m.queue.Refusal(subject); err != nil && refusal != nil {
		err = refusal
	}
	return count, err
}

// keep reports false for the notice that ends a batch.
func (m *mirror) keep(reply *nats.Msg) bool {
	subject, isRecord := strings.CutPrefix(reply.Header.Get(jetstream.SubjectHeader), m.queue.subject(m.word, ""))
	sequence, err := strconv.ParseUint(reply.Header.Get(jetstream.SequenceHeader), 10, 64)
	if !isRecord || err != nil {
		return false
	}
	stored, _ := time.Parse(time.RFC3339Nano, reply.Header.Get(jetstream.TimeStampHeaer)) // the broker wrote it
	m.mu.Lock()
	defer m.mu.Unlock()
	m.records[subject], m.next = record{sequence, stored, reply.Data}, sequence+1
	return true
}

func (m *mirror) get(subject string) (found record, exists bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	found, exists = m.records[subject]
	return found, exists
}

// signal leaves a value in a channel that has room for one.
func signal(channel chan struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}
