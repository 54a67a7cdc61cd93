package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/messages"
)

// MemoryPlan is how a model will lie in a device's memory. It is made before anything is loaded,
// by the rules in fit.go.
type MemoryPlan struct {
	// FreeBytes is what the device had free, or Options.DeviceBytes if that is less.
	FreeBytes                             int64
	WeightBytes, WorkingBytes, CacheBytes int64
	// HostCacheBytes is the most that the cache may take besides, of host memory. PlanMemory sets it.
	HostCacheBytes int64
	// Snapshots counts those that the cache holds, for a model that needs them. CacheIsTooSmall says that it holds nothing.
	Snapshots       int
	CacheIsTooSmall bool
	// Concessions says what gave way, in words.
	Concessions []string

	choices choices
}

// Bytes is the most that the process will take.
func (p MemoryPlan) Bytes() int64 { return p.WeightBytes + p.WorkingBytes + p.CacheBytes }

func (p MemoryPlan) String() string {
	return fmt.Sprintf("%s (%s of weights, %s to work in, %s of cache)", size(p.Bytes()), size(p.WeightBytes), size(p.WorkingBytes), size(p.CacheBytes))
}

// NoRoomError says that a model does not fit its device, whatever gives way.
type NoRoomError struct {
	Sizes    string
	Remedies []string
}

func (e *NoRoomError) Error() string {
	return e.Sizes + "; what would help: " + strings.Join(e.Remedies, "; ")
}

// PlanMemory returns the plan that Open would follow, or its error. It leaves dev open and empty.
func PlanMemory(dev device.Device, options Options) (plan MemoryPlan, err error) {
	e := &Engine{device: dev}
	if e.options, err = options.complete(dev.Info()); err != nil {
		return plan, err
	}
	host, err := newHostCache(dev, e.options, thisMachine())
	if err != nil {
		return plan, err
	}
	source, err := e.openSource()
	if err != nil {
		return plan, err
	}
	parts, err := e.openParts(source)
	if err == nil {
		plan, err = e.planMemory(parts)
	}
	if plan.CacheBytes > 0 {
		plan.HostCacheBytes = host.bytes
	}
	return plan, errors.Join(err, source.Close())
}

func (e *Engine) planMemory(parts parts) (MemoryPlan, error) {
	stats, asked := e.device.Stats(), e.options.CacheBytes
	r := room{info: e.device.Info(), free: stats.FreeBytes + stats.ContextBytes, allowed: cmp.Or(e.options.DeviceBytes, unknown)}
	if stats.TotalBytes == 0 { // this host does not say what it has free
		r.free = unknown
	}
	tryPinning := sync.OnceValue(func() error { return e.device.TryPinning(tableBytes(parts.source.Config)) })
	chosen, needed, err := r.fit(e.options, func(c choices) (needs, error) {
		if c.HostEmbeddings && tryPinning() != nil {
			return needs{}, tryPinning()
		}
		return e.rehearse(parts, c)
	})
	if err != nil {
		return MemoryPlan{}, err
	}
	if needed.noCache() {
		if asked > 0 || e.options.HostCacheBytes > 0 {
			e.options.Log.Warn().Msg("cache_bytes and host_cache_bytes have no effect: this model attends both ways, so it has no prefix cache")
		}
		asked = 0
	}
	plan := MemoryPlan{
		FreeBytes: min(r.free, r.allowed), WeightBytes: needed.weights, WorkingBytes: needed.all - needed.weights, CacheBytes: max(asked, 0),
		Concessions: e.describe(chosen), choices: chosen,
	}
	if r.left(needed) < plan.CacheBytes {
		return plan, e.noRoom(plan, r, needed)
	}
	if asked == AutoCache {
		plan.CacheBytes = r.autoCache(needed)
	}
	budget := needed.memory.budget(plan.CacheBytes)
	if plan.CacheIsTooSmall = plan.CacheBytes > 0 && budget.States == 0; !needed.memory.stateless() {
		plan.Snapshots = budget.States
	}
	if plan.FreeBytes == unknown {
		plan.FreeBytes = 0
	}
	return plan, nil
}

// tableBytes is what Arrangement.HostEmbeddings moves to the host, in bf16.
func tableBytes(config checkpoint.Config) int64 {
	width := config.Hidden + config.LayerInput*len(config.Layers)
	if config.Untied {
		width += config.Hidden
	}
	return int64(config.Vocabulary) * int64(width) * int64(device.BF16.Size())
}

func (e *Engine) rehearse(parts parts, chosen choices) (needs, error) {
	twin := &weighing{Device: e.device.Rehearse(chosen.Arrangement)}
	empty := twin.Stats().UsedBytes
	_, placed, err := e.place(twin, parts, MemoryPlan{choices: chosen}, e.standInReadOut)
	needed := needs{weights: twin.loaded - empty, all: twin.Stats().UsedBytes, memory: placed}
	return needed, errors.Join(err, twin.Close())
}

// weighing notes what a device has taken when its weights are in, which is before its first buffer.
type weighing struct {
	device.Device
	loaded int64
}

func (w *weighing) NewBuffer(rows device.Rows, width int, capacity device.Capacity) (device.Buffer, error) {
	if w.loaded == 0 {
		w.loaded = w.Stats().UsedBytes
	}
	return w.Device.NewBuffer(rows, width, capacity)
}

func (e *Engine) describe(c choices) (words []string) {
	note := func(made bool, format string, args ...any) {
		if made {
			words = append(words, fmt.Sprintf(format, args...))
		}
	}
	note(c.HostEmbeddings, "the embeddings are in host memory")
	note(c.AdapterMode != e.device.Info().AdapterMode, "adapters are %s, which gives slightly other bits than %s", c.AdapterMode, device.Merged)
	note(c.adapterSlots != cmp.Or(e.options.AdapterSlots, adapterSlots), "there are %d slots for adapters", c.adapterSlots)
	note(c.leanPools, "fewer prompts are in flight at a time")
	note(c.promptTokens > 0, "prompts above %d tokens are refused", c.promptTokens)
	note(c.picturePixels > 0, "pictures well above %d pixels are refused, unless --image-pixels shrinks them", c.picturePixels)
	return words
}

func (e *Engine) noRoom(plan MemoryPlan, r room, needed needs) error {
	o, refusal := e.options, &NoRoomError{}
	help := func(applies bool, format string, args ...any) {
		if applies {
			refusal.Remedies = append(refusal.Remedies, fmt.Sprintf(format, args...))
		}
	}
	if r.allowed < plan.Bytes() {
		refusal.Sizes = fmt.Sprintf("it needs at least %s, and --device-bytes allows %s", plan, size(r.allowed))
		help(true, "a larger --device-bytes")
	} else {
		plan.WorkingBytes = r.taken(needed) - needed.weights
		refusal.Sizes = fmt.Sprintf("it needs at least %s, and %s has %s free", plan, r.info.Name, size(r.free))
		help(true, "stopping what else uses the memory")
	}
	images := slices.Contains(e.kinds, messages.Image)
	help(plan.CacheBytes > 0 && r.left(needed) >= 0, "--cache-bytes auto, or at most %dMiB", r.left(needed)>>20)
	help(plan.CacheBytes > 0 && r.left(needed) < 0, "--cache-bytes auto")
	help(plan.choices.AdapterMode == device.Merged && !o.AutoAdapterMode && len(e.kinds) > 1, "--cuda-adapter-mode auto")
	help(r.info.Kind != "cpu" && r.info.Precision == "bf16", "--precision fp8, on a card that has it")
	help(images && len(e.kinds) > 1, "--kinds text")
	help(images && o.pictureArea.Tokens == 0 && plan.choices.picturePixels == 0 && cmp.Or(o.ImagePixels, o.Limits.Pixels) > pixels1080p, "--image-pixels %d", pixels1080p)
	help(o.ExtraAdapters != nil && plan.choices.adapterSlots > 1, "--adapter-slots below %d", plan.choices.adapterSlots)
	help(true, "--limits-prompt-tokens below %d", cmp.Or(plan.choices.promptTokens, o.Limits.PromptTokens))
	help(o.BatchTokens > gpuBatchTokens, "--batch-tokens below %d", o.BatchTokens)
	return refusal
}

func (e *Engine) logPlan(plan MemoryPlan) {
	event := e.options.Log.Info()
	if len(plan.Concessions) > 0 {
		event = e.options.Log.Warn().Strs("concessions", plan.Concessions)
	}
	event.Str("free", size(plan.FreeBytes)).Str("planned", size(plan.Bytes())).Str("weights", size(plan.WeightBytes)).
		Str("working", size(plan.WorkingBytes)).Str("cache", size(plan.CacheBytes)).Int("snapshots", plan.Snapshots).
		Str("adapter_mode", string(plan.choices.AdapterMode)).Msg("planned the device's memory")
}

// size has enough digits to tell what fits from what does not.
func size(bytes int64) string {
	if bytes < 1<<30 {
		return fmt.Sprintf("%d MiB", (bytes+1<<19)>>20)
	}
	return fmt.Sprintf("%.2f GiB", float64(bytes)/(1<<30))
}
