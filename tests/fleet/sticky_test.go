//go:build unix && faults

package fleet

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/s1q/s1q/tests/harness"
)

func TestEpisodesStayWithTheirWorkers(t *testing.T) {
	// Four workers with a pass of 100 ms answer 640 jobs a second.
	for _, c := range []struct {
		name, pass string
		think      time.Duration
		steps      int
		stalls     int // of the broker, as on a slow disk, after each of which the steps come in a burst
		want       float64
	}{
		{"light", "4ms", 500 * time.Millisecond, 3000, 0, 0.99},
		{"saturated", "100ms", 0, 10000, 15, 0.97},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newFleet(t)
			f.startStandIns(4, "-pass", c.pass)
			f.awaitOldPulls()
			l := f.startLoad(200, c.think, plainStep)
			for range c.stalls {
				l.await(c.steps / (c.stalls + 1))
				f.broker.Signal(syscall.SIGSTOP)
				time.Sleep(200 * time.Millisecond)
				f.broker.Signal(syscall.SIGCONT)
			}
			l.await(c.steps / (c.stalls + 1))
			l.finish()
			l.wantSticky(c.want)
		})
	}
}

func TestAJoinOrADrainMovesLittleMoreThanAShare(t *testing.T) {
	f := newFleet(t)
	f.startStandIns(3)
	before := f.owners(3)
	changed := func(what string, workers, share int) {
		t.Helper()
		after, moved := f.owners(workers), 0
		for partition := range after {
			if after[partition] != before[partition] {
				moved++
			}
		}
		if t.Logf("%s moved %d partitions, for a share of %d", what, moved, share); moved > share+partitions/10 {
			t.Error("that is too many")
		}
		before = after
	}
	f.startStandIn("gpu-3")
	changed("a fourth worker", 4, 16)
	f.startStandIn("gpu-4")
	changed("a fifth worker", 5, 13)
	f.run(0, "drain", "gpu-1")
	changed("a drain", 4, 13)
}

func TestJobsFlowAfterAWorkersDeath(t *testing.T) {
	for _, c := range []struct {
		name     string
		episodes int
	}{{"idle", 0}, {"saturated", 200}} {
		t.Run(c.name, func(t *testing.T) {
			f := newFleet(t)
			victim := f.startStandIns(4, "-pass", "100ms")[0]
			f.awaitOldPulls()
			episodes, victimsSubject := episodesOf("gpu-0", f.owners(4)), f.DrainSubject(f.idOf("gpu-0"))
			l := f.startLoad(c.episodes, 0, plainStep)
			l.await(5 * c.episodes)
			var held, fresh []func() outcome
			harness.Eventually(t, "the victim to hold a job", func() bool {
				if !strings.Contains(victim.Stdout(), "sleep") && len(held) < len(episodes) {
					held = append(held, f.send(episodes[len(held)], "sleep 700ms"))
				}
				return strings.Contains(victim.Stdout(), "sleep")
			})
			victim.Kill()
			death := time.Now()
			// Until the broker sees the connection close, it still hands jobs to the victim's open pulls.
			harness.Eventually(t, "the broker to drop the victim", func() bool {
				_, err := f.Conn.Request(victimsSubject, nil, 20*time.Millisecond)
				return errors.Is(err, nats.ErrNoResponders)
			})
			for _, episode := range episodes {
				fresh = append(fresh, f.send(episode, "step"))
			}
			slowest := func(jobs []func() outcome) (wait time.Duration, redeliveries int) {
				for _, job := range jobs {
					wait, redeliveries = max(wait, job().answered(t).came.Sub(death)), redeliveries+job().Meta.Deliveries-1
				}
				return wait, redeliveries
			}
			wait, redeliveries := slowest(fresh)
			if t.Logf("new jobs were answered within %s", wait); redeliveries > 0 {
				t.Errorf("%d of them went to the dead worker first", redeliveries)
			}
			wait, redeliveries = slowest(held)
			if t.Logf("held ones, of 700 ms each, within %s", wait); redeliveries == 0 {
				t.Error("none of them was redelivered")
			}
			l.finish()
		})
	}
}

func (f *fleet) idOf(name string) (id string) {
	harness.Eventually(f.t, name+" to answer a roll call", func() bool {
		for _, w := range must(f.Workers(f.t.Context())) {
			if w.Name == name {
				id = w.ID
			}
		}
		return id != ""
	})
	return id
}

func TestARollingRestartUnderLoadRedeliversNothing(t *testing.T) {
	f, model := newFleet(t), lightModel(t)
	var workers []*harness.Service
	for i := range 3 {
		workers = append(workers, harness.StartWorker(t, f.url, fmt.Sprint("gpu-", i), model...))
	}
	l := f.startLoad(32, 50*time.Millisecond, plainStep)
	for i, w := range workers {
		l.await(200)
		w.Signal(syscall.SIGTERM)
		if status := w.Wait(); status != 0 {
			t.Errorf("gpu-%d exited with %d", i, status)
		}
		harness.StartWorker(t, f.url, fmt.Sprint("gpu-", i), model...)
	}
	l.await(200)
	steps := l.finish()
	if t.Logf("%d steps, %d of them redelivered", len(steps), redelivered(steps)); redelivered(steps) > 0 {
		t.Error("want none")
	}
}
