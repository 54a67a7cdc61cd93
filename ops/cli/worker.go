package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

// workerHTTP differs from the gateway's default, so that both can run on one machine.
const workerHTTP = "127.0.0.1:9464"

func (a *app) workerCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "worker",
		Short: "Answer jobs from a broker",
		Long: `Loads the model, joins the fleet at --nats, and answers jobs. It waits for a broker that is not
there yet. At --http it serves /livez, /readyz and /metrics.

SIGTERM or Ctrl-C makes it finish the jobs that it holds and exit; a second signal ends it at once.`,
		Example: `  s1q worker --model demo
  s1q worker --device cuda:1 --nats nats://broker:4222 --http 0.0.0.0:9465`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return a.runWorker(command.Context()) },
	}
	addSettingFlags(command, engineFlags...)
	addSettingFlags(command, workerFlags...)
	addSettingFlags(command, natsFlags...)
	addSettingFlags(command, "name", "http")
	command.PersistentFlags().Lookup("http").DefValue = workerHTTP
	return command
}

func (a *app) runWorker(ctx context.Context) error {
	listener, err := a.listenForProbes()
	if err != nil {
		return err
	}
	n := newNode()
	server := &http.Server{Handler: n.probes(), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	defer server.Close()
	go func() { _ = server.Serve(listener) }() // it ends only with Close
	a.log.Info().Stringer("address", listener.Addr()).Msg("serving health and metrics")

	if err := n.start(ctx, a, outsideBroker); err != nil {
		return unlessStopped(ctx, err)
	}
	select {
	case <-ctx.Done():
	case <-n.stopped:
	}
	return n.drain()
}

// listenForProbes lets a second worker start on the same machine without a flag.
func (a *app) listenForProbes() (net.Listener, error) {
	if a.settings.Given("http") {
		return listenHTTP(string(a.settings.HTTP))
	}
	listener, err := listenHTTP(workerHTTP)
	if errors.Is(err, syscall.EADDRINUSE) {
		a.log.Warn().Msg(workerHTTP + " is in use, so health and metrics take a free port; --http chooses one")
		return listenHTTP("127.0.0.1:0")
	}
	return listener, err
}

func listenHTTP(address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --http", err)
	}
	return listener, nil
}

// probes has nothing to check for /livez: a worker whose device fails or hangs exits by itself.
func (n *node) probes() http.Handler {
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", n.metrics.Handler())
	routes.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "live\n")
	})
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := n.unready(); err != nil {
			http.Error(w, "not ready: "+err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ready\n")
	})
	return routes
}
