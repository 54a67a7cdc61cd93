package client

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
)

const (
	lookTimeout = time.Second
	// lookAgain is how long a stream counts as missing, so that an upgrade of the fleet is noticed.
	lookAgain = 30 * time.Second
)

// optional is a stream that a fleet of the first release does not have. The client does without it,
// and says so once.
type optional struct {
	queue       *queue.Queue
	stream      string
	log         *slog.Logger
	consequence string

	mu     sync.Mutex
	found  bool
	looked time.Time
	said   bool
}

// usable asks the broker the first time. A broker that does not answer, or has no queue at all
// yet, gets the benefit of the doubt.
func (o *optional) usable() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.found && time.Since(o.looked) > lookAgain {
		o.look()
	}
	return o.found
}

// gone asks again, after a publish that no stream took.
func (o *optional) gone() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if time.Since(o.looked) > lookTimeout {
		o.look()
	}
	return !o.found
}

func (o *optional) look() {
	ctx, cancel := context.WithTimeout(context.Background(), lookTimeout)
	defer cancel()
	err := o.queue.Find(ctx, o.stream)
	if errors.Is(err, jetstream.ErrStreamNotFound) && o.queue.Find(ctx, o.queue.JobStream(messages.Text)) == nil {
		o.doWithout(err)
		return
	}
	o.found, o.looked = true, time.Now()
}

// refused records that the stream turned out to be forbidden or gone.
func (o *optional) refused(reason error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.doWithout(reason)
}

func (o *optional) doWithout(reason error) {
	o.found, o.looked = false, time.Now()
	if !o.said {
		o.said = true
		o.log.Warn(o.consequence, "reason", reason.Error())
	}
}
