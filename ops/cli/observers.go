package cli

import (
	"sync"

	"github.com/s1q/s1q/ops/internal/gateway"
	"github.com/s1q/s1q/ops/internal/recording"
	"github.com/s1q/s1q/ops/internal/tracing"
	"github.com/s1q/s1q/worker"
)

// observers watch a service's jobs. Each is nil unless it was asked for and the command has use for it.
type observers struct {
	tracerOnce sync.Once
	tracer     *tracing.Tracer
	recorder   *recording.Recorder
}

func (a *app) tracer() *tracing.Tracer {
	a.observers.tracerOnce.Do(func() { a.observers.tracer = tracing.FromEnvironment(version(), a.log) })
	return a.observers.tracer
}

// traced adds spans to what is done with a worker's outcomes.
func (a *app) traced(observe func(worker.Outcome)) func(worker.Outcome) {
	tracer := a.tracer()
	if tracer == nil {
		return observe
	}
	return func(outcome worker.Outcome) {
		observe(outcome)
		tracer.ObserveJob(outcome)
	}
}

func (a *app) startRecording() (err error) {
	path := a.settings.Record
	if path == "" {
		return nil
	}
	if a.observers.recorder, err = recording.Open(path, int64(a.settings.RecordBytes), a.log); err != nil {
		return wrongCall("--record: %w", err)
	}
	a.log.Warn().Str("file", path).Msg("recording every request, with whatever is on its screen")
	return nil
}

// observed adds the recording and spans to a gateway.
func (a *app) observed(options gateway.Options) gateway.Options {
	if recorder := a.observers.recorder; recorder != nil {
		options.Observe = recorder.Observe
	}
	if tracer := a.tracer(); tracer != nil {
		options.Wrap = tracer.Wrap
	}
	return options
}

// close writes out what they still hold.
func (o *observers) close() {
	if o.recorder != nil {
		o.recorder.Close()
	}
	if o.tracer != nil {
		o.tracer.Close()
	}
}
