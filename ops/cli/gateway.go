package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/spf13/cobra"

	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/ops/internal/gateway"
	"github.com/s1q/s1q/ops/internal/teams"
)

func (a *app) gatewayCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "gateway",
		Short: "Serve the HTTP API in front of a queue",
		Long: `Answers POST /v1/systemone, GET /v1/models, OpenAI's POST /v1/decisions and Cua Driver's
POST /decide through the workers of a broker. With --record, POST /v1/feedback adds the right
answers to the recording.

To listen beyond loopback, set bearer keys in S1Q_GATEWAY_KEYS, with commas between, or name
a file of teams and their keys with --gateway-teams. SIGHUP then reads that file again.`,
		Example: `  s1q gateway --nats nats://broker:4222
  curl http://127.0.0.1:8080/v1/systemone --data-binary @docs/examples/job.json`,
		Args: cobra.NoArgs,
		RunE: a.runGateway,
	}
	addSettingFlags(command, natsFlags...)
	addSettingFlags(command, "http", "gateway.teams", "gateway.access_log", "gateway.allow_open", "gateway.max_requests", "gateway.timeout", "record", "record_files")
	return command
}

func (a *app) runGateway(command *cobra.Command, _ []string) error {
	ctx := command.Context()
	server, err := a.listenForGateway()
	if err != nil {
		return err
	}
	defer server.Close()
	connection := a.connection()
	connection.Wait = true
	if a.settings.Gateway.HasKeys() { // without them it acts for no other team, and needs only an agent's rights
		connection.Inbox = queue.GatewayInbox
	}
	conn, err := queue.Connect(ctx, connection)
	if errors.Is(err, context.Canceled) {
		return nil // stopped while it waited for the broker
	} else if err != nil {
		return err
	}
	defer conn.Close()
	process := prometheus.NewRegistry()
	process.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return a.serveGateway(ctx, conn, server, process)
}

// listenForGateway opens the http address, unless that would expose the API without keys.
func (a *app) listenForGateway() (*gateway.Server, error) {
	settings := a.settings.Gateway
	directory, err := teams.Open(settings.Keys, settings.Teams) // to tell of a mistake before a model has loaded
	if err != nil {
		return nil, wrongCallError{err}
	}
	if settings.Teams != "" {
		a.hangUps.divert()
	}
	listener, err := gateway.Listen(string(a.settings.HTTP), settings.HasKeys() || settings.AllowOpen)
	if errors.Is(err, gateway.ErrExposed) {
		return nil, wrongCall("--http: %w, and the gateway has no keys; set S1Q_GATEWAY_KEYS or --gateway-teams, or pass --gateway-allow-open to serve anyone", err)
	} else if err != nil {
		return nil, fmt.Errorf("the gateway cannot listen; choose another address with --http: %w", err)
	}
	if err := errors.Join(a.startRecording(), a.startAccessLog()); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	a.log.Info().Str("url", "http://"+listener.Addr().String()).Int("keys", len(settings.Keys)).
		Int("teams", len(directory.Roster().Teams)).Msg("the gateway is listening")
	return gateway.Start(listener, a.serviceOptions()), nil
}

func (a *app) gatewayOptions() gateway.Options {
	settings := a.settings.Gateway
	return gateway.Options{Keys: settings.Keys, Open: settings.AllowOpen, Limits: a.limits(), MaxRequests: settings.MaxRequests, Timeout: settings.Timeout, Log: a.log}
}

// serviceOptions are for a gateway that others reach, as a benchmark's own is not.
func (a *app) serviceOptions() gateway.Options {
	options := a.gatewayOptions()
	options.TeamsFile, options.Reload = a.settings.Gateway.Teams, a.hangUps.diverted
	return options
}

// serveGateway serves the API, with the process's other metrics beside its own. When ctx ends it
// finishes the requests in flight, so the workers should stop after it has returned.
func (a *app) serveGateway(ctx context.Context, conn *nats.Conn, server *gateway.Server, metrics prometheus.Gatherer) error {
	q, err := a.openQueue(conn)
	if err != nil {
		return err
	}
	options := a.observed(a.serviceOptions())
	options.Metrics = metrics
	api, err := gateway.New(q, options)
	if err != nil {
		return err
	}
	defer api.Close()
	a.log.Info().Msg("the gateway is ready")
	return server.Serve(ctx, api)
}
