package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/ops/internal/jobfile"
)

const jobFilesHelp = `A FILE holds JSON jobs: one a line, pretty-printed, or in an array; gzipped or plain. - is standard
input. Results are written one a line, in the order of the jobs. A bad job gets an error result that
names its line, the others go on, and the exit status is 1.`

// jobFlags are what decide and submit share.
type jobFlags struct {
	inputFlags
	output      string
	resume      bool
	mixModels   bool
	concurrency int
	timeout     time.Duration
	// use, if set, gets the results in place of standard output.
	use func(jobfile.Entry, jobfile.Decoded, *messages.Result) error
}

func (f *jobFlags) addTo(command *cobra.Command, concurrency int) {
	flags := command.Flags()
	f.inputFlags.addTo(command)
	flags.StringVarP(&f.output, "output", "o", "", "write the results to this `file` instead of standard output")
	flags.BoolVar(&f.resume, "resume", false, "skip the jobs whose results are in the --output file already")
	flags.BoolVar(&f.mixModels, "mix-models", false, "let --resume add the answers of another model than the file holds")
	flags.IntVar(&f.concurrency, "concurrency", concurrency, "the most jobs in flight")
	flags.DurationVar(&f.timeout, "timeout", 0, "how long each job may take; 0 sets no limit")
}

func (f *jobFlags) check() error {
	const maxConcurrency = 1 << 16
	switch {
	case f.concurrency < 1 || f.concurrency > maxConcurrency:
		return wrongCall("--concurrency must be from 1 to %d", maxConcurrency)
	case f.timeout < 0:
		return wrongCall("--timeout must not be negative")
	case f.resume && f.output == "":
		return wrongCall("--resume needs --output, the file of the run to resume")
	case f.mixModels && !f.resume:
		return wrongCall("--mix-models has no effect without --resume")
	}
	return nil
}

func needsJobFiles(_ *cobra.Command, paths []string) error {
	if len(paths) == 0 {
		return wrongCall("name a file of jobs, or - for standard input")
	}
	return nil
}

type answerFunc = func(context.Context, jobfile.Decoded) (*messages.Result, error)

// answerFiles is the body of decide and submit. It checks every file before calling start, which may be slow.
func (a *app) answerFiles(command *cobra.Command, paths []string, flags jobFlags,
	start func(context.Context) (answer answerFunc, stop func(), err error),
) (err error) {
	if err := flags.check(); err != nil {
		return err
	}
	run, err := a.openInput(command, paths, flags.inputFlags)
	if err != nil {
		return err
	}
	var inputBytes int64
	for _, file := range run.Files {
		inputBytes += file.Size
	}
	run.Concurrency, run.Output, run.MixModels = flags.concurrency, command.OutOrStdout(), flags.mixModels
	if flags.use != nil {
		run.Use, run.Output = flags.use, io.Discard
	}
	if flags.output != "" {
		output, openErr := openOutput(flags)
		if openErr != nil {
			return openErr
		}
		defer func() { err = errors.Join(err, output.Close()) }()
		run.Output = output
	}
	ctx, cancel := context.WithCancel(command.Context())
	defer cancel()
	answer, stop, err := start(ctx)
	if err != nil {
		return err
	}
	defer stop()
	progress := a.newJobProgress(command.ErrOrStderr(), inputBytes, isTerminal(run.Output))
	run.Answer, run.Observe = withTimeout(answer, flags.timeout), progress.observe
	err = run.Do(ctx)
	progress.finish()
	switch {
	case errors.Is(err, jobfile.ErrOtherModel):
		return fmt.Errorf("%w; use a new --output file, or add --mix-models", err)
	case err != nil && ctx.Err() != nil && flags.output != "":
		return errors.New("interrupted; the same command with --resume goes on from here")
	case err != nil && ctx.Err() != nil:
		return errors.New("interrupted")
	case err == nil && progress.failed > 0:
		return errReported
	}
	return err
}

func withTimeout(answer answerFunc, timeout time.Duration) answerFunc {
	if timeout == 0 {
		return answer
	}
	return func(ctx context.Context, job jobfile.Decoded) (*messages.Result, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return answer(ctx, job)
	}
}

// rewriting has a job encoded again if change says that it has changed it. Saved results still go by the row.
func rewriting(answer answerFunc, change func(*messages.Job) bool) answerFunc {
	return func(ctx context.Context, job jobfile.Decoded) (result *messages.Result, err error) {
		if !change(job.Job) {
			return answer(ctx, job)
		}
		digest := messages.Digest(job.Body)
		job.Encoding = messages.MessagePack
		if job.Body, err = job.Encode(job.Encoding); err != nil {
			return nil, err
		}
		if result, err = answer(ctx, job); err == nil {
			result.Meta.RequestSHA256 = digest
		}
		return result, err
	}
}

func openOutput(flags jobFlags) (*jobfile.Output, error) {
	output, err := jobfile.OpenOutput(flags.output, flags.resume)
	if errors.Is(err, jobfile.ErrOutputExists) {
		return nil, wrongCall("--output: %w; add --resume to go on from it, or remove it", err)
	} else if err != nil {
		return nil, wrongCall("--output: %w", err)
	}
	return output, nil
}
