package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/s1q/s1q/messages/queue"
)

// fleetCall is one run of a command that operates a fleet.
type fleetCall struct {
	*cobra.Command
	queue queue.Operator
	args  []string
	json  bool
}

// fleetCommand gives a command the broker's flags and --json, and runs it with the queue open.
func (a *app) fleetCommand(command *cobra.Command, run func(fleetCall) error) *cobra.Command {
	addSettingFlags(command, natsFlags...)
	asJSON := command.Flags().Bool("json", false, "write JSON, one object a line")
	command.RunE = func(command *cobra.Command, args []string) error {
		connect := a.connectAsOperator
		if command.Name() == "cancel" { // which is an agent's too
			connect = a.connect
		}
		conn, err := connect(command.Context())
		if err != nil {
			return err
		}
		defer conn.Close()
		q, err := a.openQueue(conn)
		if err != nil {
			return wrongCall("%w", err)
		}
		err = q.UntilRefused(command.Context(), func(ctx context.Context) error {
			command.SetContext(ctx)
			return run(fleetCall{command, q.Operator(), args, *asJSON})
		})
		if errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("%w; no answer came in time, and a cluster that has just lost a node needs some seconds to choose leaders", err)
		}
		return err
	}
	return command
}

func oneArgument(advice string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) != 1 {
			return errors.New(advice)
		}
		return nil
	}
}

// report writes one line: a value in JSON, or else a sentence.
func (c fleetCall) report(value any, format string, args ...any) error {
	if c.json {
		return c.writeJSON(value)
	}
	_, err := fmt.Fprintf(c.OutOrStdout(), format+"\n", args...)
	return err
}

func (c fleetCall) writeJSON(value any) error {
	return json.NewEncoder(c.OutOrStdout()).Encode(value)
}

// writeTable aligns rows. Whatever a cell holds, it stays in its cell.
func writeTable(out io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i := range row {
			row[i] = oneLine(row[i])
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}

// oneLine quotes text that has anything but visible characters and spaces.
func oneLine(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }) {
		return strconv.Quote(text)
	}
	return text
}

// roughly keeps a duration to two or three digits.
func roughly(d time.Duration) string {
	if d < time.Second {
		return d.Round(time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}
