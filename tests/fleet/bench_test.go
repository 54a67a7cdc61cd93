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
		added = append(added, result.came.Sub(sent).Seconds()*1000-result.Meta.ComputeMS)
	}
	for range 200 {
		time.Sleep(4 * time.Millisecond)
		sent := time.Now()
		must(f.Conn.Request("echo", nil, harness.Patience))
		bare = append(bare, time.Since(sent).Seconds()*1000)
	}
	slices.Sort(added)
	slices.Sort(bare)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(added[len(added)/2], "p50-ms")
	b.ReportMetric(added[len(added)*99/100], "p99-ms")
	b.ReportMetric(bare[len(bare)/2], "bare-p50-ms")
}

// BenchmarkThroughput has 64 clients keep one worker busy. With a pass of 16 ms the stand-in could
// answer 1,000 jobs a second; with none, the queue is the limit.
func BenchmarkThroughput(b *testing.B) {
	const clients = 64
	for _, pass := range []string{"16ms", "0s"} {
		for _, episodes := range []int{clients, 1} {
			b.Run(fmt.Sprintf("pass=%s/episodes=%d", pass, episodes), func(b *testing.B) {
				f := newFleet(b)
				f.startStandIn("a", "-pass", pass)
				var sent atomic.Int64
				var agents sync.WaitGroup
				b.ResetTimer()
				for agent := range clients {
					agents.Go(func() {
						for sent.Add(1) <= int64(b.N) {
							if err := f.decide(fmt.Sprint("e", agent%episodes), standin.Job("step")).err; err != nil {
								b.Error(err)
							}
						}
					})
				}
				agents.Wait()
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "jobs/s")
			})
		}
	}
}
