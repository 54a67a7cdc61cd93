//go:build unix

package cli

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/s1q/s1q/tests/harness"
)

func TestAFullLogQueueCountsWhatItDrops(t *testing.T) {
	q := newLogQueue()
	for range queuedLines + 7 {
		_, _ = io.WriteString(q, "line\n")
	}
	var out bytes.Buffer
	reported := make(chan int64, 1)
	go q.copyTo(&out, func(dropped int64) { reported <- dropped })
	dropped := <-reported
	_, _ = io.WriteString(q, "last\n")
	q.flush()
	<-q.flushed
	if want := strings.Repeat("line\n", queuedLines) + "last\n"; dropped != 7 || out.String() != want {
		t.Errorf("%d lines were dropped, and %d bytes written of %d", dropped, out.Len(), len(want))
	}
}

// fullPipe makes a named pipe that takes no more, and returns the one end that keeps it open.
func fullPipe(t *testing.T) (string, *os.File) {
	path := filepath.Join(t.TempDir(), "log")
	harness.Check(syscall.Mkfifo(path, 0o600))
	pipe := harness.Must(os.OpenFile(path, os.O_RDWR|syscall.O_NONBLOCK, 0))
	t.Cleanup(func() { _ = pipe.Close() })
	harness.Check(harness.Must(pipe.SyscallConn()).Write(func(fd uintptr) bool {
		for {
			if _, err := syscall.Write(int(fd), []byte{'\n'}); err != nil {
				return true
			}
		}
	}))
	return path, pipe
}

func TestAWorkerOutlivesItsLogsReader(t *testing.T) {
	broker := harness.StartBroker(t)
	path, reader := fullPipe(t)
	start := func(args ...string) *harness.Process {
		return harness.StartProgram(t, "sh", append([]string{"-c", `exec "$@" 2>"$0"`, path, harness.Binary(t), "worker", "--nats", broker.URL, "--http", "0"}, args...)...)
	}
	if status := start("--device", "cpu", "--model", t.TempDir()).Wait(); status != 1 {
		t.Errorf("a worker that cannot load exited with %d", status)
	}

	worker := start(append(harness.TinyModel(), "--log-level", "debug")...)
	submit := func(when string) {
		if run := harness.Run(t, "submit", "--nats", broker.URL, harness.Path("docs/examples/job.json")); run.Wait() != 0 {
			t.Fatalf("%s: %s", when, run.Stderr())
		}
	}
	submit("with the log blocked")
	harness.Check(reader.Close())
	submit("with the log's reader gone")
	if worker.Signal(syscall.SIGTERM); worker.Wait() != 0 {
		t.Errorf("the worker exited with %d", worker.Wait())
	}
}
