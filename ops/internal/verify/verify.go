// Package verify checks a device's answers against the CPU's, and that caching and batching change
// none of their bits. docs/performance.md gives the limits.
package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/messages"
)

const jobsAtOnce = 32

// Verification is one run of all the checks.
type Verification struct {
	Tested *engine.Engine
	// OpenReference loads the same model on the CPU. It is nil if that is what Tested is.
	OpenReference func() (*engine.Engine, error)
	Jobs          []Job
	Log           zerolog.Logger
}

// Run returns an error only if it could not check. It leaves Tested tuned anyhow.
func (v Verification) Run(ctx context.Context) (*Report, error) {
	info := v.Tested.Stats().Device
	report := &Report{Model: v.Tested.Models()[0].Name, Device: info.Name, Precision: info.Precision}
	v.Log.Info().Int("jobs", len(v.Jobs)).Msg("answering each job alone")
	if err := v.Tested.Tune(engine.Tuning{BatchTokens: v.Tested.Reserved().BatchTokens}); err != nil {
		return nil, err
	}
	alone, err := answerAll(ctx, v.Tested, v.Jobs, 1)
	if err != nil {
		return nil, err
	}
	report.add(checkAnswered(v.Jobs, alone))
	v.Jobs, alone = answeredOnly(v.Jobs, alone)
	if len(v.Jobs) == 0 {
		return report, nil
	}
	if err := v.checkBits(ctx, report, alone); err != nil {
		return nil, err
	}
	withMass, err := answerAll(ctx, v.Tested, askingForMass(ctx, v.Tested, v.Jobs), jobsAtOnce)
	if err != nil {
		return nil, err
	}
	var onCPU []*messages.Result
	if v.OpenReference != nil {
		if onCPU, err = v.answerOnCPU(ctx); err != nil {
			return nil, err
		}
		report.add(compare("the CPU", v.Jobs, alone, probabilitiesOf(onCPU), limitsOf[info.Precision])...)
	} else {
		report.add(Check{Name: "error", Verdict: Skipped, Detail: "the device is the CPU, which is the reference"})
	}
	report.add(checkMass(v.Jobs, withMass, onCPU, limitsOf[info.Precision]))
	if baseline := baselineOf(v.Jobs); baseline != nil {
		// The other server has an error of its own, which is taken to be bf16's.
		report.add(compare("the baseline", v.Jobs, alone, baseline, limitsOf[info.Precision].plus(limitsOf["bf16"]))...)
	}
	return report, nil
}

func (v Verification) answerOnCPU(ctx context.Context) ([]*messages.Result, error) {
	v.Log.Info().Msg("answering on the CPU, which can take minutes")
	reference, err := v.OpenReference()
	if err != nil {
		return nil, fmt.Errorf("the reference on the CPU: %w", err)
	}
	defer reference.Close()
	return answerAll(ctx, reference, askingForMass(ctx, reference, v.Jobs), jobsAtOnce)
}

// checkBits answers the jobs again in each way that must change nothing.
func (v Verification) checkBits(ctx context.Context, report *Report, alone []*messages.Result) error {
	most := v.Tested.Reserved()
	for _, way := range []struct {
		name   string
		tuning engine.Tuning
		cached bool
	}{
		{"batched", engine.Tuning{BatchTokens: most.BatchTokens}, false},
		{"split", engine.Tuning{BatchTokens: min(3*device.BlockTokens, most.BatchTokens)}, false},
		{"cached", most, true},
	} {
		v.Log.Info().Msgf("answering them %s", way.name)
		if err := v.Tested.Tune(way.tuning); err != nil {
			return err
		}
		results, err := answerAll(ctx, v.Tested, v.Jobs, jobsAtOnce)
		if err != nil {
			return err
		}
		check := sameBits(way.name, v.Jobs, alone, results)
		if way.cached && check.Verdict == Passed { // that filled the cache
			if results, err = answerAll(ctx, v.Tested, v.Jobs, 1); err != nil {
				return err
			}
			check = sameBits(way.name, v.Jobs, alone, results).withCacheUse(alone, results)
		}
		report.add(check)
	}
	return nil
}

// answerAll gives a job that is refused an error result.
func answerAll(ctx context.Context, e *engine.Engine, jobs []Job, atOnce int) ([]*messages.Result, error) {
	results := make([]*messages.Result, len(jobs))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for i, job := range jobs {
		group.Go(func() (err error) {
			results[i], err = e.Decide(ctx, engine.Request{Job: job.Job, Episode: job.Episode})
			if refusal, isResult := errors.AsType[*messages.Error](err); isResult {
				results[i], err = &messages.Result{Error: refusal}, nil
			}
			return err
		})
	}
	return results, group.Wait()
}

func answeredOnly(jobs []Job, results []*messages.Result) (answered []Job, answers []*messages.Result) {
	for i, result := range results {
		if result.Error == nil {
			answered, answers = append(answered, jobs[i]), append(answers, result)
		}
	}
	return answered, answers
}

// askingForMass leaves the jobs as they are if the model has no label mass to give.
func askingForMass(ctx context.Context, e *engine.Engine, jobs []Job) []Job {
	asking := slices.Clone(jobs)
	for i := range asking {
		asking[i].Job = new(*jobs[i].Job)
		asking[i].LabelMass = true
	}
	_, err := e.Decide(ctx, engine.Request{Job: asking[0].Job})
	if refusal, isResult := errors.AsType[*messages.Error](err); isResult && refusal.Code == messages.CodeInvalid {
		return jobs
	}
	return asking
}

func baselineOf(jobs []Job) (baseline [][][]float64) {
	if !slices.ContainsFunc(jobs, func(job Job) bool { return job.Baseline != nil }) {
		return nil
	}
	for _, job := range jobs {
		baseline = append(baseline, job.Baseline)
	}
	return baseline
}
