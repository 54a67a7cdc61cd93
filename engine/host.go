package engine

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/batch"
	"github.com/s1q/s1q/engine/internal/cache"
	"github.com/s1q/s1q/engine/internal/picture"
)

// pixelBudgets bound the memory of pictures, from the start of their decoding until the tower has
// read them. Each priority has a budget for each size of job, so that a picture never waits for a
// much larger one. A job that needs more than the last budget has it to itself.
var pixelBudgets = [...]int64{128 << 20, 192 << 20, 256 << 20}

// pixelSizes are the most bytes that a job may need, to come under each budget but the last.
var pixelSizes = [...]int64{32 << 20, 128 << 20}

// host shares out the cores and memory that jobs need before the device.
type host struct {
	// bulkCores leaves half of the cores to live jobs, which need no permit.
	bulkCores  *semaphore.Weighted
	pixels     [cache.Priorities][len(pixelBudgets)]*semaphore.Weighted
	pixelBytes atomic.Int64 // decoded and not yet released
}

func newHost() *host {
	h := &host{bulkCores: semaphore.NewWeighted(int64(max(runtime.GOMAXPROCS(0)/2, 1)))}
	for priority := range h.pixels {
		for size, bytes := range pixelBudgets {
			h.pixels[priority][size] = semaphore.NewWeighted(bytes)
		}
	}
	return h
}

// compute runs work once its priority may have a core.
func (h *host) compute(ctx context.Context, priority cache.Priority, work func() error) error {
	if priority == cache.Bulk {
		if err := h.bulkCores.Acquire(ctx, 1); err != nil {
			return err
		}
		defer h.bulkCores.Release(1)
	}
	return work()
}

// decoded is a job's pictures.
type decoded struct {
	batch.Pixels
	digests [][32]byte
}

// decode waits for memory and a core. A decoder cannot be interrupted, so when ctx ends, the one
// at work finishes in the background and then gives the memory back.
func (h *host) decode(ctx context.Context, priority cache.Priority, files []*picture.File) (*decoded, error) {
	var held, scratch int64
	for _, file := range files {
		held, scratch = held+pixelBytes(file), max(scratch, file.DecodingBytes()-pixelBytes(file))
	}
	size, _ := slices.BinarySearch(pixelSizes[:], held+scratch)
	budget, taken := h.pixels[priority][size], min(held+scratch, pixelBudgets[size])
	if err := budget.Acquire(ctx, taken); err != nil {
		return nil, err
	}
	kept := min(held, taken)
	pictures := &decoded{Pixels: batch.Pixels{Release: func() {
		h.pixelBytes.Add(-held)
		budget.Release(kept)
	}}}
	done := make(chan error)
	go func() {
		err := h.compute(ctx, priority, func() error { return pictures.read(ctx, files) })
		budget.Release(taken - kept)
		h.pixelBytes.Add(held)
		select {
		case done <- err:
		case <-ctx.Done():
			pictures.Release()
		}
	}()
	select {
	case err := <-done:
		if err != nil {
			pictures.Release()
			return nil, err
		}
		return pictures, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (d *decoded) read(ctx context.Context, files []*picture.File) error {
	for _, file := range files {
		if err := ctx.Err(); err != nil {
			return err
		}
		p, err := file.Decode()
		if err != nil {
			return err
		}
		d.Images = append(d.Images, device.Image{Width: p.Width, Height: p.Height, Pixels: p.Pixels})
		d.digests = append(d.digests, p.Digest)
	}
	return nil
}

func pixelBytes(file *picture.File) int64 {
	const channels = 3
	return int64(file.Width * file.Height * channels)
}
