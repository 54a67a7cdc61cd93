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

	"github.com/s1q/s1q/tests/harness/standin"
)

// BenchmarkAddedLatency times publish to result with an engine that takes no time. The client,
// the broker and the worker are three processes.
func BenchmarkAddedLatency(b *testing.B) {
	f := newFleet(b)
	f.startStandIn("a")
	job := standin.Job("step " + strings.Repeat("x", 600))
	var waits []time.Duration
	for b.Loop() {
		time.Sleep(4 * time.Millisecond) // as long as a GPU takes, in which threads fall asleep
		sent := time.Now()
		waits = append(waits, f.decide(fmt.Sprint("e", len(waits)%50), job).answered(b).came.Sub(sent))
	}
	slices.Sort(waits)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(waits[len(waits)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(waits[len(waits)*99/100].Seconds()*1000, "p99-ms")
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
