//go:build unix

package fleet

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/tests/harness"
	"github.com/s1q/s1q/tests/harness/standin"
)

// BenchmarkAddedLatency times publish to result, less the engine, for one job after another. The
// client, the broker and the worker are three processes. Beside it is a bare request and reply
// through the same broker, which shows what this machine charges for four hops.
func BenchmarkAddedLatency(b *testing.B) {
	f := newFleet(b)
	f.startStandIn("a", "-pass", "4ms")
	echo := harness.Connect(b, f.url).Conn
	must(echo.Subscribe("echo", func(message *nats.Msg) { check(message.Respond(nil)) }))
	check(echo.Flush())
	job := standin.Job("step " + strings.Repeat("x", 600))
	var added, bare []float64
	for b.Loop() {
		sent := time.Now()
		result := f.decide(fmt.Sprint("e", len(added)%50), job).answered(b)
		added = append(added, millisecondsSince(sent)-result.Meta.ComputeMS)
	}
	for range 200 {
		time.Sleep(4 * time.Millisecond)
		sent := time.Now()
		must(f.Conn.Request("echo", nil, harness.Patience))
		bare = append(bare, millisecondsSince(sent))
	}
	reportPercentiles(b, "", added)
	reportPercentiles(b, "bare-", bare)
}

// BenchmarkThroughput has clients keep one worker busy. With a pass of 16 ms the stand-in could
// answer 1,000 jobs a second; with 64 ms, most jobs wait at the broker; with none, the queue is the limit.
func BenchmarkThroughput(b *testing.B) {
	for _, c := range []struct {
		pass              string
		clients, episodes int
	}{{"16ms", 64, 64}, {"16ms", 64, 1}, {"64ms", 128, 128}, {"0s", 64, 64}} {
		b.Run(fmt.Sprintf("pass=%s/clients=%d/episodes=%d", c.pass, c.clients, c.episodes), func(b *testing.B) {
			f := newFleet(b)
			f.startStandIn("a", "-pass", c.pass)
			var sent atomic.Int64
			var agents sync.WaitGroup
			waits := make([]float64, b.N)
			b.ResetTimer()
			for agent := range c.clients {
				// Names in a row would fall on the partitions more evenly than real ones do.
				episode := messages.Digest(fmt.Append(nil, agent%c.episodes))
				agents.Go(func() {
					for i := sent.Add(1) - 1; i < int64(b.N); i = sent.Add(1) - 1 {
						began := time.Now()
						if err := f.decide(episode, standin.Job("step")).err; err != nil {
							b.Error(err)
						}
						waits[i] = millisecondsSince(began)
					}
				})
			}
			agents.Wait()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "jobs/s")
			reportPercentiles(b, "", waits)
		})
	}
}

func millisecondsSince(start time.Time) float64 { return time.Since(start).Seconds() * 1000 }

func reportPercentiles(b *testing.B, prefix string, milliseconds []float64) {
	slices.Sort(milliseconds)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(milliseconds[len(milliseconds)/2], prefix+"p50-ms")
	b.ReportMetric(milliseconds[len(milliseconds)*99/100], prefix+"p99-ms")
}
