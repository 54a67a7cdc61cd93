package cli

import (
	"fmt"
	"io"
	"math"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/schollz/progressbar/v3"

	"github.com/s1q/s1q/ops/internal/jobfile"
)

// jobProgress counts the jobs of a run, and shows them on standard error.
type jobProgress struct {
	log          zerolog.Logger
	bar          *progressbar.ProgressBar // nil where it would be in the way
	showFailures bool
	began, shown time.Time
	total        atomic.Int64 // 0 until the jobs have been counted, and for a stream

	answered, failed, earlier, warned int
	// The time left goes by the jobs since the last one that was resumed, as those take next to none.
	paceSince time.Time
	paceJobs  int
}

// newJobProgress makes each line of the log clear the bar.
func (a *app) newJobProgress(out io.Writer, resultsOnTerminal bool) *jobProgress {
	p := &jobProgress{showFailures: !resultsOnTerminal}
	if isTerminal(out) && !resultsOnTerminal {
		p.bar = progressbar.NewOptions64(-1, progressbar.OptionSetWriter(out), progressbar.OptionFullWidth(), progressbar.OptionSetPredictTime(false),
			progressbar.OptionSetElapsedTime(false), progressbar.OptionClearOnFinish(), progressbar.OptionSetSpinnerChangeInterval(0))
		// Nothing can be done about a terminal that fails.
		a.log = a.log.Hook(zerolog.HookFunc(func(*zerolog.Event, zerolog.Level, string) { _ = p.bar.Clear() }))
	}
	p.log = a.log
	return p
}

// begin starts the clock, once the model or the fleet is ready.
func (p *jobProgress) begin() {
	p.began = time.Now()
	p.shown, p.paceSince = p.began, p.began
}

func (p *jobProgress) observe(done jobfile.Done) {
	const shownFailures, drawEvery, logEvery = 10, 100 * time.Millisecond, 10 * time.Second
	if p.paceJobs++; done.Earlier {
		p.earlier, p.paceJobs, p.paceSince = p.earlier+1, 0, time.Now()
	}
	if len(done.Warnings) > 0 {
		if p.warned++; p.showFailures && p.warned == 1 {
			p.log.Warn().Strs("warnings", done.Warnings).Msg("a job has warnings; each result lists its own in x_s1q.warnings")
		}
	}
	if done.Failure == nil {
		p.answered++
	} else if p.failed++; p.showFailures && p.failed <= shownFailures {
		p.log.Warn().Str("code", string(done.Failure.Code)).Str("detail", done.Failure.Detail).Msg("a job failed")
	}
	if since := time.Since(p.shown); p.bar != nil && since >= drawEvery {
		p.draw()
	} else if p.bar == nil && since >= logEvery {
		p.report()
	}
}

// left is how long the other jobs will take, if that can be told.
func (p *jobProgress) left(total int64) (_ time.Duration, known bool) {
	rest := total - int64(p.answered+p.failed)
	if rest < 0 || p.paceJobs == 0 {
		return 0, false
	}
	return (time.Since(p.paceSince) / time.Duration(p.paceJobs) * time.Duration(rest)).Round(time.Second), true
}

func (p *jobProgress) draw() {
	p.shown = time.Now()
	jobs, total := int64(p.answered+p.failed), p.total.Load()
	text := fmt.Sprintf("%d done, %d failed", jobs, p.failed)
	if total > 0 {
		text = fmt.Sprintf("%d of %d, %d failed", jobs, total, p.failed)
		if p.bar.GetMax64() != total {
			p.bar.ChangeMax64(total)
		}
	}
	if left, known := p.left(total); known {
		text += fmt.Sprintf(", %s left", left)
	}
	p.bar.Describe(text)
	_ = p.bar.Set64(jobs) // fails only past the end of a file that has grown
}

func (p *jobProgress) report() {
	p.shown = time.Now()
	line, total := p.log.Info().Int("answered", p.answered).Int("failed", p.failed), p.total.Load()
	if total > 0 {
		line.Int64("total", total)
	}
	if left, known := p.left(total); known {
		line.Stringer("left", left)
	}
	line.Msg("working")
}

// finish writes the summary.
func (p *jobProgress) finish() {
	if p.bar != nil {
		_ = p.bar.Clear() // the log's level may hide the summary
	}
	jobs, seconds := p.answered+p.failed, time.Since(p.began).Seconds()
	summary := p.log.Info().Int("jobs", jobs).Int("answered", p.answered).Int("failed", p.failed)
	if p.earlier > 0 {
		summary.Int("resumed", p.earlier)
	}
	if p.warned > 0 {
		summary.Int("with_warnings", p.warned)
	}
	summary.Float64("seconds", inSeconds(time.Since(p.began))).Float64("jobs_per_second", math.Round(10*float64(jobs-p.earlier)/seconds)/10).Msg("summary")
}
