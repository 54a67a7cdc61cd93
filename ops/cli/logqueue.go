package cli

import (
	"io"
	"slices"
	"sync/atomic"
	"time"
)

const (
	queuedLines = 4096
	// flushPatience is how long a service that ends waits for its last lines to be read.
	flushPatience = 2 * time.Second
)

// logQueue keeps a service running while nobody reads its log: a full queue drops lines. zerolog's
// diode will not do, since it reports collisions on standard error itself.
type logQueue struct {
	lines   chan []byte // nil marks the end
	dropped atomic.Int64
	flushed chan struct{}
}

func newLogQueue() *logQueue {
	return &logQueue{lines: make(chan []byte, queuedLines), flushed: make(chan struct{})}
}

func (q *logQueue) Write(line []byte) (int, error) {
	if len(line) == 0 {
		return 0, nil
	}
	select {
	case q.lines <- slices.Clone(line):
	default:
		q.dropped.Add(1)
	}
	return len(line), nil
}

// copyTo runs until flush. Once it has caught up, it reports how many lines were dropped.
func (q *logQueue) copyTo(out io.Writer, report func(dropped int64)) {
	defer close(q.flushed)
	for line := range q.lines {
		_, _ = out.Write(line) // There is nowhere to report a failure.
		if len(q.lines) == 0 && q.dropped.Load() > 0 {
			report(q.dropped.Swap(0))
		}
		if line == nil {
			return
		}
	}
}

func (q *logQueue) flush() {
	timeout := time.After(flushPatience)
	select {
	case q.lines <- nil:
	case <-timeout:
		return
	}
	select {
	case <-q.flushed:
	case <-timeout:
	}
}
