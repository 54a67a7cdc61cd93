package hub

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"

	"github.com/s1q/s1q/configs"
)

const (
	filesAtOnce = 4
	lockPoll    = 100 * time.Millisecond
)

// Progress hears how many of a model's bytes have been downloaded or verified. The count goes
// back when a file must start again. Calls do not overlap.
type Progress func(done, total int64)

// Pull makes the cache hold a model. It verifies the files that are there, replaces those that
// are damaged, and resumes the downloads that an earlier run left.
func (c *Client) Pull(ctx context.Context, model configs.Model, progress Progress) (Folders, error) {
	entries := c.entries(model)
	// Small files go first, so that a refusal by either repository comes before the gigabytes.
	slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Compare(a.Size, b.Size) })
	sum := &meter{report: progress}
	for _, e := range entries {
		sum.total += e.Size
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(filesAtOnce)
	for _, e := range entries {
		group.Go(func() error {
			if err := c.pullFile(ctx, e, newVerifier(e.File, sum)); err != nil {
				return fmt.Errorf("pull %s: %w", e, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return Folders{}, err
	}
	// A whole cache may be read-only, and the folders serve without the name.
	_ = c.remember(model)
	return c.folders(model), nil
}

func (c *Client) pullFile(ctx context.Context, e entry, v *verifier) error {
	// This needs no lock, so a complete cache may be read-only.
	if v.accepts(ctx, e.snapshot) {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	unlock, err := lock(ctx, e.lock)
	if err != nil {
		return err
	}
	defer unlock()
	// Another revision may share the blob, or another process may have just fetched it.
	if !v.accepts(ctx, e.blob) {
		if err := c.download(ctx, e, v); err != nil {
			return err
		}
	}
	return e.link()
}

// lock waits for other processes that fetch the same file.
func lock(ctx context.Context, path string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, fmt.Errorf("%w; HF_HOME chooses another cache", err)
	}
	file := flock.New(path, flock.SetPermissions(0o664))
	if _, err := file.TryLockContext(ctx, lockPoll); err != nil {
		return nil, err
	}
	return func() { _ = file.Unlock() }, nil
}

// meter sums the progress of all files.
type meter struct {
	mutex       sync.Mutex
	done, total int64
	report      Progress
}

func (t *meter) add(bytes int64) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.done += bytes
	t.report(t.done, t.total)
}
