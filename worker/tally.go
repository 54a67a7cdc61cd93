package worker

import (
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/s1q/s1q/messages"
)

// Outcome describes a job whose result has just been stored.
type Outcome struct {
	Kind    messages.Kind
	Result  *messages.Result // its Error is set if the job failed; do not change it
	Latency time.Duration    // since the broker stored the job, by two clocks
	Stolen  bool             // it came from another worker's partition
	Dead    bool             // it is now a dead letter
}

func (w *Worker) record(j *job, result *messages.Result) {
	outcome := Outcome{Kind: j.key.kind, Result: result, Latency: max(0, time.Since(j.published())), Stolen: j.stolen, Dead: j.dead}
	w.tally.add(outcome, time.Now())
	if w.options.Observe != nil {
		w.options.Observe(outcome)
	}
	// An error's detail is left out, because it may quote the job.
	if result.Error != nil {
		j.describe(w.log.Info()).Str("code", string(result.Error.Code)).Msg("refused a job")
		return
	}
	level := zerolog.DebugLevel
	if j.traceparent() != "" {
		level = zerolog.InfoLevel
	}
	j.describe(w.log.WithLevel(level)).Int("tokens", result.Usage.InputTokens).Int("cached_tokens", result.Meta.CachedTokens).
		Dur("latency_ms", outcome.Latency).Bool("stolen", j.stolen).Msg("answered a job")
}

// describe names a job in a log line, with nothing of its body.
func (j *job) describe(event *zerolog.Event) *zerolog.Event {
	if trace := j.traceparent(); trace != "" {
		event = event.Str("traceparent", trace)
	}
	return event.Str("kind", string(j.key.kind)).Str("episode", j.episode).Str("id", j.id).Int("deliveries", j.deliveries)
}

// Totals count from a worker's start.
type Totals struct {
	Jobs         int64 `json:"jobs"`
	Errors       int64 `json:"errors"`
	Stolen       int64 `json:"stolen"`
	Redelivered  int64 `json:"redelivered"`
	InputTokens  int64 `json:"input_tokens"`
	CachedTokens int64 `json:"cached_tokens"`
}

// Recent describes the last ten seconds.
type Recent struct {
	JobsPerSecond float64 `json:"jobs_per_second"`
	LatencyP50MS  float64 `json:"latency_p50_ms"`
	LatencyP99MS  float64 `json:"latency_p99_ms"`
}

const recentWindow = 10 * time.Second

type tally struct {
	mu      sync.Mutex
	since   time.Time
	totals  Totals
	samples []sample // oldest first
}

type sample struct {
	at      time.Time
	latency time.Duration
}

func (t *tally) add(outcome Outcome, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.totals.Jobs++
	if outcome.Result.Error != nil {
		t.totals.Errors++
	}
	if outcome.Stolen {
		t.totals.Stolen++
	}
	if outcome.Result.Meta.Deliveries > 1 {
		t.totals.Redelivered++
	}
	t.totals.InputTokens += int64(outcome.Result.Usage.InputTokens)
	t.totals.CachedTokens += int64(outcome.Result.Meta.CachedTokens)
	t.samples = append(t.samples, sample{now, outcome.Latency})
	t.trim(now)
}

func (t *tally) trim(now time.Time) {
	for len(t.samples) > 0 && now.Sub(t.samples[0].at) > recentWindow {
		t.samples = t.samples[1:]
	}
}

func (t *tally) read(now time.Time) (Totals, Recent) {
	t.mu.Lock()
	t.trim(now)
	totals, latencies := t.totals, make([]float64, len(t.samples))
	for i, s := range t.samples {
		latencies[i] = float64(s.latency.Microseconds()) / 1000
	}
	t.mu.Unlock()
	if len(latencies) == 0 {
		return totals, Recent{}
	}
	slices.Sort(latencies)
	return totals, Recent{
		JobsPerSecond: float64(len(latencies)) / min(recentWindow, now.Sub(t.since)).Seconds(),
		LatencyP50MS:  latencies[len(latencies)/2],
		LatencyP99MS:  latencies[len(latencies)*99/100],
	}
}
