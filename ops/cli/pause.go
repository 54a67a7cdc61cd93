package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
)

func (a *app) pauseCommand() *cobra.Command {
	var length time.Duration
	command := a.fleetCommand(&cobra.Command{
		Use:   "pause [text|image]",
		Short: "Stop delivering jobs to workers",
		Long: `Stop delivering jobs of one kind, or of both. Jobs can still be published, and wait in the
queue. Workers finish those that they hold.`,
		Example: `  s1q pause
  s1q pause image --for 10m`,
		ValidArgs: []string{string(messages.Text), string(messages.Image)},
		Args: cobra.MatchAll(oneKindOrNone, func(command *cobra.Command, _ []string) error {
			if command.Flags().Changed("for") && length <= 0 {
				return errors.New("--for must be a time above zero, such as 10m")
			}
			return nil
		}),
	}, func(call fleetCall) error {
		if length == 0 {
			return setPause(call, queue.Forever)
		}
		return setPause(call, time.Now().Add(length))
	})
	command.Flags().DurationVar(&length, "for", 0, "resume after this long (default: wait for s1q resume)")
	return command
}

func (a *app) resumeCommand() *cobra.Command {
	return a.fleetCommand(&cobra.Command{
		Use:   "resume [text|image]",
		Short: "Deliver jobs again after a pause",
		Example: `  s1q resume
  s1q resume text`,
		ValidArgs: []string{string(messages.Text), string(messages.Image)},
		Args:      oneKindOrNone,
	}, func(call fleetCall) error { return setPause(call, time.Time{}) })
}

func oneKindOrNone(command *cobra.Command, args []string) error {
	if len(args) > 1 || cobra.OnlyValidArgs(command, args) != nil {
		return fmt.Errorf("%q is not a kind of job; give text, image, or nothing for both", strings.Join(args, " "))
	}
	return nil
}

// pauseState says whether a kind of job is being delivered.
type pauseState struct {
	Kind   messages.Kind `json:"kind"`
	Paused bool          `json:"paused"`
	Until  time.Time     `json:"paused_until,omitzero"` // absent if the pause has no end
}

func newPauseState(kind messages.Kind, until time.Time) pauseState {
	state := pauseState{Kind: kind, Paused: !until.IsZero()}
	if until.Before(queue.Forever) {
		state.Until = until
	}
	return state
}

func (s pauseState) describe() string {
	switch {
	case !s.Paused:
		return "running"
	case s.Until.IsZero():
		return "paused until s1q resume"
	}
	return "paused for " + roughly(time.Until(s.Until))
}

func setPause(call fleetCall, until time.Time) error {
	kinds := queue.Kinds
	if len(call.args) == 1 {
		kinds = []messages.Kind{messages.Kind(call.args[0])}
	}
	for _, kind := range kinds {
		if err := call.queue.Pause(call.Context(), kind, until); err != nil {
			return err
		}
		state := newPauseState(kind, until)
		if err := call.report(state, "%s: %s", kind, state.describe()); err != nil {
			return err
		}
	}
	return nil
}
