package queue

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// UntilRefused runs do, and ends its context if the broker refuses this user a subject. The broker
// says so apart from the request, which would otherwise time out without a reason.
func (q *Queue) UntilRefused(ctx context.Context, do func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	earlier := q.Conn.LastError()
	refusal := func() error {
		if last := q.Conn.LastError(); errors.Is(last, nats.ErrPermissionViolation) && !errors.Is(last, earlier) {
			return fmt.Errorf("the broker does not let this user do that: %w", last)
		}
		return nil
	}
	go func() {
		defer cancel()
		for ticks := time.Tick(50 * time.Millisecond); ctx.Err() == nil && refusal() == nil; {
			<-ticks
		}
	}()
	err := do(ctx)
	if refused := refusal(); refused != nil {
		return refused
	}
	return err
}

// Refusal returns the broker's last complaint if that was of a subject which starts like this one.
// A forbidden request is left unanswered, so this tells it from one that was merely slow.
func (q *Queue) Refusal(prefix string) error {
	if last := q.Conn.LastError(); errors.Is(last, nats.ErrPermissionViolation) && strings.Contains(last.Error(), `"`+prefix) {
		return last
	}
	return nil
}
