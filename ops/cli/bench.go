package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/s1q/s1q/ops/internal/bench"
)

const benchHelp = `Measures synthetic workloads, one run after another on one loaded model. Jobs go
through a broker and a worker in this process, or with --nats to a running fleet.

A run is WORKLOAD[:KEY=VALUE,...]. With none, it does game, form, browser and screen.
RUN+RUN+... measures the first with the others beside it, and gives a row for each. Those
others take only the keys marked *, and their unfinished jobs are cancelled at the end.

Workloads:
  game      1 question of 330 tokens, with one head for all episodes
  form      3 questions of 900 tokens; one field changes at each step
  browser   3 questions of 1,500 to 4,700 tokens; some have 60 options
  document  4 short questions about a new state of 2,000 tokens
  screen    4 questions about a new 1280x720 screenshot
  fixed     1 question of an exact length
  fresh     1 question of about that length, in words that the tokenizer has never seen
  sweep     fixed, with the cache off, at 139, 218, 292, 712, 2048, 4096 and 15446 tokens
  mixed     fixed, while one more client sends long jobs back to back
  agent     fixed:tokens=712,every=100ms
  backfill  fixed:tokens=712,clients=1024,priority=bulk

Keys:
* clients=N     episodes at a time (32; 1 for fixed, fresh, sweep and mixed)
* priority=P    live or bulk (live)
* every=100ms   a client sends a job this often at most
  jobs=N        stop after this many jobs
  duration=5s   stop sending after this long (with neither: 12 jobs a client, or 30s)
  after=1s      start this long after the workloads beside it
  cache=SIZE    use only this much of --cache-bytes; each run starts with an empty cache
  host=SIZE     use only this much of --host-cache-bytes; cache=0 uses none
  batch=N       use only this much of --batch-tokens
  alone         run one job at a time
  via=engine    leave NATS out
  via=http      send JSON through a gateway in this process
* tokens=N      the length in fixed and fresh, of the short jobs in mixed (200), and of the state in document
  long=N        the length of the long jobs in mixed (15000)
* questions=N   in document and screen (4)
* width=N       in screen (1280), and height=N (720)
* adapters=N    in game and fixed, use the first N of --adapters: by the episode in game, by the job in fixed
* heads=N       in game, how many heads the episodes take in turn (1, or one for each adapter)
  dump=FILE     also write each client's first episode as JSON Lines

Columns: p50 and p99 run from publish to result. With one client, "device ms" and "other ms"
are the medians of a job's passes and of the rest. "of ideal" compares the tokens skipped, from
each episode's third step, with an unbounded cache that has a snapshot at every block.`

// measureFlags are common to bench and replay.
type measureFlags struct {
	via  string
	json bool
	seed uint64
}

func (f *measureFlags) addTo(command *cobra.Command) {
	command.Flags().StringVar(&f.via, "via", bench.ViaNATS, "send jobs through nats, through http and then nats, or straight into the engine")
	command.Flags().BoolVar(&f.json, "json", false, "write one JSON object a row, with more figures than the table")
	addSettingFlags(command, engineFlags...)
	addSettingFlags(command, "cache_bytes", "host_cache_bytes", "batch_tokens")
	addSettingFlags(command, natsFlags...)
}

func (a *app) benchCommand() *cobra.Command {
	var flags measureFlags
	command := &cobra.Command{
		Use:   "bench [RUN...]",
		Short: "Measure latency and throughput under synthetic workloads",
		Long:  benchHelp,
		Example: `  s1q bench --model demo game form
  s1q bench --cache-bytes 32GiB sweep form:clients=64 form:clients=64,cache=0,duration=5s
  s1q bench agent:duration=10s agent:duration=10s,after=1s+backfill
  s1q bench --nats nats://127.0.0.1:4222 --json fixed:tokens=712,clients=64,duration=10s`,
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 0 {
				args = []string{"game", "form", "browser", "screen"}
			}
			var runs []bench.Run
			for _, arg := range args {
				parsed, err := bench.Parse(arg, flags.via)
				if err != nil {
					return wrongCall("%w", err)
				}
				runs = append(runs, parsed...)
			}
			return a.measure(command, flags, runs, func(ctx context.Context, b *bench.Bench, i int) ([]bench.Row, error) {
				return b.Measure(ctx, runs[i])
			})
		},
	}
	flags.addTo(command)
	command.Flags().Uint64Var(&flags.seed, "seed", 1, "equal seeds give equal jobs, which a running fleet may have cached")
	return command
}

// measure sets up what the runs need, does each of them, and reports its rows.
func (a *app) measure(command *cobra.Command, flags measureFlags, runs []bench.Run,
	do func(ctx context.Context, b *bench.Bench, run int) ([]bench.Row, error),
) error {
	report := bench.Report{Out: command.OutOrStdout(), JSON: flags.json}
	for _, run := range runs {
		report.NameWidth = max(report.NameWidth, len(run.Name))
	}
	return a.withBench(command.Context(), runs, func(ctx context.Context, b *bench.Bench) error {
		var outcome error
		b.Seed = flags.seed
		for i, run := range runs {
			bar := a.startProgress(run)
			b.Progress = func() { _ = bar.Add(1) }
			rows, err := do(ctx, b, i)
			_ = bar.Finish()
			if errors.Is(err, bench.ErrImpossible) && len(runs) > 1 {
				a.log.Warn().Str("run", run.Name).Msg(err.Error())
			} else if err != nil {
				return fmt.Errorf("%s: %w", run.Name, err)
			}
			for _, row := range rows {
				if err := report.Add(row); err != nil {
					return err
				}
				if row.Errors > 0 {
					a.log.Error().Str("run", row.Run).Int("jobs", row.Errors).Str("first", row.FirstError).Msg("jobs failed")
					outcome = errReported
				}
			}
		}
		return outcome
	})
}

// startProgress counts a run's jobs on a terminal, and elsewhere logs its start.
func (a *app) startProgress(run bench.Run) *progressbar.ProgressBar {
	var out io.Writer = os.Stderr
	if !isTerminal(out) {
		a.log.Info().Str("run", run.Name).Msg("measuring")
		out = io.Discard
	}
	jobs := run.Jobs
	if jobs == 0 || len(run.Beside) > 0 {
		jobs = -1
	}
	return progressbar.NewOptions(jobs, progressbar.OptionSetWriter(out), progressbar.OptionSetVisibility(out != io.Discard),
		progressbar.OptionSetDescription(run.Name), progressbar.OptionShowCount(), progressbar.OptionSetSpinnerChangeInterval(0),
		progressbar.OptionThrottle(200*time.Millisecond), progressbar.OptionClearOnFinish())
}
