package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/s1q/s1q/configs"
	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/ops/internal/eval"
	"github.com/s1q/s1q/ops/internal/verify"
)

func (a *app) verifyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "verify [FILE...]",
		Short: "Check a model's answers on this device against the CPU's",
		Long: `Answers built-in jobs, or those of the files, on the chosen device and in the chosen precision. It
compares the answers with the CPU's in fp32, and checks that batching, splitting and caching
change no bit. It shows the largest error, the choices that changed and the label mass.

The exit status is 0 if every check passed, and 1 if not.`,
		Example: `  s1q verify --model demo
  s1q verify --device cuda --precision fp8
  s1q verify jobs.jsonl --baseline other-servers-results.jsonl`,
	}
	baseline := command.Flags().String("baseline", "", "also compare with the results in this `file`, or with the responses in a trace")
	asJSON := command.Flags().Bool("json", false, "write the report as JSON")
	addSettingFlags(command, engineFlags...)
	command.RunE = func(command *cobra.Command, paths []string) error {
		jobs, err := a.jobsToVerify(command, paths, *baseline)
		if err != nil {
			return err
		}
		report, err := a.verify(command.Context(), jobs)
		if command.Context().Err() != nil {
			return errors.New("interrupted")
		} else if err != nil {
			return err
		}
		if *asJSON {
			err = writePrintableJSON(command.OutOrStdout(), report, "")
		} else {
			_, err = io.WriteString(command.OutOrStdout(), printable(report.String()))
		}
		if err == nil && !report.Passed {
			return errReported
		}
		return err
	}
	return command
}

// verify takes the built-in jobs if it is given none.
func (a *app) verify(ctx context.Context, jobs []verify.Job) (*verify.Report, error) {
	tested, err := a.openEngine(ctx)
	if err != nil {
		return nil, err
	}
	defer tested.Close()
	if jobs == nil {
		jobs = slices.DeleteFunc(verify.BuiltIn(), func(job verify.Job) bool { return !slices.Contains(tested.Models()[0].Kinds, job.Kind()) })
	}
	verification := verify.Verification{Tested: tested, Jobs: jobs, Log: a.log}
	if tested.Stats().Device.Kind != "cpu" {
		verification.OpenReference = func() (*engine.Engine, error) { return a.onTheCPU().openEngine(ctx) }
	}
	return verification.Run(ctx)
}

// onTheCPU has the same model, without the settings that are meant for a card.
func (a *app) onTheCPU() *app {
	s := *a.settings
	s.Device, s.Precision = configs.Device{Kind: "cpu"}, configs.Defaults().Precision
	s.DeviceBytes, s.BatchTokens, s.CacheBytes, s.HostCacheBytes = 0, 0, configs.Budget{}, configs.Budget{}
	return &app{settings: &s, log: a.log}
}

// jobsToVerify reads all of the files before any model is loaded.
func (a *app) jobsToVerify(command *cobra.Command, paths []string, baselinePath string) (jobs []verify.Job, err error) {
	switch {
	case len(paths) == 0 && baselinePath != "":
		return nil, wrongCall("--baseline needs the file of the jobs that it answers")
	case len(paths) == 0:
		return nil, nil
	case baselinePath == "-" && slices.Contains(paths, "-"):
		return nil, wrongCall("standard input can be read only once")
	}
	run, err := a.openInput(command, paths, inputFlags{})
	if err != nil {
		return nil, err
	}
	var baseline *eval.Saved
	if baselinePath != "" {
		if baseline, err = openSaved(command, baselinePath, run); err != nil {
			return nil, err
		}
		defer baseline.Close()
	}
	for entry, err := range run.Entries(command.Context()) {
		if err != nil {
			return nil, err
		}
		decoded, err := entry.Decode(nil, run.Limits)
		if refusal, isResult := errors.AsType[*messages.Error](err); isResult {
			return nil, errors.New(entry.Locate(refusal).Detail)
		} else if err != nil {
			return nil, err
		}
		job := verify.Job{Job: decoded.Job, Name: fmt.Sprintf("line %d of %s", entry.Line, entry.File)}
		if baseline != nil {
			saved, err := baseline.Next(entry, decoded)
			if err != nil {
				return nil, err
			}
			if job.Baseline, err = eval.Probabilities(job.Job, saved); err == nil && saved.Error != nil {
				err = fmt.Errorf("its result is the error %q", saved.Error.Detail)
			}
			if err != nil {
				return nil, fmt.Errorf("%s: in %s, %w", job.Name, baselinePath, err)
			}
		}
		jobs = append(jobs, job)
	}
	if len(jobs) == 0 {
		return nil, errors.New("the files hold no jobs")
	} else if baseline != nil {
		return jobs, baseline.CheckEnd()
	}
	return jobs, nil
}
