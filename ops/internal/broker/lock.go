package broker

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// lockStore keeps a second broker out of a data folder, which the two would corrupt.
func lockStore(store string) (io.Closer, error) {
	if err := os.MkdirAll(store, 0o700); err != nil {
		return nil, fmt.Errorf("making the broker's data folder: %w", err)
	}
	lock := flock.New(filepath.Join(store, "lock"))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, fmt.Errorf("locking the broker's data folder: %w", err)
	}
	if !locked {
		return nil, fmt.Errorf("another broker is using the data folder %s; stop it, or give another with --store", store)
	}
	return lock, nil
}
