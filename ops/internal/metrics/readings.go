package metrics

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/worker"
)

// A scrape must still end in time when the broker does not answer.
const brokerTimeout = 2 * time.Second

// Watch adds the figures that are read at each scrape. The function that it returns takes them
// away again, and must be called before the engine is closed.
func (m *Metrics) Watch(w *worker.Worker, e *engine.Engine, q *queue.Queue) (stop func()) {
	r := &readings{worker: w, engine: e, queue: q}
	m.registry.MustRegister(r)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.engine = nil
	}
}

type readings struct {
	mu     sync.Mutex
	engine *engine.Engine // nil once stopped
	queue  *queue.Queue
	worker *worker.Worker
}

// Describe says nothing, since the queue's series come and go with the broker.
func (*readings) Describe(chan<- *prometheus.Desc) {}

func (r *readings) Collect(out chan<- prometheus.Metric) {
	r.mu.Lock()
	if r.engine != nil {
		scrape(out).engine(r.engine.Stats())
	}
	r.mu.Unlock()
	scrape(out).add(prometheus.GaugeValue, "s1q_broker_sick", "1 while the broker fails to store jobs or results.", oneIf(r.worker.BrokerSick()), nil)
	if r.queue.Conn.IsConnected() {
		scrape(out).queue(r.queue)
	}
}

type scrape chan<- prometheus.Metric

func (s scrape) engine(stats engine.Stats) {
	const counter, gauge = prometheus.CounterValue, prometheus.GaugeValue
	s.add(counter, "s1q_computed_tokens_total", "Tokens run through the language model.", float64(stats.ComputedTokens), nil)
	s.add(counter, "s1q_skipped_tokens_total", "Prompt tokens that came from the cache or from another prompt.", float64(stats.CachedTokens), nil)
	s.add(counter, "s1q_cache_evictions_total", "Entries dropped from the prefix cache.", float64(stats.Evictions), nil)
	s.add(counter, "s1q_adapter_loads_total", "Adapters copied into the device's slots.", float64(stats.PlacedAdapters), nil)
	s.add(gauge, "s1q_broken_adapters", "Subfolders of adapters that cannot be loaded.", float64(len(stats.BrokenAdapters)), nil)
	s.add(counter, "s1q_graph_replays_total", "CUDA Graphs replayed.", float64(stats.Memory.GraphReplays), nil)
	for _, priority := range queue.Priorities {
		s.add(counter, "s1q_served_tokens_total", "As s1q_computed_tokens_total, by priority.",
			float64(stats.ByPriority[priority].ComputedTokens), prometheus.Labels{"priority": string(priority)})
	}
	s.add(gauge, "s1q_engine_jobs", "Jobs waiting for the device, or on it.", float64(stats.Jobs), nil)
	s.add(gauge, "s1q_cache_used_bytes", "What the prefix cache holds on the device.", float64(stats.CacheUsedBytes), nil)
	s.add(gauge, "s1q_cache_budget_bytes", "What the prefix cache may hold on the device.", float64(stats.CacheBytes), nil)
	host := stats.HostCache
	s.add(gauge, "s1q_host_cache_used_bytes", "What the prefix cache holds in host memory.", float64(host.UsedBytes), nil)
	s.add(gauge, "s1q_host_cache_pinned_bytes", "Host memory that the prefix cache has taken so far.", float64(host.PinnedBytes), nil)
	s.add(gauge, "s1q_host_cache_budget_bytes", "Host memory that the prefix cache may take.", float64(host.BudgetBytes), nil)
	s.add(counter, "s1q_host_cache_stores_total", "Snapshots copied to host memory.", float64(host.Stores), nil)
	s.add(counter, "s1q_host_cache_fetches_total", "Snapshots copied back from host memory.", float64(host.Fetches), nil)
	s.add(gauge, "s1q_device_used_bytes", "Device memory that this worker has reserved.", float64(stats.Memory.UsedBytes), nil)
	s.add(gauge, "s1q_device_free_bytes", "Device memory that no process holds.", float64(stats.Memory.FreeBytes), nil)
}

// queue leaves out what the broker does not tell: a zero would read as an empty queue.
func (s scrape) queue(q *queue.Queue) {
	const gauge = prometheus.GaugeValue
	ctx, cancel := context.WithTimeout(context.Background(), brokerTimeout)
	defer cancel()
	for _, priority := range queue.Priorities {
		prefix := map[messages.Priority]string{messages.Live: "s1q_queue", messages.Bulk: "s1q_bulk_queue"}[priority]
		for _, kind := range queue.Kinds {
			if depth, err := q.At(priority).Depth(ctx, kind); err == nil {
				labels := prometheus.Labels{"kind": string(kind)}
				s.add(gauge, prefix+"_jobs", "The whole fleet's "+string(priority)+" jobs without a result.", float64(depth.Jobs), labels)
				s.add(gauge, prefix+"_oldest_job_seconds", "The age of the oldest of those jobs.", depth.Age().Seconds(), labels)
			}
		}
	}
	if dead, err := q.DeadCount(ctx); err == nil {
		s.add(gauge, "s1q_dead_letters", "Jobs set aside after using up their deliveries, in the whole fleet.", float64(dead), nil)
	}
}

func (s scrape) add(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), kind, value)
}
