// Package bench measures an engine or a fleet, under synthetic workloads or recorded traces.
// It is not a public API.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/client"
)

// ErrImpossible marks a run that this model cannot do, whereas later ones may go on.
var ErrImpossible = errors.New("left out")

// Bench is what is measured. It runs one thing at a time.
type Bench struct {
	Engine  *Engine        // nil for an outside fleet
	Client  *client.Client // needed only to go through NATS
	Gateway Gateway        // needed only to go through HTTP
	Seed    uint64
	// Progress, if set, is called concurrently after each job.
	Progress func()
}

// Engine is the engine under test, for a worker to use too.
type Engine struct {
	*engine.Engine
	alone atomic.Bool
}

// NewEngine wraps an engine.
func NewEngine(e *engine.Engine) *Engine {
	return &Engine{Engine: e}
}

// Decide runs one job at a time, when the run says so.
func (e *Engine) Decide(ctx context.Context, request engine.Request) (*messages.Result, error) {
	request.Alone = request.Alone || e.alone.Load()
	return e.Engine.Decide(ctx, request)
}

// Measure does one run, from an empty cache if the engine is its own. It gives a row for the run's
// workload, and one for each beside it.
func (b *Bench) Measure(ctx context.Context, run Run) ([]Row, error) {
	var loads []*load
	var measured workload
	for i, part := range slices.Concat([]Run{run}, run.Beside) {
		l := &load{name: part.Name, clients: part.Clients, jobs: part.Jobs, priority: part.Priority, every: part.Every, seed: b.Seed + uint64(i)<<32}
		jobs, err := b.workload(ctx, part, l.seed)
		if err == nil && part.Adapters > 0 {
			jobs, err = b.overAdapters(jobs, part)
		}
		if err != nil {
			return nil, err
		}
		if part.Dump != "" {
			if err := dump(part.Dump, jobs, part.Clients); err != nil {
				return nil, err
			}
		}
		// The first job of a kind pays for what is made on first use. No client reaches its episode.
		if _, _, err := b.send(ctx, run.Via, "warm-up", part.Priority, jobs(1<<30, 0)); err != nil {
			return nil, err
		}
		if l.episode = jobs.episode; i == 0 {
			measured = jobs
		}
		loads = append(loads, l)
	}
	rows, err := b.measure(ctx, run, loads)
	if err == nil && b.Engine != nil && rows[0].Local.CacheBytes > 0 && slices.Contains([]string{"game", "form", "browser"}, run.Workload) {
		rows[0].Ideal, err = b.compareWithIdeal(ctx, measured, loads[0].samples)
	}
	return rows, err
}

func (b *Bench) workload(ctx context.Context, run Run, seed uint64) (workload, error) {
	kind := messages.Text
	if run.Workload == "screen" {
		kind = messages.Image
	}
	if b.Engine != nil && !slices.Contains(b.Engine.Kinds(), kind) {
		return nil, fmt.Errorf("%w: the engine answers no %s jobs", ErrImpossible, kind)
	}
	if generate := episodic[run.Workload]; generate != nil {
		return generate(seed, run), nil
	}
	ofLength := fixedLength
	if run.Workload == "fresh" {
		ofLength = freshWords
	}
	return ofLength(seed, run.Tokens, func(job *messages.Job) (int, error) {
		result, _, err := b.send(ctx, run.Via, "warm-up", run.Priority, job)
		if err != nil {
			return 0, err
		}
		return result.Usage.InputTokens, nil
	})
}

func (b *Bench) measure(ctx context.Context, run Run, loads []*load) ([]Row, error) {
	if e := b.Engine; e != nil {
		e.alone.Store(run.Alone)
		all := e.Reserved()
		err := e.Tune(engine.Tuning{
			CacheBytes: *cmp.Or(run.CacheBytes, &all.CacheBytes), HostCacheBytes: *cmp.Or(run.HostCacheBytes, &all.HostCacheBytes),
			BatchTokens: cmp.Or(run.BatchTokens, all.BatchTokens),
		})
		if err != nil {
			return nil, err
		}
	}
	elapsed, err := b.drive(ctx, run, loads)
	if err != nil {
		return nil, err
	}
	rows := make([]Row, len(loads))
	for i, l := range loads {
		rows[i] = l.summarize(run.Via, elapsed)
		if b.Engine != nil {
			rows[i].Local = describe(b.Engine.Engine, l, elapsed)
		}
	}
	return rows, nil
}
