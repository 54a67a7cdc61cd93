package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/s1q/s1q/messages/queue"
)

const drainRequestTimeout = 5 * time.Second

func (a *app) drainCommand() *cobra.Command {
	return a.fleetCommand(&cobra.Command{
		Use:   "drain NAME",
		Short: "Have a worker finish its jobs and exit",
		Long: `Have a worker give up its partitions, finish the jobs that it holds, and exit, as SIGTERM does.
The command returns once the worker has left. NAME is a worker's name, or its id from
s1q status --json.`,
		Example: "  s1q drain gpu-a",
		Args:    oneArgument("name one worker; s1q status lists them"),
	}, drainWorker)
}

func drainWorker(call fleetCall) error {
	ctx, stop := context.WithCancel(call.Context())
	defer stop()
	roster, err := call.queue.Watch(ctx)
	if err != nil {
		return err
	}
	if err := call.queue.AwaitRollCall(ctx); err != nil {
		return err
	}
	worker, err := findWorker(ctx, roster, call.args[0])
	if err != nil {
		return err
	}
	asking, cancel := context.WithTimeout(ctx, drainRequestTimeout)
	defer cancel()
	if _, err := call.queue.Conn.RequestWithContext(asking, call.queue.DrainSubject(worker.ID), nil); err != nil {
		return fmt.Errorf("asking %q to drain: %w", worker.Name, err)
	}
	for slices.ContainsFunc(roster.Workers(), func(other queue.Heartbeat) bool { return other.ID == worker.ID }) {
		select {
		case <-roster.Changed():
		case <-ctx.Done():
			return fmt.Errorf("%q is still draining: %w", worker.Name, ctx.Err())
		}
	}
	return call.report(map[string]any{"name": worker.Name, "id": worker.ID, "state": queue.Stopped}, "%s has left the fleet", oneLine(worker.Name))
}

// findWorker gives a worker that missed the roll call the time of two heartbeats.
func findWorker(ctx context.Context, roster *queue.Roster, name string) (queue.Heartbeat, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*queue.HeartbeatInterval)
	defer cancel()
	for {
		var found queue.Heartbeat
		var ids, names []string
		for _, worker := range roster.Workers() {
			names = append(names, oneLine(worker.Name))
			if worker.Name == name || worker.ID == name {
				found, ids = worker, append(ids, oneLine(worker.ID))
			}
		}
		switch {
		case len(ids) == 1:
			return found, nil
		case len(ids) > 1:
			return found, fmt.Errorf("%d workers are named %q; give one of their ids: %s", len(ids), name, strings.Join(ids, ", "))
		case ctx.Err() != nil && len(names) == 0:
			return found, fmt.Errorf("there is no worker named %q: none is running", name)
		case ctx.Err() != nil:
			return found, fmt.Errorf("there is no worker named %q; the fleet has %s", name, strings.Join(names, ", "))
		}
		select {
		case <-roster.Changed():
		case <-ctx.Done():
		}
	}
}
