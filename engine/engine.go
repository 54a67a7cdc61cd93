// Package engine turns jobs into answers on one device. It knows nothing of queues, and is not a
// public API.
//
// Decide builds a job's prompts and its answers on the caller's goroutine. In between, package
// batch packs the prompts of all callers into passes, and package cache skips what they share.
// Neither changes an answer by a single bit.
package engine

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/batch"
	"github.com/s1q/s1q/engine/internal/tokenizer"
	"github.com/s1q/s1q/engine/model"
	"github.com/s1q/s1q/messages"
)

// Errors that are no fault of the job, which another engine could answer.
var (
	ErrClosed       = batch.ErrClosed
	ErrDeviceFailed = batch.ErrDeviceFailed
)

// Pass describes one call to the device: Tokens and Sequences for the language model or Images
// for the vision tower, and its Duration.
type Pass = batch.Pass

// Engine is a loaded model. It is safe for concurrent use.
type Engine struct {
	options   Options
	device    device.Device
	model     *model.Model
	tokenizer *tokenizer.Tokenizer
	examiner  examiner // of the first model
	kinds     []messages.Kind
	menu      atomic.Pointer[menu]
	extras    *extras // nil without Options.ExtraAdapters
	memory    memory
	hostCache *hostCache
	host      *host

	serving atomic.Pointer[serving]

	inputTokens, cachedTokens atomic.Int64

	// inUse is read-locked by each call that needs the tokenizer or the scheduler.
	inUse  sync.RWMutex
	closed atomic.Bool
}

// serving is a scheduler with its settings.
type serving struct {
	*batch.Scheduler
	Tuning
}

// Tuning is the settings that can be lowered without loading the model again.
type Tuning struct {
	CacheBytes, HostCacheBytes int64
	BatchTokens                int
}

// Open loads a model onto dev, which it owns from then on, even if it fails.
func Open(dev device.Device, options Options) (*Engine, error) {
	e := &Engine{device: dev, host: newHost()}
	var err error
	if e.options, err = options.complete(dev.Info()); err == nil {
		e.hostCache, err = newHostCache(dev, e.options, thisMachine())
	}
	if err == nil {
		err = e.load()
	}
	if err != nil {
		return nil, errors.Join(err, e.free())
	}
	e.serve(e.Reserved())
	return e, nil
}

func (e *Engine) serve(tuning Tuning) {
	if tuning.CacheBytes == 0 { // also for a model that can have no cache
		tuning.HostCacheBytes = 0
	}
	e.serveWith(tuning, e.schedulerConfig(tuning))
}

func (e *Engine) schedulerConfig(tuning Tuning) batch.Config {
	config := e.memory.schedule(tuning.CacheBytes, tuning.BatchTokens)
	config.Host = hostTier(tuning.HostCacheBytes, e.memory.footprint)
	config.Layers, config.TowerSteps, config.Observe = e.model.Layout().Steps, e.model.TowerSteps(), e.options.Observe
	return config
}

func (e *Engine) serveWith(tuning Tuning, config batch.Config) {
	e.serving.Store(&serving{batch.Start(runner{e.hostCache, e.device, e.model}, config), tuning})
}

// Reserved is the tuning that the engine was opened with.
func (e *Engine) Reserved() Tuning {
	return Tuning{CacheBytes: e.memory.cacheBytes, HostCacheBytes: e.hostCache.bytes, BatchTokens: e.options.BatchTokens}
}

// Tune waits for the jobs in flight, empties the cache, and goes on with no more than is Reserved.
// It lets one loaded model be measured under many settings.
func (e *Engine) Tune(tuning Tuning) error {
	if err := checkBatchTokens(tuning.BatchTokens); err != nil {
		return err
	}
	most := e.Reserved()
	if min(tuning.CacheBytes, tuning.HostCacheBytes) < 0 || tuning.CacheBytes > most.CacheBytes ||
		tuning.HostCacheBytes > most.HostCacheBytes || tuning.BatchTokens > most.BatchTokens {
		return fmt.Errorf("caches of %d and %d bytes and batches of %d tokens were asked for, but %d, %d and %d are reserved",
			tuning.CacheBytes, tuning.HostCacheBytes, tuning.BatchTokens, most.CacheBytes, most.HostCacheBytes, most.BatchTokens)
	}
	e.inUse.Lock()
	defer e.inUse.Unlock()
	if e.closed.Load() {
		return ErrClosed
	}
	// A job that was cancelled may still be in a pass, which can fail.
	old := e.serving.Load()
	if old.Stop(); errors.Is(old.Err(), ErrDeviceFailed) {
		return old.Err()
	}
	e.serve(tuning)
	return nil
}

// Close waits for the running pass and frees the device. Jobs in flight get ErrClosed.
func (e *Engine) Close() error {
	e.serving.Load().Stop()
	e.inUse.Lock()
	defer e.inUse.Unlock()
	if e.closed.Swap(true) {
		return nil
	}
	e.serving.Load().Stop() // Tune may have started another
	return e.free()
}

func (e *Engine) free() error {
	var err error
	if e.extras != nil {
		err = e.extras.close()
	}
	if e.tokenizer != nil {
		err = errors.Join(err, e.tokenizer.Close())
	}
	return errors.Join(err, e.device.Close())
}

// BatchTokens is the most tokens in a pass.
func (e *Engine) BatchTokens() int {
	return e.serving.Load().BatchTokens
}

// Stalled is how long the device has been on its current pass, and 0 when it is idle.
func (e *Engine) Stalled() time.Duration {
	return e.serving.Load().PassAge()
}

// Err says why the engine answers no more jobs. It is nil while it does.
func (e *Engine) Err() error {
	if err := e.serving.Load().Err(); errors.Is(err, ErrDeviceFailed) {
		return err
	}
	if e.closed.Load() {
		return ErrClosed
	}
	return nil
}

// runner is the model on its device.
type runner struct {
	device.HostTier
	device device.Device
	model  *model.Model
}

func (r runner) Place(adapter device.Adapter, slots []device.Slot) error {
	return r.device.Place(adapter, slots)
}

func (r runner) Run(batch *device.Batch) ([][]float32, error) {
	return r.model.Run(batch)
}

func (r runner) RunTower(batch *device.ImageBatch) error {
	return r.device.RunTower(batch, r.model.Tower(batch.Steps))
}
