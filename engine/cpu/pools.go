package cpu

import (
	"github.com/s1q/s1q/engine/cpu/internal/kernel"
	"github.com/s1q/s1q/engine/device"
)

const (
	block = device.BlockTokens

	recurrentFloats = len(kernel.DeltaState{})
	convolutionRows = device.ConvolutionWidth - 1
)

// pools is the memory that outlives a batch. Each row is one entry.
type pools struct {
	pages    kernel.Rows // [layer][KV head] of a keyBlock
	states   kernel.Rows // [layer] of [value head][key][value], then [convolutionRows][channel]; or [slot][layer][KV head] of a keyBlock
	features kernel.Rows
}

// scratch is what operations share between their threads.
type scratch struct {
	shrunk     []float32 // [row][rank], part after part
	queries    []float32 // normalised, rotated and scaled
	wholeKeys  []float32 // one layer of a batch that attends both ways: [span][KV head] of a keyBlock
	windowKeys []float32 // the same for one sliding layer of any batch
	visionKeys []float32 // [head][block] of a keyBlock
}

func pageHeadFloats(heads device.Heads) int { return 2 * block * heads.HeadSize }

// headAt is one of the keyBlocks that lie side by side in values.
func headAt(values []float32, heads device.Heads, place int) keyBlock {
	return values[place*pageHeadFloats(heads):][:pageHeadFloats(heads)]
}

func stateLayerFloats(layout device.Layout) int {
	return layout.ValueHeads*recurrentFloats + convolutionRows*layout.ConvolutionChannels()
}

// Footprint implements device.Device.
func (d *Device) Footprint(layout device.Layout) device.Footprint {
	return device.Footprint{
		Page:       floatBytes * int64(layout.AttentionLayers*layout.KVHeads*pageHeadFloats(layout.Heads)),
		State:      floatBytes * int64(layout.DeltaLayers*stateLayerFloats(layout)+layout.Window.Slots()*layout.Window.Layers*windowLayerFloats(layout)),
		FeatureRow: floatBytes * int64(layout.Hidden),
	}
}

// Reserve implements device.Device.
func (d *Device) Reserve(layout device.Layout, capacity device.Capacity, counts device.Pools) error {
	d.layout, d.capacity, d.reserved = layout, capacity, true
	d.residents = device.NewResidents(capacity.Slots)
	pool := func(entries int, entryBytes int64) kernel.Rows {
		stride := int(entryBytes / floatBytes)
		return kernel.Rows{Values: d.memory.floats(entries * stride), Stride: stride}
	}
	footprint := d.Footprint(layout)
	d.pools = pools{
		pages:    pool(counts.Pages, footprint.Page),
		states:   pool(counts.States, footprint.State),
		features: pool(counts.FeatureRows, footprint.FeatureRow),
	}

	tokens := capacity.Rows(device.TokenRows)
	visionWidth := layout.VisionHeads * paddedVisionHead(layout)
	d.scratch = scratch{
		shrunk:     d.memory.floats(max(tokens, capacity.Patches) * d.mostParts * capacity.Slots * device.SlotRank),
		queries:    d.memory.floats(max(tokens*layout.QueryHeads*max(layout.HeadSize, layout.Window.HeadSize), capacity.Patches*visionWidth)),
		windowKeys: d.memory.floats((tokens/block + 2*capacity.Sequences) * windowLayerFloats(layout)),
		visionKeys: d.memory.floats(2 * (capacity.Patches + capacity.Images*block) * visionWidth),
	}
	if capacity.BothWays {
		d.scratch.wholeKeys = d.memory.floats((tokens/block + capacity.Sequences) * layout.KVHeads * pageHeadFloats(layout.Heads))
	}
	for _, t := range d.threads {
		t.reserve(&d.memory, max(capacity.PromptBlocks()*block, tokens, capacity.Patches))
	}
	return d.memory.err
}

func (d *Device) page(page device.Page, layer, head int) keyBlock {
	return headAt(d.pools.pages.Row(int(page), d.pools.pages.Stride), d.layout.Heads, layer*d.layout.KVHeads+head)
}

// layerState is one delta-rule layer's share of a state.
type layerState struct {
	recurrent   []float32
	convolution kernel.Rows
}

func (d *Device) state(state device.State, layer int) layerState {
	size, recurrent := stateLayerFloats(d.layout), d.layout.ValueHeads*recurrentFloats
	values := d.pools.states.Row(int(state), d.pools.states.Stride)[layer*size:][:size]
	return layerState{values[:recurrent], kernel.Rows{Values: values[recurrent:], Stride: d.layout.ConvolutionChannels()}}
}

func (s layerState) head(head int) *kernel.DeltaState {
	return (*kernel.DeltaState)(s.recurrent[head*recurrentFloats:])
}

func (d *Device) feature(row device.FeatureRow) []float32 {
	return d.pools.features.Row(int(row), d.layout.Hidden)
}
