package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/ops/internal/jobfile"
)

const jobFilesHelp = `A FILE holds JSON jobs: one a line, pretty-printed, or in an array; gzipped or plain. - is standard
input. Results are written one a line, in the order of the jobs. A bad job gets an error result that
names its line, the others go on, and the exit status is 1.

` + tablesHelp + ` The output is the table with each question's answer and
its probability, and a column of errors, in the format that the --output file's name ends in.`

// jobFlags are what decide and submit share.
type jobFlags struct {
	inputFlags
	output      string
	resume      bool
	mixModels   bool
	concurrency int
	timeout     time.Duration
	answers     []string
}

func (f *jobFlags) addTo(command *cobra.Command, concurrency int) {
	flags := command.Flags()
	f.inputFlags.addTo(command)
	flags.StringVarP(&f.output, "output", "o", "", "write the results to this `file` instead of standard output")
	flags.BoolVar(&f.resume, "resume", false, "keep the answers in the --output file, and send only the other jobs and the rows that were corrected")
	flags.StringArrayVar(&f.answers, "answer", nil, "the `name` of the column that a table gains, if not the question's; with several questions, QUESTION=NAME")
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
	case f.answers != nil && f.questions == "":
		return wrongCall("--answer names a column of a table, and needs --questions and --state")
	case f.mixModels && !f.resume:
		return wrongCall("--mix-models has no effect without --resume")
	}
	return nil
}

func needsJobFiles(_ *cobra.Command, paths []string) error {
	if len(paths) == 0 {
		return wrongCall("name a file of jobs or a table, or - for standard input")
	}
	return nil
}

type answerFunc = func(context.Context, jobfile.Decoded) (*messages.Result, error)

// openJobs checks the flags and the files of a command that answers jobs.
func (a *app) openJobs(command *cobra.Command, paths []string, flags jobFlags) (*input, error) {
	if err := flags.check(); err != nil {
		return nil, err
	}
	return a.readInput(command, paths, flags.inputFlags)
}

// answerJobs is the body of decide, submit and eval. It opens the output before calling start, which may be slow.
func (a *app) answerJobs(command *cobra.Command, in *input, flags jobFlags, start func(context.Context) (answerer, error)) (err error) {
	ctx, cancel := context.WithCancelCause(command.Context())
	defer cancel(nil)
	out := command.OutOrStdout()
	if in.Use != nil {
		out = nil
	}
	closeOutput, err := in.openOutput(ctx, flags, out)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, closeOutput()) }()
	progress := a.newJobProgress(command.ErrOrStderr(), flags.output == "" && isTerminal(out))
	to, err := start(ctx)
	if err != nil {
		return err
	}
	defer to.stop()
	if to.cancelled != nil {
		go a.watchForCancel(ctx, to.cancelled, cancel)
	}
	progress.begin()
	in.Concurrency, in.MixModels = flags.concurrency, flags.mixModels
	in.Answer, in.Observe = withTimeout(to.answer, flags.timeout), progress.observe
	go func() { progress.total.Store(int64(in.Count(ctx))) }()
	err = in.Do(ctx)
	progress.finish()
	stopped := errors.New("interrupted")
	if errors.Is(context.Cause(ctx), errRunCancelled) {
		stopped = errRunCancelled
	}
	switch {
	case errors.Is(err, jobfile.ErrOtherModel):
		return fmt.Errorf("%w; use a new --output file, or add --mix-models", err)
	case err != nil && ctx.Err() != nil && flags.output != "":
		return fmt.Errorf("%w; the same command with --resume goes on from here", stopped)
	case err != nil && ctx.Err() != nil:
		return stopped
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
