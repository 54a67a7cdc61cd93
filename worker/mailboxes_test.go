package worker

import (
	"testing"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
)

func TestBulkBacklogsLeaveLiveJobsRoomInABoundedStream(t *testing.T) {
	box := func(priority messages.Priority, model string) queue.Mailbox {
		return queue.Mailbox{Priority: priority, Kind: messages.Text, Model: model}
	}
	m := newMailboxes()
	m.learn(queue.Backlog{JobBytes: 100, Jobs: map[queue.Mailbox]uint64{box(messages.Bulk, "a"): 6, box(messages.Bulk, "b"): 6}})
	unbounded, bounded := queue.Settings{MaxBytes: 1000}, queue.Settings{MaxBytes: 1000, ResultBytes: 1000}
	if m.full(box(messages.Bulk, "a"), unbounded) || !m.full(box(messages.Bulk, "c"), bounded) || m.full(box(messages.Live, "a"), bounded) {
		t.Error("want only bulk jobs refused, and only where the stream has a limit")
	}
}
