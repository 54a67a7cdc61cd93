package cli

import (
	"fmt"
	"io"
	"math"
	"time"

	"github.com/rs/zerolog"
	"github.com/schollz/progressbar/v3"

	"github.com/s1q/s1q/ops/internal/jobfile"
)

// jobProgress counts the jobs of decide and submit, and shows them on standard error.
type jobProgress struct {
	log          zerolog.Logger
	bar          *progressbar.ProgressBar // nil where it would be in the way
	showFailures bool
	began, shown time.Time

	answered, failed, earlier, warned int
	inputBytes                        int64
}

func (a *app) newJobProgress(out io.Writer, totalBytes int64, resultsOnTerminal bool) *jobProgress {
	p := &jobProgress{log: a.log, showFailures: !resultsOnTerminal, began: time.Now(), shown: time.Now()}
	if isTerminal(out) && !resultsOnTerminal {
		// The number of jobs is unknown until the end, so the bar measures input. Without a size it spins.
		if totalBytes == 0 {
			totalBytes = -1
		}
		p.bar = progressbar.NewOptions64(totalBytes, progressbar.OptionSetWriter(out), progressbar.OptionFullWidth(),
			progressbar.OptionClearOnFinish(), progressbar.OptionSetSpinnerChangeInterval(0))
	}
	return p
}

func (p *jobProgress) observe(done jobfile.Done) {
	const shownFailures, drawEvery, logEvery = 10, 100 * time.Millisecond, 10 * time.Second
	p.inputBytes += done.InputBytes
	if done.Earlier {
		p.earlier++
	}
	if len(done.Warnings) > 0 {
		if p.warned++; p.showFailures && p.warned == 1 {
			p.clearBar()
			p.log.Warn().Strs("warnings", done.Warnings).Msg("a job has warnings; each result lists its own in x_s1q.warnings")
		}
	}
	if done.Failure == nil {
		p.answered++
	} else if p.failed++; p.showFailures && p.failed <= shownFailures {
		p.clearBar()
		p.log.Warn().Str("code", string(done.Failure.Code)).Str("detail", done.Failure.Detail).Msg("a job failed")
	}
	switch since := time.Since(p.shown); {
	case p.bar != nil && since >= drawEvery:
		p.shown = time.Now()
		p.bar.Describe(fmt.Sprintf("%d answered, %d failed", p.answered, p.failed))
		_ = p.bar.Set64(p.inputBytes) // fails only past the end of a file that has grown
	case p.bar == nil && since >= logEvery:
		p.shown = time.Now()
		p.log.Info().Int("answered", p.answered).Int("failed", p.failed).Msg("working")
	}
}

func (p *jobProgress) clearBar() {
	if p.bar != nil {
		_ = p.bar.Clear() // nothing can be done about a terminal that fails
	}
}

// finish writes the summary.
func (p *jobProgress) finish() {
	p.clearBar()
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
