//go:build unix && faults

package fleet

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/tests/harness"
	"github.com/s1q/s1q/tests/harness/standin"
)

const partitions = 64

// load is a number of agents, each of which waits for a result before it takes its next step.
type load struct {
	fleet    *fleet
	done     atomic.Int64
	stopping atomic.Bool
	agents   sync.WaitGroup
	episodes [][]outcome
}

func plainStep(_, step int) *messages.Job { return standin.Job(fmt.Sprint("step ", step)) }

// startLoad starts the agents. Each thinks for a random time, of this mean, before every step.
func (f *fleet) startLoad(episodes int, think time.Duration, jobFor func(episode, step int) *messages.Job) *load {
	return f.startAgents(episodes, think, func(episode, step int) outcome {
		return f.decide(fmt.Sprint("agent-", episode), jobFor(episode, step))
	})
}

// startAgents is startLoad for agents that send their steps in a way of their own.
func (f *fleet) startAgents(episodes int, think time.Duration, take func(episode, step int) outcome) *load {
	l := &load{fleet: f, episodes: make([][]outcome, episodes)}
	for episode := range episodes {
		l.agents.Go(func() {
			random := rand.New(rand.NewPCG(uint64(episode), 0))
			for step := 0; !l.stopping.Load() && f.t.Context().Err() == nil; step++ {
				time.Sleep(time.Duration(2 * random.Float64() * float64(think)))
				l.episodes[episode] = append(l.episodes[episode], take(episode, step))
				l.done.Add(1)
			}
		})
	}
	f.t.Cleanup(l.agents.Wait)
	return l
}

// await returns once this many more steps are done. A slow machine may take long, but not stall.
func (l *load) await(steps int) {
	const stride = 100
	l.fleet.t.Helper()
	for goal := l.done.Load() + int64(steps); l.done.Load() < goal; {
		next := min(l.done.Load()+stride, goal)
		harness.Eventually(l.fleet.t, "more steps", func() bool { return l.done.Load() >= next })
	}
}

// carryOn is await for the work between two faults, of which -short does a quarter.
func (l *load) carryOn(steps int) {
	l.fleet.t.Helper()
	if testing.Short() {
		steps /= 4
	}
	l.await(steps)
}

// stop ends the agents, and fails the test unless every step has its answers.
func (l *load) stop() []outcome {
	l.fleet.t.Helper()
	l.stopping.Store(true)
	l.agents.Wait()
	all := slices.Concat(l.episodes...)
	for _, step := range all {
		step.answered(l.fleet.t)
	}
	return all
}

// finish is stop, and then waits for every step to have left the queue.
func (l *load) finish() []outcome {
	l.fleet.t.Helper()
	all := l.stop()
	l.fleet.awaitDepth(0)
	return all
}

// wantSticky checks the share of steps that went to the worker of the step before.
func (l *load) wantSticky(least float64) {
	l.fleet.t.Helper()
	stayed, steps := 0, 0
	for _, episode := range l.episodes {
		for i := 1; i < len(episode); i++ {
			if steps++; episode[i].Meta.Worker == episode[i-1].Meta.Worker {
				stayed++
			}
		}
	}
	share := float64(stayed) / float64(steps)
	if l.fleet.t.Logf("%.2f%% of %d steps stayed", 100*share, steps); share < least {
		l.fleet.t.Errorf("want at least %.0f%%", 100*least)
	}
}

func redelivered(steps []outcome) (count int) {
	for _, step := range steps {
		if step.Meta.Deliveries > 1 {
			count++
		}
	}
	return count
}

func (f *fleet) startStandIns(count int, flags ...string) []*harness.Process {
	f.t.Helper()
	var workers []*harness.Process
	for i := range count {
		workers = append(workers, f.startStandIn(fmt.Sprint("gpu-", i), flags...))
	}
	f.owners(count)
	return workers
}

// owners waits for this many workers to have even shares, and returns each text partition's owner.
func (f *fleet) owners(workers int) (owners []string) {
	f.t.Helper()
	harness.Eventually(f.t, fmt.Sprint("even shares among ", workers), func() bool {
		owners = make([]string, partitions)
		fleet, claims := must(f.Workers(f.t.Context())), 0
		for _, w := range fleet {
			owned := w.Partitions[messages.Text]
			if claims += len(owned); len(owned) > partitions/workers+1 {
				return false
			}
			for _, partition := range owned {
				owners[partition] = w.Name
			}
		}
		return len(fleet) == workers && claims == partitions && !slices.Contains(owners, "")
	})
	return owners
}

// episodesOf returns an episode for each of a worker's partitions.
func episodesOf(name string, owners []string) (episodes []string) {
	for partition, owner := range owners {
		for i := 0; owner == name; i++ {
			if episode := fmt.Sprint("probe-", i); queue.Partition(episode, partitions) == partition {
				episodes = append(episodes, episode)
				break
			}
		}
	}
	return episodes
}
