package cli

import (
	"context"
	"os"

	"github.com/nats-io/nats.go"

	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/ops/internal/broker"
)

// brokerChoice says which broker a command works with.
type brokerChoice int

const (
	outsideBroker   brokerChoice = iota // at --nats, waited for until it answers
	embeddedBroker                      // in this process, at --listen, with its data in --store
	temporaryBroker                     // in this process, on any free port, and leaving nothing behind
)

// link is an open queue, with the broker behind it when that is in this process.
type link struct {
	queue     *queue.Queue
	broker    *broker.Broker
	temporary string // a folder to remove
}

// openLink connects, and makes the queue's streams if they are missing.
func (a *app) openLink(ctx context.Context, choice brokerChoice) (*link, error) {
	l := &link{}
	err := a.startBroker(ctx, l, choice)
	if err == nil {
		err = a.joinQueue(ctx, l)
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func (a *app) startBroker(ctx context.Context, l *link, choice brokerChoice) (err error) {
	switch choice {
	case embeddedBroker:
		l.broker, err = a.startEmbedded(ctx)
	case temporaryBroker:
		if l.temporary, err = os.MkdirTemp("", "s1q-"); err == nil {
			l.broker, err = a.startTemporary(ctx, l.temporary)
		}
	}
	return err
}

func (a *app) joinQueue(ctx context.Context, l *link) error {
	connection, extra := a.connection(), []nats.Option(nil)
	connection.Wait, connection.Inbox = l.broker == nil, queue.WorkerInbox
	if l.broker != nil {
		connection.URL, extra = l.broker.URL(), []nats.Option{nats.InProcessServer(l.broker)}
		connection.Token, connection.TokenSource = l.broker.Token(), nil
	}
	conn, err := queue.Connect(ctx, connection, extra...)
	if err != nil {
		return err
	}
	if l.queue, err = a.openQueue(conn); err != nil {
		conn.Close()
		return wrongCallError{err}
	}
	if l.broker != nil && l.broker.HasMappings() {
		if err := l.queue.Receiver().GuardResults(); err != nil {
			return err
		}
	}
	_, err = l.queue.Ensure(ctx, a.queueSettings())
	return err
}

func (l *link) close() {
	if l.queue != nil {
		l.queue.Conn.Close()
	}
	if l.broker != nil {
		l.broker.Close()
	}
	if l.temporary != "" {
		_ = os.RemoveAll(l.temporary) // the system clears what is left
	}
}
