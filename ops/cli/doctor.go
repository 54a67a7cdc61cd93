package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/s1q/s1q/cuda"
	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/engine/cpu"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/ops/internal/doctor"
)

func (a *app) doctorCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Check this machine, the model and the broker",
		Long: `Checks the driver, the kernels, the weights, the plan for memory, and the broker's version, syncing,
streams and permissions, under the settings that a worker would have. It says how to mend each fault,
changes nothing, and exits with 1 if any check failed.

It finds the permissions by trying, so the broker logs a violation for each one that it lacks.`,
		Example: `  s1q doctor --model demo
  s1q doctor --config configs/cluster.yaml
  s1q doctor --fixtures path/to/requests`,
		Args: cobra.NoArgs,
	}
	fixtures := command.Flags().String("fixtures", "",
		"load the model, and compare its answers to cua-fixture-positive.json and cua-fixture-negative.json in this folder with the published ones")
	asJSON := command.Flags().Bool("json", false, "write JSON, one object a line")
	addSettingFlags(command, slices.Concat(engineFlags, workerFlags, natsFlags)...)
	command.RunE = func(command *cobra.Command, _ []string) error {
		findings, err := a.examine(command.Context(), *fixtures)
		if err != nil {
			return err
		}
		return writeFindings(command.OutOrStdout(), findings, *asJSON)
	}
	return command
}

func (a *app) examine(ctx context.Context, fixtureFolder string) (findings []doctor.Finding, err error) {
	var fixtures []doctor.Fixture
	if fixtureFolder != "" {
		if fixtures, err = doctor.ReadFixtures(fixtureFolder); err != nil {
			return nil, wrongCall("--fixtures: %w", err)
		}
	}
	var onGPU bool
	if asked := a.settings.Device.Kind; asked != "cpu" {
		findings, onGPU = doctor.GPU(a.cudaOptions(), asked == "cuda" || a.settings.Precision == "fp8" || a.expectsGPU())
		if onGPU {
			findings = append(findings, doctor.Answers(a.checkGPU()))
		}
	} else if a.settings.Precision == "fp8" {
		findings = []doctor.Finding{{Check: "gpu", Status: doctor.Failed, Detail: "--precision fp8 needs a GPU", Fix: "leave out either that or --device cpu"}}
	}
	connection := a.teamConnection()
	connection.Log = zerolog.Nop() // refusals are findings here
	return slices.Concat(findings, a.examineModel(onGPU),
		doctor.Broker(ctx, connection, a.settings.NATSDomain, a.settings.Namespace, a.queueSettings(), a.settings.Given("nats")),
		a.runFixtures(ctx, fixtures)), nil
}

func (a *app) examineModel(onGPU bool) []doctor.Finding {
	model, err := a.findModel()
	if err != nil {
		return []doctor.Finding{{Check: "weights", Status: doctor.Failed, Detail: err.Error()}}
	}
	options, err := a.optionsFor(model)
	var described engine.Description
	if err == nil {
		described, err = engine.Describe(options)
	}
	if err != nil {
		return []doctor.Finding{{
			Check: "weights", Status: doctor.Failed, Detail: a.modelError(err).Error(),
			Fix: "give a checkpoint as the hub serves it; s1q pull verifies and repairs a download",
		}}
	}
	return []doctor.Finding{doctor.Model(described), a.examineMemory(options, onGPU)}
}

func (a *app) examineMemory(options engine.Options, onGPU bool) doctor.Finding {
	var err error
	var dev device.Device = cpu.New(a.settings.Threads)
	if onGPU {
		dev, err = cuda.Open(a.cudaOptions())
	}
	if err != nil {
		return doctor.Finding{Check: "memory", Status: doctor.Failed, Detail: err.Error()}
	}
	defer dev.Close()
	return doctor.Memory(dev, options)
}

func (a *app) runFixtures(ctx context.Context, fixtures []doctor.Fixture) (findings []doctor.Finding) {
	if len(fixtures) == 0 {
		return nil
	}
	failed := func(err error) []doctor.Finding {
		return append(findings, doctor.Finding{Check: "fixture", Status: doctor.Failed, Detail: err.Error()})
	}
	e, err := a.openEngine(ctx, func(options *engine.Options) { options.CacheBytes, options.HostCacheBytes = 0, 0 })
	if err != nil {
		return failed(err)
	}
	defer e.Close()
	for _, fixture := range fixtures {
		result, err := e.Decide(ctx, engine.Request{Job: fixture.Job, Model: e.Models()[0].Name})
		if err != nil {
			return failed(fmt.Errorf("%s: %w", fixture.File, err))
		}
		findings = append(findings, fixture.Judge(result))
	}
	return findings
}

func writeFindings(out io.Writer, findings []doctor.Finding, asJSON bool) (err error) {
	for _, finding := range findings {
		if asJSON {
			err = json.NewEncoder(out).Encode(finding)
		} else {
			_, err = io.WriteString(out, describeFinding(finding))
		}
		if err != nil {
			return err
		}
	}
	if slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Status == doctor.Failed }) {
		return errReported
	}
	return nil
}

func describeFinding(finding doctor.Finding) string {
	label, text := fmt.Sprintf("%-8s %-12s ", finding.Status, finding.Check), printable(finding.Detail)
	if finding.Fix != "" {
		text += "\nfix: " + finding.Fix
	}
	return label + strings.ReplaceAll(text, "\n", "\n"+strings.Repeat(" ", len(label))) + "\n"
}
