package cli

import (
	"context"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/s1q/s1q/ops/internal/bench"
	"github.com/s1q/s1q/ops/internal/jobfile"
)

func (a *app) replayCommand() *cobra.Command {
	var flags measureFlags
	var think bool
	var clients int
	command := &cobra.Command{
		Use:   "replay TRACE...",
		Short: "Measure latency and throughput on recorded agent traces",
		Long: `Replays s1-trace/1 files, or other files of jobs, with one client for each episode, and writes a
row for each file. Jobs go through a broker and a worker in this process, or with --nats to a
running fleet. The columns are those of s1q bench.`,
		Example: `  s1q replay --model demo blackjack.trace.jsonl
  s1q replay --nats nats://127.0.0.1:4222 --think --json browser.trace.jsonl`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(command *cobra.Command, paths []string) error {
			if err := bench.CheckVia(flags.via); err != nil {
				return wrongCall("--%w", err)
			}
			if clients < 0 {
				return wrongCall("--clients cannot be %d", clients)
			}
			files, err := findJobFiles(paths, command.InOrStdin())
			if err != nil {
				return err
			}
			runs, traces := make([]bench.Run, len(files)), make([]*bench.Trace, len(files))
			for i, file := range files {
				trace, err := a.readTrace(command, file)
				if err != nil {
					return err
				}
				traces[i] = trace
				runs[i] = bench.Run{Name: printable(filepath.Base(file.Name)), Via: flags.via, Clients: clients, Jobs: trace.Jobs}
			}
			return a.measure(command, flags, runs, func(ctx context.Context, b *bench.Bench, i int) ([]bench.Row, error) {
				return b.Replay(ctx, runs[i], traces[i], think)
			})
		},
	}
	flags.addTo(command)
	command.Flags().BoolVar(&think, "think", false, "wait before each step as long as the agent did")
	command.Flags().IntVar(&clients, "clients", 0, "the most episodes at a time; 0 plays them all at once")
	return command
}

func (a *app) readTrace(command *cobra.Command, file jobfile.File) (*bench.Trace, error) {
	trace, err := bench.ReadTrace(command.Context(), file, a.limits())
	if err == nil && len(trace.Refused) > 0 {
		a.log.Warn().Int("requests", len(trace.Refused)).Str("first", trace.Refused[0].Detail).Msg("leaving out recorded requests that a worker would refuse")
	}
	return trace, err
}
