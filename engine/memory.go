package engine

import (
	"cmp"
	"fmt"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/batch"
	"github.com/s1q/s1q/engine/internal/cache"
	"github.com/s1q/s1q/engine/internal/picture"
	"github.com/s1q/s1q/messages"
)

const (
	// Working states serve the prompts in flight: those split between passes, and the prefixes that
	// others wait for. Two would do, but batches would then be poorly filled. Where states are large
	// there are fewer, within workingBytes, and the cache spares them: see few_states.go there.
	usualStates, fewestStates = 20, 4
	workingBytes              = 3584 << 20
	// snapshotPages are enough beside each of the cache's states, however large those are.
	snapshotPages = 64
)

// memory divides the device's memory between work in flight and the cache.
type memory struct {
	capacity   device.Capacity
	footprint  device.Footprint
	cacheBytes int64 // reserved
	leanPools  bool
	// picturePixels is set where the device has room for smaller pictures than the limits allow.
	picturePixels int
	// wholePictures says that no pass may end inside a picture.
	wholePictures bool
}

func newMemory(options Options, layout device.Layout, seesImages bool, plan MemoryPlan) memory {
	m := memory{cacheBytes: plan.CacheBytes, leanPools: plan.choices.leanPools, picturePixels: plan.choices.picturePixels}
	options.ImagePixels = cmp.Or(m.picturePixels, options.ImagePixels)
	options.Limits.PromptTokens = cmp.Or(plan.choices.promptTokens, options.Limits.PromptTokens)
	m.capacity = capacity(options, seesImages)
	if m.wholePictures = seesImages && layout.PicturesBothWays && !m.capacity.Uncut(); m.wholePictures {
		// A pass holds a picture with the text before it in its first block, and small jobs beside that.
		pass := options.pictureLimits().MostTokens() + device.BlockTokens - 1 + options.BatchTokens/4
		m.capacity.Tokens = max(m.capacity.Tokens, device.Grid{}.Blocks(pass)*device.BlockTokens)
	}
	return m
}

// admit refuses a picture that the tower has no room for.
func (m *memory) admit(p *picture.File) error {
	most := m.capacity.Rows(device.MergedRows)
	if m.wholePictures {
		most = min(most, m.capacity.Tokens-device.BlockTokens+1)
	}
	switch {
	case p.Tokens() <= most:
		return nil
	case m.picturePixels > 0:
		return messages.Errorf(messages.CodeTooLarge,
			"%s: the image takes %d tokens, and this worker has the memory for %d; send a smaller one, or set image_pixels to %d to have it shrunk",
			p.Name, p.Tokens(), most, m.picturePixels)
	default:
		return messages.Errorf(messages.CodeTooLarge, "%s: the image takes %d tokens, and the limit is %d", p.Name, p.Tokens(), most)
	}
}

// admitPrompt refuses one that is within the limit, where the device has room only for shorter ones.
func (m *memory) admitPrompt(question *messages.Question, tokens int) error {
	if most := m.capacity.PromptTokens; tokens > most {
		return messages.Errorf(messages.CodeTooLarge, "questions.%.48q: the prompt has %d tokens, and this worker has the memory for %d", question.Key, tokens, most)
	}
	return nil
}

// RoomForPictures says, for operators, which pictures the device has the memory for. It is empty
// without a tower.
func (e *Engine) RoomForPictures() string {
	switch {
	case e.memory.capacity.Patches == 0:
		return ""
	case e.memory.picturePixels == 0:
		return "all within the limits"
	}
	return fmt.Sprintf("up to %d tokens", e.memory.capacity.Rows(device.MergedRows))
}

// bytes is the size of pages and states, with the feature rows that a snapshot may hold.
func (m *memory) bytes(pages, states int) int64 {
	return int64(pages)*m.footprint.Page + int64(states)*(m.footprint.State+int64(m.tailRows())*m.footprint.FeatureRow)
}

func (m *memory) tailRows() int {
	if m.capacity.Patches == 0 {
		return 0
	}
	return cache.TailRows
}

// stateless is true of a model with no recurrent state and no window, whose states are only a record.
func (m *memory) stateless() bool { return m.footprint.State == 0 }

// fewStates is true of a model whose states are too large to have the usual number.
func (m *memory) fewStates() bool { return usualStates*m.footprint.State > workingBytes }

func (m *memory) workingStates() int {
	states := usualStates
	switch {
	case m.stateless(): // they cost nothing, so every prompt of a pass may resume and save
		return states + 2*m.capacity.Sequences
	case m.fewStates():
		states = max(int(workingBytes/m.footprint.State), fewestStates)
	}
	if m.leanPools {
		return max(states*2/5, fewestStates/2)
	}
	return states
}

// budget gives two thirds of a cache to states. On the 4B that leaves 800 tokens of pages for
// each, about what an agent's prompts have in common. Large states get more.
func (m *memory) budget(cacheBytes int64) cache.Budget {
	if cacheBytes < m.bytes(1, 1) || m.capacity.BothWays {
		return cache.Budget{}
	}
	if m.stateless() {
		pages := int(cacheBytes / m.bytes(1, 1))
		return cache.Budget{States: pages, Pages: pages}
	}
	states := int(max(cacheBytes/3*2/m.bytes(0, 1), cacheBytes/m.bytes(snapshotPages, 1), 1))
	return cache.Budget{States: states, Pages: int((cacheBytes - m.bytes(0, states)) / m.footprint.Page)}
}

// pools has room for the cache, the largest prompt, and the spare.
func (m *memory) pools(cacheBytes int64) device.Pools {
	budget, spare := m.budget(cacheBytes), m.spare()
	states := m.workingStates() + budget.States
	promptRows := min(messages.MaxImages*m.capacity.Rows(device.MergedRows), m.capacity.PromptTokens)
	if m.capacity.BothWays {
		return device.Pools{FeatureRows: promptRows + spare.FeatureRows}
	}
	return device.Pools{
		Pages:       m.promptPages() + spare.Pages + budget.Pages,
		States:      states,
		FeatureRows: promptRows + spare.FeatureRows + states*m.tailRows(),
	}
}

func (m *memory) promptPages() int {
	return max(m.capacity.PromptTokens/device.BlockTokens+1, m.capacity.PromptBlocks())
}

// spare is for the prompts that run beside the largest.
func (m *memory) spare() cache.Spare {
	pages := m.capacity.Tokens/device.BlockTokens + m.capacity.Sequences
	if !m.leanPools {
		pages = max(pages, m.promptPages()/2)
	}
	return cache.Spare{Pages: pages, FeatureRows: m.capacity.Rows(device.MergedRows), FewStates: m.fewStates()}
}

// schedule uses no more than was reserved, since rounding can give a smaller cache more pages.
func (m *memory) schedule(cacheBytes int64, batchTokens int) batch.Config {
	config := batch.Config{
		Capacity: m.capacity, Pools: m.pools(cacheBytes), Budget: m.budget(cacheBytes), Spare: m.spare(), Isolate: cacheBytes == 0,
		Stateless: m.stateless(),
	}
	if config.Capacity.Tokens = batchTokens; m.wholePictures {
		config.PicturePass = m.capacity.Tokens
	}
	excess := max(config.Pools.Pages-m.pools(m.cacheBytes).Pages, 0)
	config.Pools.Pages -= excess
	config.Budget.Pages -= excess
	return config
}
