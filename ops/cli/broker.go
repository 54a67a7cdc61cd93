package cli

import (
	"context"

	"github.com/spf13/cobra"
)

func (a *app) brokerCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "broker",
		Short: "Run the embedded NATS server alone",
		Long: `Runs nats-server with JetStream and makes the queue's streams, so that jobs are accepted before
any worker has started. With S1Q_NATS_TOKEN set, every client must give that token. It
refuses to listen beyond loopback without a credential.

With --broker-config it is a plain nats-server, such as one node of a cluster, and leaves the
streams to the first worker.`,
		Example: `  s1q broker
  S1Q_NATS_TOKEN=secret s1q broker --listen 0.0.0.0:4222 --store /var/lib/s1q`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return unlessStopped(command.Context(), a.runBroker(command.Context()))
		},
	}
	addSettingFlags(command, "listen", "store", "namespace", "broker.config", "broker.sync_always")
	return command
}

func (a *app) runBroker(ctx context.Context) error {
	l := &link{}
	defer l.close()
	if err := a.startBroker(ctx, l, embeddedBroker); err != nil {
		return err
	}
	if a.settings.Broker.Config == "" {
		if err := a.joinQueue(ctx, l); err != nil {
			return err
		}
	}
	a.log.Info().Float64("seconds", secondsSinceStart()).Msg("the broker is ready")
	<-ctx.Done()
	return nil
}
