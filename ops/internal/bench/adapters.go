package bench

import (
	"fmt"

	"github.com/s1q/s1q/messages"
)

// overAdapters gives a run's jobs to the engine's extra models in turn: game's by the episode, so that
// each adapter has its own head, and fixed's by the job.
func (b *Bench) overAdapters(jobs workload, run Run) (workload, error) {
	extras := b.Engine.Models()[1:]
	if len(extras) < run.Adapters {
		return nil, fmt.Errorf("%w: it needs %d adapters, and --adapters gave %d", ErrImpossible, run.Adapters, len(extras))
	}
	return func(episode, step int) *messages.Job {
		job, turn := jobs(episode, step), episode
		if run.Workload == "fixed" {
			turn = episode*episodeSteps + step
		}
		job.Model = extras[turn%run.Adapters].Name
		return job
	}, nil
}
