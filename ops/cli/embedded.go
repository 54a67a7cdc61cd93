package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/ops/internal/broker"
)

// brokerOptions demand the token or password that the broker's clients are set to give. Behind a
// gateway with keys they demand a token in any case.
func (a *app) brokerOptions() broker.Options {
	s := a.settings
	return broker.Options{
		Listen: string(s.Listen), Store: s.Store, ConfigFile: s.Broker.Config, SyncAlways: s.Broker.SyncAlways, Log: a.log,
		Token: string(s.NATSToken), User: s.NATSUser, Password: string(s.NATSPassword), Private: s.Gateway.HasKeys(),
	}
}

func (a *app) startEmbedded(ctx context.Context) (*broker.Broker, error) {
	options, namespace := a.brokerOptions(), cmp.Or(queue.Namespace(a.settings.Namespace), queue.DefaultNamespace)
	if err := namespace.Check(); err != nil {
		return nil, wrongCallError{err}
	}
	// A file's permissions would be applied to the mapped subjects, and refuse them.
	if options.ConfigFile == "" {
		options.Mappings = namespace.GuardMappings()
	}
	options.TokenFolder, _ = stateFolder(tokenFolder) // without one, only this process has the token
	if options.Store == "" {
		var err error
		if options.Store, err = stateFolder("store"); err != nil {
			return nil, fmt.Errorf("the broker needs a data folder, so give --store: %w", err)
		}
	}
	b, err := broker.Start(ctx, options)
	if errors.Is(err, broker.ErrOpen) {
		return nil, wrongCallError{err}
	} else if err != nil {
		return nil, err
	}
	listening := a.log.Info().Str("url", b.URL()).Str("store", b.Store())
	if b.TokenFile() != "" {
		listening.Str("token_file", b.TokenFile())
	}
	listening.Msg("the broker is listening")
	return b, nil
}

// startTemporary starts a broker on any free port, for this process alone.
func (a *app) startTemporary(ctx context.Context, store string) (*broker.Broker, error) {
	return broker.Start(ctx, broker.Options{Listen: "127.0.0.1:0", Store: store, Private: true, SyncAlways: a.settings.Broker.SyncAlways, Log: a.log})
}

// connectionTo reaches a broker from startTemporary.
func (a *app) connectionTo(temporary *broker.Broker) queue.Connection {
	return queue.Connection{URL: temporary.URL(), Name: "s1q", Token: temporary.Token(), Log: a.log}
}

const tokenFolder = "tokens"

// stateFolder is not in the cache folder, which people delete: it holds accepted jobs.
func stateFolder(name string) (string, error) {
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "s1q", name), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(home, ".local", "state", "s1q", name), nil
}
