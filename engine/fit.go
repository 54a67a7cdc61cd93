package engine

// This file decides how a model fits a device. It knows no sizes: it has each choice rehearsed.
//
//  1. Start from the fastest way to serve every job within the limits.
//  2. While that leaves the cache less than a quarter of the size of the weights, give way, in
//     this order: the embeddings go to the host, adapters become separate, and pictures above
//     4K are refused. Where states are large and the cache would hold under four snapshots,
//     fewer prompts are in flight.
//  3. While the model does not fit even without a cache, go on: there are fewer slots for adapters,
//     then fewer prompts in flight, then pictures above 1080p are refused, and then, where a prompt
//     cannot be cut into passes, those above 16,384 tokens and above 8,192. Where states are large,
//     these steps also make room for one snapshot.
//  4. What the user has set never gives way, and nor does what would save nothing. A cache that the
//     user has set counts as part of the model.
//  5. An automatic cache takes what is left, up to the size of the weights, or half if that is more.
//
// The 4B with both adapters needs 20.1 GiB, of which 13.4 are weights. With 15.3 GiB free:
//
//	                          needs   leaves   the cache should have
//	at first                   20.1     -4.8     3.3
//	embeddings on the host     18.9     -3.6     3.1
//	separate adapters          14.4      0.9     1.9
//	pictures up to 4K          13.3      2.0     1.9   so it stops here, and the cache takes 2.0

import (
	"cmp"
	"math"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/messages"
)

const (
	pixels4K    = 3840 * 2160
	pixels1080p = 1920 * 1080

	adapterSlots, fewAdapterSlots = 32, 8
	minCPUCache, maxCPUCache      = 64 << 20, 2 << 30
)

// choices is all that can give way.
type choices struct {
	device.Arrangement
	adapterSlots  int  // with Options.ExtraAdapters
	picturePixels int  // 0 leaves pictures to the limits
	promptTokens  int  // 0 leaves prompts to the limits
	leanPools     bool // for fewer prompts in flight
}

// concession is one step down. It does nothing where the user has set what it would change.
type concession struct {
	reason reason
	make   func(*choices, Options)
}

type reason int

const (
	toFit          reason = iota
	forCache              // it is also made to leave the cache room
	forLargeStates        // or to leave it a few snapshots, where states are large
)

var concessions = []concession{
	{forCache, func(c *choices, _ Options) { c.HostEmbeddings = true }},
	{forCache, func(c *choices, o Options) {
		if o.AutoAdapterMode {
			c.AdapterMode = device.Separate
		}
	}},
	{forCache, limitPictures(pixels4K)},
	{forLargeStates, leanPools},
	{toFit, func(c *choices, o Options) { c.adapterSlots = cmp.Or(o.AdapterSlots, fewAdapterSlots) }},
	{toFit, leanPools},
	{toFit, limitPictures(pixels1080p)},
	{toFit, limitPrompts(16384)},
	{toFit, limitPrompts(8192)},
}

func leanPools(c *choices, _ Options) { c.leanPools = true }

// limitPrompts is for a model whose scratch space holds the longest prompt.
func limitPrompts(tokens int) func(*choices, Options) {
	return func(c *choices, o Options) {
		if uncut := o.family.BothWays || o.family.BlockMask; uncut && !o.PromptLimitGiven && o.Limits.PromptTokens == messages.DefaultLimits().PromptTokens {
			c.promptTokens = tokens
		}
	}
}

func limitPictures(pixels int) func(*choices, Options) {
	return func(c *choices, o Options) {
		if o.ImagePixels == 0 && !o.PixelLimitGiven && o.Limits.Pixels == messages.DefaultLimits().Pixels {
			c.picturePixels = pixels
		}
	}
}

// needs is what a rehearsal took, without a cache.
type needs struct {
	weights, all int64
	memory       memory
}

// noCache is true of a model that attends both ways.
func (n needs) noCache() bool { return n.memory.capacity.BothWays }

func (n needs) snapshot() int64 { return n.memory.bytes(snapshotPages, 1) }

// room is the memory that a model may have.
type room struct {
	info    device.Info
	free    int64 // before the device was opened
	allowed int64 // by the user
}

// unknown stands for a size that nothing bounds.
const unknown = math.MaxInt64 / 2

// left is below 0 when the model does not fit.
func (r room) left(n needs) int64 {
	return min(r.free-r.taken(n), r.allowed-n.all)
}

// taken counts only the weights on the CPU, whose other memory costs nothing until a job uses it.
func (r room) taken(n needs) int64 {
	if r.info.Kind == "cpu" {
		return n.weights
	}
	return n.all
}

// fit returns the first choices that leave enough, or else the leanest.
func (r room) fit(o Options, rehearse func(choices) (needs, error)) (choices, needs, error) {
	chosen := choices{Arrangement: device.Arrangement{AdapterMode: r.info.AdapterMode}, adapterSlots: cmp.Or(o.AdapterSlots, adapterSlots)}
	needed, err := rehearse(chosen)
	if err != nil {
		return chosen, needed, err
	}
	if needed.noCache() {
		o.CacheBytes = 0
	}
	for _, step := range concessions {
		wanted := max(o.CacheBytes, 0)
		switch {
		case step.reason == forLargeStates && !needed.memory.fewStates():
			continue
		case o.CacheBytes != AutoCache:
		case step.reason == forCache:
			wanted = needed.weights / 4
		case step.reason == forLargeStates:
			wanted = fewestStates * needed.snapshot()
		case needed.memory.fewStates():
			wanted = needed.snapshot()
		}
		leaner := chosen
		if step.make(&leaner, o); r.left(needed) >= wanted || leaner == chosen {
			continue
		}
		// A step can be impossible, as separate adapters are above some rank, or pinning on some hosts.
		if less, err := rehearse(leaner); err == nil && r.left(less) > r.left(needed) {
			chosen, needed = leaner, less
		}
	}
	return chosen, needed, nil
}

// autoCache leaves more to others where the memory is the host's.
func (r room) autoCache(n needs) int64 {
	spare := r.free - r.taken(n)
	share := max(spare/2, n.weights)
	switch {
	case r.free == unknown:
		share = maxCPUCache / 4
	case r.info.Kind == "cpu" && n.memory.stateless(): // its cache is soon full, whatever the jobs
		share = min(spare/8, maxCPUCache, max(n.weights/8, minCPUCache))
	case r.info.Kind == "cpu":
		share = min(spare/8, maxCPUCache)
	case r.info.SharesHostMemory:
		share = spare / 2
	}
	return max(min(share, r.left(n)), 1) // 0 would keep jobs from sharing anything, even through host memory
}
