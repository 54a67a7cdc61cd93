// Package cli is the s1q command line: it reads the settings and hands each part its options.
// It is not a public API.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/s1q/s1q/configs"
)

// app is what every command shares. It is filled in before a command's RunE starts.
type app struct {
	settings *configs.Settings
	log      zerolog.Logger
	logQueue *logQueue // nil unless the command is a service
	// partitions stands in for a queue.partitions that was not given. Zero keeps the broker's.
	partitions int
	observers  observers
	hangUps    hangUps
}

const serviceGroup = "Run a service:"

// commandGroup is one heading of the help page.
type commandGroup struct {
	title    string
	commands []*cobra.Command
}

func (a *app) commandGroups() []commandGroup {
	return []commandGroup{
		{"Start here:", []*cobra.Command{
			a.demoCommand(), a.pullCommand(), a.askCommand(),
			a.doctorCommand(), a.verifyCommand(),
		}},
		{serviceGroup, []*cobra.Command{
			a.serveCommand(), a.brokerCommand(), a.workerCommand(),
			a.gatewayCommand(),
		}},
		{"Send jobs:", []*cobra.Command{
			a.decideCommand(),
			a.submitCommand(), a.cancelCommand(),
		}},
		{"Operate a fleet:", []*cobra.Command{
			a.statusCommand(), a.modelsCommand(), a.pauseCommand(), a.resumeCommand(), a.drainCommand(), a.deadCommand(),
		}},
		{"Inspect and measure:", []*cobra.Command{
			a.promptCommand(),
			a.evalCommand(),
			a.benchCommand(),
			a.replayCommand(),
		}},
	}
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "s1q",
		Short: "Decisions for computer-use agents, from a queue to a GPU and back",
		Long: `s1q runs a decision model on questions about a text or a screenshot, over NATS JetStream or HTTP.

Flags override S1Q_* variables, which override the --config file. A command's help shows its usual
flags, and docs/settings.md lists them all.`,
		Example: `  s1q demo
  s1q serve --model demo`,
		Version:           version(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: a.loadSettings,
	}
	addRootFlags(root)
	for _, group := range a.commandGroups() {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, command := range group.commands {
			command.GroupID = group.title
			root.AddCommand(command)
		}
	}
	root.AddCommand(versionCommand())
	addHelpAndCompletion(root)
	return root
}

// Run runs one command line and returns its exit status: 0, 1 if it or any job failed, and 2
// for a wrong call.
func Run(args []string) int {
	// The first signal ends the command's context; a second one ends the process.
	a := &app{}
	ctx, stop := signal.NotifyContext(a.hangUps.watch(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	root := a.rootCommand()
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	a.observers.close() // while the log is still written
	var stderr io.Writer = os.Stderr
	if a.logQueue != nil {
		stderr = a.logQueue
		defer a.logQueue.flush()
	}
	if err == nil {
		return 0
	}
	if !errors.Is(err, errReported) {
		fmt.Fprintln(stderr, "s1q:", printable(err.Error()))
	}
	// Cobra refuses unknown commands, flags and arguments before the settings are loaded.
	if _, wrong := errors.AsType[wrongCallError](err); wrong || a.settings == nil {
		fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", command.CommandPath())
		return 2
	}
	return 1
}

// errReported makes a command exit with status 1 and no further message, for failures that it
// has shown already, such as jobs with error results.
var errReported = errors.New("the failure was reported")

// wrongCallError makes a command exit with status 2.
type wrongCallError struct{ error }

// wrongCall is fmt.Errorf for a mistake in the command line or the settings.
func wrongCall(format string, args ...any) error {
	return wrongCallError{fmt.Errorf(format, args...)}
}
