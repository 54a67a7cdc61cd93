package bench

import (
	"math"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/s1q/s1q/engine"
)

// Row is the outcome of a run.
type Row struct {
	Run     string  `json:"run"`
	Model   string  `json:"model"`
	Via     string  `json:"via"`
	Clients int     `json:"clients"`
	Seconds float64 `json:"seconds"`

	Jobs       int    `json:"jobs"` // answered
	Errors     int    `json:"errors"`
	FirstError string `json:"first_error,omitempty"`

	TokensPerJob       float64 `json:"tokens_per_job"`
	DecisionsPerSecond float64 `json:"decisions_per_second"`
	TokensPerSecond    float64 `json:"tokens_per_second"` // skipped ones included
	Skipped            float64 `json:"skipped_share"`

	P50MS float64 `json:"p50_ms"`
	P99MS float64 `json:"p99_ms"`
	MaxMS float64 `json:"max_ms"`

	Local *Local `json:"engine,omitempty"`
	Ideal *Ideal `json:"ideal,omitempty"`
}

// Local is what is known when the engine is in this process.
type Local struct {
	Device      string `json:"device"`
	CacheBytes  int64  `json:"cache_bytes"`
	BatchTokens int    `json:"batch_tokens"`

	Busy          float64 `json:"busy_share"`
	TokensPerPass float64 `json:"tokens_per_pass"`
	// With one client, the medians of a job's time on the device and of the rest of its latency.
	DeviceMS   float64 `json:"device_p50_ms,omitempty"`
	OverheadMS float64 `json:"overhead_p50_ms,omitempty"`

	CacheUsedBytes       int64 `json:"cache_used_bytes"`
	HostCacheUsedBytes   int64 `json:"host_cache_used_bytes"`
	HostCachePinnedBytes int64 `json:"host_cache_pinned_bytes"`
	HostCacheStores      int64 `json:"host_cache_stores"`
	HostCacheFetches     int64 `json:"host_cache_fetches"`
	DeviceBytes          int64 `json:"device_bytes"`      // allocated by the engine
	DeviceFree           int64 `json:"device_free_bytes"` // as the driver or the system sees it
	// The whole process's, with any broker and the samples of this run.
	HeapBytes     int64 `json:"host_heap_bytes"` // after a collection
	ResidentBytes int64 `json:"host_resident_bytes"`
	PeakBytes     int64 `json:"host_peak_bytes"`
}

func (l *load) summarize(via string, elapsed time.Duration) Row {
	var decisions, input, cached float64
	for _, s := range l.samples {
		decisions, input, cached = decisions+float64(s.decisions), input+float64(s.inputTokens), cached+float64(s.cachedTokens)
	}
	latency := func(s sample) time.Duration { return s.latency }
	row := Row{
		Run: l.name, Model: l.model, Via: via, Clients: l.clients, Seconds: elapsed.Seconds(),
		Jobs: len(l.samples), Errors: l.failed,
		TokensPerJob:       ratio(input, float64(len(l.samples))),
		DecisionsPerSecond: ratio(decisions, elapsed.Seconds()),
		TokensPerSecond:    ratio(input, elapsed.Seconds()),
		Skipped:            ratio(cached, input),
		P50MS:              l.quantile(0.5, latency), P99MS: l.quantile(0.99, latency), MaxMS: l.quantile(1, latency),
	}
	if l.firstError != nil {
		row.FirstError = l.firstError.Error()
	}
	return row
}

func describe(e *engine.Engine, l *load, elapsed time.Duration) *Local {
	stats := e.Stats()
	var host runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&host)
	local := &Local{
		Device: stats.Device.Name, CacheBytes: stats.CacheBytes, BatchTokens: e.BatchTokens(),
		// Workloads beside the measured one keep the device busy before it begins.
		Busy:           min(ratio(stats.Busy.Seconds(), elapsed.Seconds()), 1),
		TokensPerPass:  ratio(float64(stats.ComputedTokens), float64(stats.Passes)),
		DeviceMS:       l.quantile(0.5, func(s sample) time.Duration { return s.device }),
		CacheUsedBytes: stats.CacheUsedBytes, DeviceBytes: stats.Memory.UsedBytes, DeviceFree: stats.Memory.FreeBytes,
		HostCacheUsedBytes: stats.HostCache.UsedBytes, HostCachePinnedBytes: stats.HostCache.PinnedBytes,
		HostCacheStores: stats.HostCache.Stores, HostCacheFetches: stats.HostCache.Fetches,
		HeapBytes: int64(host.HeapAlloc), ResidentBytes: processBytes("VmRSS"), PeakBytes: processBytes("VmHWM"),
	}
	if local.DeviceMS > 0 {
		local.OverheadMS = l.quantile(0.5, func(s sample) time.Duration { return s.latency - s.device })
	}
	return local
}

// quantile is by nearest rank, in milliseconds.
func (l *load) quantile(share float64, of func(sample) time.Duration) float64 {
	if len(l.samples) == 0 {
		return 0
	}
	values := make([]time.Duration, len(l.samples))
	for i, s := range l.samples {
		values[i] = of(s)
	}
	slices.Sort(values)
	return float64(values[int(math.Ceil(share*float64(len(values))))-1].Microseconds()) / 1000
}

func ratio(a, b float64) float64 {
	if b == 0 {
		return 0
	}
	return a / b
}

// processBytes reads one of Linux's memory figures for this process. Elsewhere it is 0.
func processBytes(name string) int64 {
	status, _ := os.ReadFile("/proc/self/status")
	match := regexp.MustCompile(name + `:\s*(\d+) kB`).FindSubmatch(status)
	if match == nil {
		return 0
	}
	kibibytes, _ := strconv.ParseInt(string(match[1]), 10, 64)
	return kibibytes << 10
}
