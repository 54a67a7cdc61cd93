// Package broker runs a real nats-server with JetStream inside this process.
package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"
)

// Options configure a broker. Where ConfigFile speaks, it overrides Listen and Store.
type Options struct {
	Listen string // host:port; port 0 takes a free one
	Store  string // the data folder
	// ConfigFile is a nats-server configuration, for clusters, TLS and permissions.
	ConfigFile string
	// Token, or User and Password, are then demanded of every client, unless ConfigFile has users of its own.
	Token, User, Password string
	// SyncAlways writes each message to the disk before acknowledging it.
	SyncAlways bool
	Log        zerolog.Logger
}

// Broker is a running nats-server.
type Broker struct {
	options Options
	server  atomic.Pointer[server.Server]
	lock    io.Closer
	store   string

	failed       chan struct{} // has a value after a write error
	stopWatching func()
}

// Each stream has limits of its own. The server's default, a share of the free disk, would refuse
// them on a small disk however little they hold.
const maxStore = 1 << 50

// Start returns once the broker accepts connections.
func Start(ctx context.Context, options Options) (*Broker, error) {
	config, err := options.serverOptions()
	if err != nil {
		return nil, err
	}
	b := &Broker{options: options, store: config.StoreDir, failed: make(chan struct{}, 1)}
	if b.lock, err = lockStore(config.StoreDir); err != nil {
		return nil, err
	}
	if err := b.launch(ctx, config); err != nil {
		_ = b.lock.Close()                                                                         // nothing was written to it
		if options.ConfigFile == "" && strings.Contains(err.Error(), syscall.EADDRINUSE.Error()) { // the server gives only text
			err = fmt.Errorf("%w; choose another address with --listen, or use the broker that is there with --nats", err)
		}
		return nil, err
	}
	address, isTCP := b.server.Load().Addr().(*net.TCPAddr)
	if isTCP && !address.IP.IsLoopback() && !demandsIdentity(config) {
		options.Log.Warn().Stringer("address", address).Msg("the broker listens beyond loopback and lets anyone in; set S1Q_NATS_TOKEN or broker.config")
	}
	watching, stop := context.WithCancel(context.WithoutCancel(ctx))
	var watcher sync.WaitGroup
	watcher.Go(func() { b.restartAfterFaults(watching, config.Port) })
	b.stopWatching = func() {
		stop()
		watcher.Wait()
	}
	return b, nil
}

// launch starts a server, and fills in the port that it took.
func (b *Broker) launch(ctx context.Context, config *server.Options) error {
	natsServer, err := server.NewServer(config)
	if err != nil {
		return fmt.Errorf("configuring the broker: %w", err)
	}
	log := newLogger(b.options.Log, b.failed)
	natsServer.SetLogger(log, false, false)
	natsServer.Start()
	for !natsServer.ReadyForConnections(10 * time.Millisecond) {
		if err := cmp.Or(log.fatal(), ctx.Err()); err != nil {
			shutDown(natsServer)
			return fmt.Errorf("starting the broker: %w", err)
		}
	}
	b.server.Store(natsServer)
	return nil
}

func shutDown(natsServer *server.Server) {
	natsServer.Shutdown()
	natsServer.WaitForShutdown()
}

// URL is where clients reach the broker.
func (b *Broker) URL() string { return b.server.Load().ClientURL() }

// Store is the data folder in use, which ConfigFile may have chosen.
func (b *Broker) Store() string { return b.store }

// InProcessConn connects without the network, for nats.InProcessServer.
func (b *Broker) InProcessConn() (net.Conn, error) { return b.server.Load().InProcessConn() }

// Close stops the broker and returns once its data is on disk.
func (b *Broker) Close() {
	b.stopWatching()
	shutDown(b.server.Load())
	_ = b.lock.Close() // nothing was written to it
}

func (o Options) serverOptions() (*server.Options, error) {
	config := &server.Options{}
	if o.ConfigFile != "" {
		var err error
		if config, err = server.ProcessConfigFile(o.ConfigFile); err != nil {
			return nil, fmt.Errorf("reading the broker's configuration: %w", err)
		}
	}
	config.JetStream, config.NoSigs = true, true
	config.SyncAlways = config.SyncAlways || o.SyncAlways
	if config.JetStreamMaxStore <= 0 {
		config.JetStreamMaxStore = maxStore
	}
	if config.StoreDir = cmp.Or(config.StoreDir, o.Store); config.StoreDir == "" {
		return nil, errors.New("the broker needs a data folder: give --store")
	}
	if !demandsIdentity(config) {
		config.Authorization, config.Username, config.Password = o.Token, o.User, o.Password
	}
	host, portText, err := net.SplitHostPort(cmp.Or(o.Listen, "127.0.0.1:0"))
	port, portErr := strconv.Atoi(portText)
	if err != nil || portErr != nil {
		return nil, fmt.Errorf("the broker's address is %q: want HOST:PORT", o.Listen)
	}
	config.Host = cmp.Or(config.Host, host)
	config.Port = cmp.Or(config.Port, port, server.RANDOM_PORT)
	return config, nil
}

func demandsIdentity(config *server.Options) bool {
	return config.Authorization != "" || config.Username != "" || config.TLSVerify ||
		len(config.Users)+len(config.Nkeys)+len(config.TrustedOperators) > 0
}
