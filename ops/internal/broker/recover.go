package broker

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	// A disk must take writes for this many looks in a row, so that one which comes and goes does
	// not cause a restart each time.
	soundLooks   = 2
	lookInterval = time.Second
	// The trial write lies beyond the size of any file of the store, where a limit on that shows.
	trialOffset, trialBytes = 16 << 20, 1 << 20
)

// isStoreFault recognises the log lines after which a stream, or all of JetStream, stores nothing
// more. The server reports these in no other way that covers a cluster's own logs.
func isStoreFault(line string) bool {
	line = strings.ToLower(line)
	if strings.Contains(line, "cid:") { // it is about a client, and may quote one
		return false
	}
	return strings.Contains(line, "critical write error") || strings.Contains(line, "will be disabled") || strings.Contains(line, "disabling jetstream")
}

// restartAfterFaults starts the server afresh once its disk works again, since nothing else makes
// it forget a write error. Until then it stays up, so that workers can still say what is wrong.
func (b *Broker) restartAfterFaults(ctx context.Context, port int) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-b.failed:
		}
		b.options.Log.Error().Str("store", b.store).Msg("the broker could not write to its disk; it restarts by itself once it can")
		for b.awaitDisk(ctx) {
			err := b.restart(ctx, port)
			if err == nil {
				b.options.Log.Info().Msg("the broker has restarted")
				break
			}
			b.options.Log.Error().Err(err).Msg("the broker could not restart")
		}
	}
}

func (b *Broker) restart(ctx context.Context, port int) error {
	config, err := b.options.serverOptions()
	if err != nil {
		return err
	}
	config.Port = port
	shutDown(b.server.Load())
	select {
	case <-b.failed: // the old server's last words
	default:
	}
	return b.launch(ctx, config)
}

// awaitDisk reports false if ctx ends first.
func (b *Broker) awaitDisk(ctx context.Context) bool {
	for sound := 0; sound < soundLooks; sound++ {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(lookInterval):
		}
		if b.tryDisk() != nil {
			sound = -1
		}
	}
	return true
}

func (b *Broker) tryDisk() error {
	file, err := os.Create(filepath.Join(b.store, "trial"))
	if err != nil {
		return err
	}
	_, err = file.WriteAt(make([]byte, trialBytes), trialOffset)
	return errors.Join(err, file.Sync(), file.Close(), os.Remove(file.Name()))
}
