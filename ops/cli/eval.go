package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/ops/internal/eval"
	"github.com/s1q/s1q/ops/internal/jobfile"
	"github.com/s1q/s1q/ops/internal/recording"
	"github.com/s1q/s1q/ops/internal/table"
)

type evalFlags struct {
	jobFlags
	results, baseline, report string
	json                      bool
	minAccuracy               float64
}

func (a *app) evalCommand() *cobra.Command {
	var flags evalFlags
	command := &cobra.Command{
		Use:   "eval FILE...",
		Short: "Score a model on labelled jobs, or compare two runs",
		Long: `Answers the jobs in this process, or with --nats or --url as bulk work of a running fleet, and
scores them.

A row of a FILE is {"id": …, "request": JOB, "expected": {QUESTION: LABEL}}, or a job that has its
labels in x_expected. A label is an option's key, true or false, or a level counted from 0. A trace
of s1q gateway --record is such a file, with its feedback as labels. The rows of JevBench, Kev and the Decision
Index are read as they are published.

` + tablesHelp + ` The column named as a question holds its labels.

The exit status is 1 if a job failed, or if the accuracy is under --min-accuracy.`,
		Example: `  s1q demo --labelled 60 > tasks.jsonl
  s1q eval --model demo tasks.jsonl --report report.html
  s1q eval --state text --questions questions.json test.csv
  s1q eval tasks.jsonl --output before.jsonl
  s1q eval tasks.jsonl --adapter ./tuned --baseline before.jsonl --min-accuracy 0.9`,
		Args: needsJobFiles,
		RunE: func(command *cobra.Command, paths []string) error { return a.runEval(command, paths, flags) },
	}
	flags.addTo(command, 32)
	flags.addLabelsTo(command)
	set := command.Flags()
	set.Lookup("output").Usage = "save the results in this `file`, for a later --baseline or --results"
	set.StringVar(&flags.baseline, "baseline", "", "compare with the results in this `file`, or with the responses in a trace")
	set.StringVar(&flags.results, "results", "", "score the results in this `file`, and run no model")
	set.StringVar(&flags.report, "report", "", "write an HTML page with charts and the worst mistakes to this `file`")
	set.BoolVar(&flags.json, "json", false, "write every figure as JSON instead of tables")
	set.Float64Var(&flags.minAccuracy, "min-accuracy", 0, "fail if less than this `share` of the labelled questions is right, such as 0.9")
	addURLFlag(command)
	for _, ofARun := range []string{"output", "resume", "mix-models", "concurrency", "timeout", "url", "answer"} {
		command.MarkFlagsMutuallyExclusive("results", ofARun)
	}
	addSettingFlags(command, engineFlags...)
	addSettingFlags(command, natsFlags...)
	return command
}

func (a *app) runEval(command *cobra.Command, paths []string, flags evalFlags) error {
	if err := flags.checkWith(paths); err != nil {
		return err
	}
	in, err := a.openJobs(command, paths, flags.jobFlags)
	if err != nil {
		return err
	}
	if in.tables != nil && flags.baseline == "" && flags.output == "" {
		if err := in.tables.CheckLabelled(); err != nil {
			return wrongCallError{err}
		}
	}
	run := in.Run
	evaluation := eval.Evaluation{Gate: flags.minAccuracy > 0}
	if flags.baseline != "" {
		if evaluation.Baseline, err = openSaved(command, flags.baseline, run); err != nil {
			return err
		}
		defer evaluation.Baseline.Close()
	}
	if flags.results != "" {
		err = scoreSaved(command, run, flags.results, &evaluation)
	} else {
		if !slices.ContainsFunc(run.Files, func(file jobfile.File) bool { return file.Size == 0 }) { // files can be read twice, so a bad label need not wait for the model
			err = evaluation.CheckLabels(command.Context(), run)
		}
		if err == nil {
			err = a.scoreAnswers(command, in, flags.jobFlags, &evaluation)
		}
	}
	if err != nil && !errors.Is(err, errReported) {
		return err
	}
	summary, err := evaluation.Finish()
	if err != nil {
		return err
	}
	if err := errors.Join(writeSummary(command.OutOrStdout(), summary, flags.json), writeReport(flags.report, summary)); err != nil {
		return err
	}
	return a.judge(summary, flags.minAccuracy)
}

func (f *evalFlags) checkWith(paths []string) error {
	if !(f.minAccuracy >= 0 && f.minAccuracy <= 1) {
		return wrongCall("--min-accuracy is a share from 0 to 1, such as 0.9")
	}
	read := append(slices.Clone(paths), f.baseline, f.results)
	if first := slices.Index(read, "-"); first >= 0 && slices.Contains(read[first+1:], "-") {
		return wrongCall("standard input can be read only once")
	}
	if f.answers != nil && f.output == "" {
		return wrongCall("--answer has no effect without --output")
	}
	if f.report == "" {
		return nil
	}
	// A report that cannot be written should not come to light after an hour's run.
	_, absent := os.Stat(f.report)
	report, err := os.OpenFile(f.report, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return wrongCall("--report: %w", err)
	}
	if absent != nil {
		defer os.Remove(f.report)
	}
	defer report.Close()
	reportInfo, _ := report.Stat()
	for _, path := range append(read, f.output, table.ResultsPath(f.output), f.image, f.questions) {
		if info, err := os.Stat(path); err == nil && os.SameFile(info, reportInfo) {
			return wrongCall("--report would overwrite %s", path)
		}
	}
	return nil
}

func openSaved(command *cobra.Command, path string, rows jobfile.Run) (*eval.Saved, error) {
	files, err := findJobFiles([]string{resultsOf(path)}, command.InOrStdin())
	if err != nil {
		return nil, err
	}
	return eval.OpenSaved(command.Context(), files, rows), nil
}

func scoreSaved(command *cobra.Command, run jobfile.Run, path string, evaluation *eval.Evaluation) error {
	saved, err := openSaved(command, path, run)
	if err != nil {
		return err
	}
	defer saved.Close()
	return evaluation.AddSaved(command.Context(), run, saved)
}

func (a *app) scoreAnswers(command *cobra.Command, in *input, flags jobFlags, evaluation *eval.Evaluation) error {
	in.Use = evaluation.Add
	return a.answerJobs(command, in, flags, func(ctx context.Context) (to answerer, err error) {
		model, given := "", command.Flags().Changed
		if !a.settings.Given("nats") && !given("url") {
			to, err = a.answererHere(ctx)
		} else if to, err = a.answerInFleet(ctx, command, messages.Bulk); given("model") {
			model = a.settings.Model
		}
		to.answer = asBulkWorkOf(model, to.answer)
		return to, err
	})
}

// asBulkWorkOf asks one model, or the default one, whichever a row was written for.
func asBulkWorkOf(model string, answer answerFunc) answerFunc {
	answer = rewriting(answer, func(job *messages.Job) bool {
		// Under its own id, a recorded job would replace the result that its agent has stored.
		changed := job.Model != model || job.Priority == messages.Live || job.ID != ""
		job.Model, job.Priority, job.ID = model, messages.Bulk, ""
		return changed
	})
	return func(ctx context.Context, job jobfile.Decoded) (*messages.Result, error) {
		id := job.ID
		job.Job = new(*job.Job)
		result, err := answer(ctx, job)
		if err == nil {
			result.Meta.ID = id
		}
		return result, err
	}
}

func writeSummary(out io.Writer, summary *eval.Summary, asJSON bool) error {
	const longestList = 5
	if asJSON {
		return writePrintableJSON(out, summary, "  ")
	}
	for i, table := range summary.Tables(longestList) {
		if i > 0 {
			fmt.Fprintln(out)
		}
		fmt.Fprintln(out, table.Title)
		if err := writeTable(out, table.Rows); err != nil {
			return err
		}
	}
	return nil
}

func writeReport(path string, summary *eval.Summary) error {
	if path == "" {
		return nil
	}
	file, err := recording.OpenPrivate(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC) // it shows screens
	if err != nil {
		return err
	}
	return errors.Join(summary.WriteReport(file), file.Close())
}

const noLabels = `no row has "expected" or "x_expected", feedback, or a label in a table's column`

// judge turns the summary into the exit status.
func (a *app) judge(summary *eval.Summary, minAccuracy float64) error {
	switch overall := summary.Overall(); {
	case overall == nil && minAccuracy > 0:
		return errors.New("--min-accuracy needs labels, and " + noLabels)
	case overall != nil && overall.Accuracy < minAccuracy:
		return fmt.Errorf("%d of %d are right, which is under --min-accuracy %g", overall.Right, overall.Questions, minAccuracy)
	case summary.Failed > 0:
		return fmt.Errorf("%d of %d jobs failed", summary.Failed, summary.Jobs)
	case overall == nil && summary.Baseline == nil:
		a.log.Warn().Msg(noLabels + ", so there is nothing to score")
	}
	return nil
}
