package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/ops/internal/jobfile"
)

func (a *app) decideCommand() *cobra.Command {
	var files jobFlags
	command := &cobra.Command{
		Use:   "decide FILE...",
		Short: "Answer files of jobs or tables in this process, with no broker",
		Long:  "Loads the model and answers the jobs.\n\n" + jobFilesHelp,
		Example: `  s1q decide --model demo docs/examples/job.json
  s1q decide --image shot.png questions.json
  s1q decide --model demo --state text --questions questions.json in.csv
  cat jobs.jsonl | s1q decide -`,
		Args: needsJobFiles,
		RunE: func(command *cobra.Command, paths []string) error {
			in, err := a.openJobs(command, paths, files)
			if err != nil {
				return err
			}
			return a.answerJobs(command, in, files, a.answererHere)
		},
	}
	files.addTo(command, 16)
	addSettingFlags(command, engineFlags...)
	return command
}

func (a *app) answererHere(ctx context.Context) (here answerer, err error) {
	here.answer, here.stop, err = a.answerHere(ctx)
	return here, err
}

func (a *app) answerHere(ctx context.Context) (answerFunc, func(), error) {
	e, err := a.openEngine(ctx)
	if err != nil {
		return nil, nil, err
	}
	answer := func(ctx context.Context, job jobfile.Decoded) (*messages.Result, error) {
		result, err := e.Decide(ctx, engine.Request{Job: job.Job, Episode: job.Episode})
		if err == nil {
			result.Meta.Episode, result.Meta.ID, result.Meta.Deliveries = job.Episode, job.ID, 1
		}
		return result, err
	}
	return answer, func() { _ = e.Close() }, nil // the results are out, and the process is ending
}
