package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
)

func (a *app) serveCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "serve",
		Short: "Run a broker, a worker and the HTTP gateway in one process",
		Long: `Takes jobs over NATS at --listen and over HTTP at --http, which also serves /livez, /readyz and
/metrics. With --nats it uses that broker and starts none. Its model becomes the fleet's
default, unless an operator has chosen one.

With S1Q_GATEWAY_KEYS the broker too demands a credential: S1Q_NATS_TOKEN, or else a new token,
which it leaves in a file for this user's other s1q commands.

SIGTERM or Ctrl-C makes it finish the jobs that it holds and exit; a second signal ends it at once.`,
		Example: `  s1q serve --model demo
  s1q serve --device cuda --adapters fine-tunes`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return a.runServe(command.Context()) },
	}
	addSettingFlags(command, engineFlags...)
	addSettingFlags(command, workerFlags...)
	addSettingFlags(command, natsFlags...)
	addSettingFlags(command, "name", "listen", "store", "http", "gateway.teams", "record")
	return command
}

func (a *app) runServe(ctx context.Context) error {
	choice := embeddedBroker
	if a.settings.Given("nats") {
		choice = outsideBroker
	}
	server, err := a.listenForGateway()
	if err != nil {
		return err
	}
	defer server.Close()
	n := newNode()
	n.makeDefault = true
	if err := n.start(ctx, a, choice); err != nil {
		return unlessStopped(ctx, err)
	}
	served := make(chan error, 1)
	go func() { served <- a.serveGateway(ctx, n.queue.Conn, server, n.metrics.Gatherer()) }()
	// On a signal the gateway stops first, because the requests that it has accepted need the worker.
	select {
	case err = <-served:
	case <-n.stopped:
	}
	return errors.Join(unlessStopped(ctx, err), n.drain())
}
