package cli

import (
	"os"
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
	accessLog  *logQueue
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
	if a.observers.recorder, err = recording.Open(path, recording.Bounds{Bytes: int64(a.settings.RecordBytes), Files: a.settings.RecordFiles}, a.log); err != nil {
		return wrongCall("--record: %w", err)
	}
	a.log.Warn().Str("file", path).Msg("recording every request, with whatever is on its screen")
	return nil
}

// startAccessLog never makes a request wait for the disk. The file stays open until the process ends.
func (a *app) startAccessLog() (err error) {
	out := os.Stdout
	switch path := a.settings.Gateway.AccessLog; path {
	case "":
		return nil
	case "-":
	default:
		if out, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
			return wrongCall("--gateway-access-log: %w", err)
		}
	}
	a.observers.accessLog = newLogQueue()
	go a.observers.accessLog.copyTo(out, func(dropped int64) {
		a.log.Error().Int64("lines", dropped).Msg("the access log was not written in time, so lines of it were dropped")
	})
	return nil
}

// observed adds the recording, the access log and spans to a gateway.
func (a *app) observed(options gateway.Options) gateway.Options {
	if recorder := a.observers.recorder; recorder != nil {
		options.Observe, options.Label = recorder.Observe, recorder.Label
	}
	if lines := a.observers.accessLog; lines != nil {
		options.AccessLog = lines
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
	if o.accessLog != nil {
		o.accessLog.flush()
	}
	if o.tracer != nil {
		o.tracer.Close()
	}
}
