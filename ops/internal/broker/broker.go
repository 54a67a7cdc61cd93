// Package broker runs a real nats-server with JetStream inside this process.
package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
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
	// Private makes a token up if no other credential is demanded. It is left in TokenFolder, if
	// that is given, for this user alone to read.
	Private     bool
	TokenFolder string
	// SyncAlways writes each message to the disk before acknowledging it. A sync_interval in
	// ConfigFile overrides it.
	SyncAlways bool
	// Mappings send what clients publish on each of these subjects to another.
	Mappings map[string]string
	Log      zerolog.Logger
}

// SyncKey is the entry of server_metadata in which a broker tells its clients its sync_interval.
// nats-server itself tells that only to the system account.
const SyncKey = "sync_interval"

// Broker is a running nats-server.
type Broker struct {
	options   Options
	server    atomic.Pointer[server.Server]
	lock      io.Closer
	store     string
	tokenFile string

	failed       chan struct{} // has a value after a write error
	stopWatching func()
}

// Each stream has limits of its own. The server's default, a share of the free disk, would refuse
// them on a small disk however little they hold.
const maxStore = 1 << 50

const serversSyncInterval = 2 * time.Minute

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
	err = repairStore(config.StoreDir, options.Log)
	if err == nil && options.Private && !demandsIdentity(config) {
		err = b.makeToken(config)
	}
	if err == nil {
		err = b.launch(ctx, config)
	}
	if err != nil {
		b.release()
		if options.ConfigFile == "" && strings.Contains(err.Error(), syscall.EADDRINUSE.Error()) { // the server gives only text
			err = fmt.Errorf("%w; choose another address with --listen, or use the broker that is there with --nats", err)
		}
		return nil, err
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
	guest := config.NoAuthUser
	natsServer, err := server.NewServer(config)
	if err != nil {
		return fmt.Errorf("configuring the broker: %w", err)
	}
	// Where only the system account has users, NewServer adds a guest by itself.
	err = checkAccess(config, !demandsIdentity(config) || config.NoAuthUser != guest, b.options.Private)
	for from, to := range b.options.Mappings {
		err = cmp.Or(err, natsServer.GlobalAccount().AddMapping(from, to))
	}
	if err != nil {
		natsServer.Shutdown()
		return err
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

// HasMappings reports whether it was started with any.
func (b *Broker) HasMappings() bool { return len(b.options.Mappings) > 0 }

// Token is the one that was given or made up, if any.
func (b *Broker) Token() string { return b.options.Token }

// TokenFile is the path of the token that was made up, if any.
func (b *Broker) TokenFile() string { return b.tokenFile }

// InProcessConn connects without the network, for nats.InProcessServer.
func (b *Broker) InProcessConn() (net.Conn, error) { return b.server.Load().InProcessConn() }

// Close stops the broker and returns once its data is on disk.
func (b *Broker) Close() {
	b.stopWatching()
	shutDown(b.server.Load())
	b.release()
}

func (b *Broker) release() {
	if b.tokenFile != "" {
		_ = os.Remove(b.tokenFile) // it opens nothing any more
	}
	_ = b.lock.Close() // nothing was written to it
}

// Overridden names the settings to which ConfigFile gives other values.
func (o Options) Overridden() (keys []string) {
	o.Store = cmp.Or(o.Store, ".")
	file, err := o.serverOptions()
	o.ConfigFile = ""
	own, ownErr := o.serverOptions()
	if err != nil || ownErr != nil {
		return nil // Start reports it
	}
	for key, same := range map[string]bool{
		"listen": file.Host == own.Host && file.Port == own.Port, "store": file.StoreDir == own.StoreDir, "broker.sync_always": file.SyncAlways == own.SyncAlways,
	} {
		if !same {
			keys = append(keys, key)
		}
	}
	return keys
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
	config.SyncAlways = config.SyncAlways || o.SyncAlways && config.SyncInterval == 0
	if config.Metadata == nil {
		config.Metadata = map[string]string{}
	}
	if config.Metadata[SyncKey] = "always"; !config.SyncAlways {
		config.Metadata[SyncKey] = cmp.Or(config.SyncInterval, serversSyncInterval).String()
	}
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
