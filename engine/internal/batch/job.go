package batch

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/cache"
)

// Spec is what the prompts of a job have in common.
type Spec struct {
	Adapter device.Adapter
	Image   *device.Image // without its Features
	// Alone keeps every other job out of this job's passes.
	Alone bool
}

// Round is prompts whose logits are needed together.
type Round struct {
	Prompts []cache.Prompt
	// Hold counts the tokens of the first prompt that a later round will start with too.
	Hold int

	// Logits and Skipped are set when Wait returns the round.
	Logits  []device.Logits
	Skipped int

	left int
	hold *cache.Lease
}

// Job is a caller's place in the queue. One goroutine uses it, and closes it.
type Job struct {
	scheduler *Scheduler
	spec      Spec
	ctx       context.Context
	done      chan *Round

	// The scheduler's lock guards the rest.
	owner     uint64
	prompts   []*prompt // unfinished, in the order to run them
	rounds    []*Round
	arrived   int64 // the language passes before it
	size      int   // its work then
	remaining int
	began     time.Time
	closed    bool
}

// prompt is an unfinished prompt of a round.
type prompt struct {
	job     *Job
	round   *Round
	index   int
	lease   *cache.Lease // nil once released
	running bool
}

// Submit queues a job. It gets no more device time once ctx has ended.
func (s *Scheduler) Submit(ctx context.Context, spec Spec, rounds []*Round) *Job {
	job := &Job{scheduler: s, spec: spec, ctx: ctx, done: make(chan *Round, len(rounds))}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.jobCount++; s.config.Isolate {
		job.owner = s.jobCount
	}
	for _, round := range rounds {
		job.prompts = append(job.prompts, job.open(round)...)
	}
	job.arrived, job.size = s.packer.passes, job.measure()
	s.jobs = append(s.jobs, job)
	s.work.Signal()
	return job
}

// Continue queues the round that follows a finished one, and lets go of that one's hold.
func (j *Job) Continue(finished, next *Round) {
	s := j.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	if j.closed {
		return
	}
	j.prompts = append(j.open(next), j.prompts...)
	finished.releaseHold()
	s.work.Signal()
}

// Wait returns the next round to finish.
func (j *Job) Wait() (*Round, error) {
	select {
	case round := <-j.done:
		return round, nil
	case <-j.ctx.Done():
		return nil, j.ctx.Err()
	case <-j.scheduler.stopped:
		return nil, j.scheduler.Err()
	}
}

// Close ends the job, and returns when the device began on it: the zero time, if it never did.
func (j *Job) Close() (began time.Time) {
	s := j.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	j.release()
	if s.jobs = slices.DeleteFunc(s.jobs, func(job *Job) bool { return job == j }); len(s.jobs) > 0 {
		s.work.Signal()
	}
	return j.began
}

func (j *Job) open(round *Round) []*prompt {
	j.rounds = append(j.rounds, round)
	round.left, round.Logits = len(round.Prompts), make([]device.Logits, len(round.Prompts))
	prompts := make([]*prompt, len(round.Prompts))
	for i := range round.Prompts {
		input := &round.Prompts[i]
		input.Adapter, input.Owner = j.spec.Adapter, j.owner
		prompts[i] = &prompt{job: j, round: round, index: i, lease: j.scheduler.cache.Open(input)}
	}
	if round.Hold > 0 {
		prefix := round.Prompts[0]
		// A prompt's last token is never skipped, so one more stands in for what will follow.
		prefix.Tokens, prefix.Thread = prefix.Tokens[:round.Hold+1], cache.Thread{}
		round.hold = j.scheduler.cache.Open(&prefix)
	}
	return prompts
}

// measure is the job's remaining work, in tokens. A prefix that its prompts are about to share
// counts for each of them.
func (j *Job) measure() int {
	work := 0
	for _, p := range j.prompts {
		work += p.lease.Remaining()
	}
	return work
}

func (j *Job) begin() {
	if j.began.IsZero() {
		j.began = time.Now()
	}
}

// joins reports whether the two jobs may share a pass.
func (j *Job) joins(other *Job) bool {
	return j == other || j.spec.Adapter == other.spec.Adapter && !j.spec.Alone && !other.spec.Alone
}

// release frees all but the prompts in the running batch, which the scheduler frees afterwards.
func (j *Job) release() {
	j.closed = true
	for _, p := range j.prompts {
		if !p.running {
			p.release()
		}
	}
	for _, round := range j.rounds {
		round.releaseHold()
	}
	j.prompts, j.rounds = nil, nil
}

func (r *Round) releaseHold() {
	if r.hold != nil {
		r.hold.Close()
		r.hold = nil
	}
}

func (p *prompt) release() {
	if p.lease != nil {
		p.lease.Close()
		p.lease = nil
	}
}

func (p *prompt) finish(logits device.Logits) {
	if slices.ContainsFunc(logits[:], func(logit float32) bool { return math.IsNaN(float64(logit)) || math.IsInf(float64(logit), 0) }) {
		p.lease.Distrust()
	}
	round, job := p.round, p.job
	round.Logits[p.index] = logits
	round.Skipped += p.lease.Skipped()
	p.release()
	job.prompts = slices.DeleteFunc(job.prompts, func(other *prompt) bool { return other == p })
	if round.left--; round.left == 0 {
		job.done <- round
	}
}
