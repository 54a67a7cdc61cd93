package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/s1q/s1q/messages"
)

func (a *app) cancelCommand() *cobra.Command {
	command := a.fleetCommand(&cobra.Command{
		Use:   "cancel EPISODE|RUN",
		Short: "Withdraw the jobs that an episode has sent so far, or stop a run",
		Long: `Withdraws the episode's queued and running jobs, at both priorities. Each gets the error
"cancelled" when a worker next sees it. Jobs that the episode sends afterwards run. An agent's
rights are enough.

Given the name that a run of s1q submit or s1q eval has logged, it stops that whole run within
about a second, as Ctrl-C would.`,
		Example: `  s1q cancel order-7
  S1Q_KEY=… s1q cancel --url https://s1q.example.com run-k3v7q2m5x6ab`,
		Args: oneArgument("give one episode, as its jobs name it"),
	}, func(call fleetCall) error {
		episode := call.args[0]
		if err := call.queue.Sender().CancelEpisode(call.Context(), episode); errors.Is(err, messages.CodeInvalid) {
			return wrongCallError{err}
		} else if err != nil {
			return err
		}
		return reportCancel(call)
	})
	overNATS := command.RunE
	command.RunE = func(command *cobra.Command, args []string) error {
		gateway, err := a.gatewayAtURL(command)
		if err != nil {
			return err
		} else if gateway == nil {
			return overNATS(command, args)
		}
		defer gateway.Close()
		if err := gateway.Cancel(command.Context(), args[0]); err != nil {
			return err
		}
		asJSON, _ := command.Flags().GetBool("json") // every command of a fleet has it
		return reportCancel(fleetCall{Command: command, args: args, json: asJSON})
	}
	addURLFlag(command)
	addSettingFlags(command, "team")
	return command
}

func reportCancel(call fleetCall) error {
	return call.report(map[string]string{"cancelled": call.args[0]}, "cancelled the jobs that %s has sent so far", call.args[0])
}
