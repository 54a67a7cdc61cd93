// Package eval scores a model's answers against labels, and compares two runs of the same jobs.
// It takes them one at a time, in bounded memory. docs/tuning.md explains the figures.
package eval

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/ops/internal/jobfile"
)

// Place says where a row is.
type Place struct {
	File string `json:"file"`
	Line int    `json:"line"`
	ID   string `json:"id,omitempty"`
}

func (p Place) String() string { return fmt.Sprintf("line %d of %s", p.Line, p.File) }

// row is a job with its labels.
type row struct {
	Place
	job        *messages.Job
	labels     []int // one for each question
	lostLabels int   // those of a row that is no valid job
}

// newRow checks the labels. A row that is no valid job is not an error here: its result says so.
func newRow(entry jobfile.Entry, job jobfile.Decoded) (row, error) {
	r := row{Place: placeOf(entry), job: job.Job}
	if !job.Valid {
		var labels map[string]*json.RawMessage
		_ = json.Unmarshal(entry.Row.Labels, &labels) // if they cannot be read, there are none to count
		for _, label := range labels {
			r.lostLabels += oneIf(label != nil)
		}
		r.job = &messages.Job{}
		return r, nil
	}
	var err error
	r.labels, err = entry.Labels(job.Job)
	return r, err
}

func placeOf(entry jobfile.Entry) Place {
	return Place{entry.File, entry.Line, clip(entry.Row.Name, 200)}
}

func forEachJob(ctx context.Context, run jobfile.Run, use func(jobfile.Entry, jobfile.Decoded) error) error {
	for entry, err := range run.Entries(ctx) {
		if err != nil {
			return err
		}
		job, _ := entry.Decode(run.Screenshot, run.Limits) // a bad job's result says why
		if err := use(entry, job); err != nil {
			return err
		}
	}
	return nil
}

// Evaluation gathers a Summary. The zero value is ready for use.
type Evaluation struct {
	// Baseline, if set, is the earlier run to compare with.
	Baseline *Saved
	// Gate says that the accuracy decides something, so no row may lose its labels unseen.
	Gate bool

	run, baseline scorer
	comparer      comparer
	strays        strayFields
}

// CheckLabels returns the error that Add or Finish would give for the labels in the run's files.
func (e *Evaluation) CheckLabels(ctx context.Context, run jobfile.Run) error {
	trial := Evaluation{Gate: e.Gate}
	err := forEachJob(ctx, run, func(entry jobfile.Entry, job jobfile.Decoded) error {
		_, err := trial.row(entry, job)
		return err
	})
	return cmp.Or(err, trial.strays.check())
}

func (e *Evaluation) row(entry jobfile.Entry, job jobfile.Decoded) (row, error) {
	if e.Gate && job.Valid {
		e.strays.add(entry)
	}
	return newRow(entry, job)
}

// AddSaved takes all the jobs of the run's files, with results that they got earlier.
func (e *Evaluation) AddSaved(ctx context.Context, run jobfile.Run, results *Saved) error {
	err := forEachJob(ctx, run, func(entry jobfile.Entry, job jobfile.Decoded) error {
		result, err := results.Next(entry, job)
		if err != nil {
			return err
		}
		return e.Add(entry, job, result)
	})
	if err != nil {
		return err
	}
	return results.CheckEnd()
}

// Add takes the jobs in the order of their files. A label that fits no option is an error.
func (e *Evaluation) Add(entry jobfile.Entry, job jobfile.Decoded, result *messages.Result) error {
	if !job.Valid && result.Error == nil {
		// Another server, or an earlier s1q, answered what this one refuses.
		_, err := predictions(job.Job, result)
		job.Valid = err == nil && len(job.Questions) > 0
	}
	r, err := e.row(entry, job)
	if err != nil {
		return err
	}
	after, err := predictions(r.job, result)
	if err != nil {
		return fmt.Errorf("%s: %w", r.Place, err)
	}
	e.run.add(r, result, after)
	if e.Baseline == nil {
		return nil
	}
	earlier, err := e.Baseline.Next(entry, job)
	if err != nil {
		return err
	}
	before, err := predictions(r.job, earlier)
	if err != nil {
		return fmt.Errorf("%s: in %s, %w", r.Place, e.Baseline.name, err)
	}
	e.baseline.add(r, earlier, before)
	e.comparer.add(r, before, after)
	return nil
}

// Summary is all that an evaluation found.
type Summary struct {
	Run
	Baseline   *Run        `json:"baseline,omitempty"`
	Comparison *Comparison `json:"comparison,omitempty"`
}

// Finish is for after the last row.
func (e *Evaluation) Finish() (*Summary, error) {
	if err := e.strays.check(); err != nil {
		return nil, err
	}
	summary := &Summary{Run: e.run.finish()}
	if e.Baseline == nil {
		return summary, nil
	}
	summary.Baseline, summary.Comparison = new(e.baseline.finish()), e.comparer.finish()
	return summary, e.Baseline.CheckEnd()
}
