package cpu

import "github.com/s1q/s1q/engine/device"

// windowBatch is what a batch's sliding layers share. The lists have an entry for each sequence.
type windowBatch struct {
	reach  [][]device.TokenRange
	blocks [][]device.WindowBlock
	copies []device.WindowCopy
}

func newWindowBatch(layout device.Layout, batch *device.Batch) (w windowBatch) {
	if layout.Window.Layers == 0 {
		return w
	}
	for i := range batch.Sequences {
		w.reach = append(w.reach, layout.Reach(&batch.Sequences[i]))
	}
	w.blocks, w.copies = layout.Window.Locate(batch)
	return w
}

func windowLayerFloats(layout device.Layout) int {
	return layout.Window.KVHeads * pageHeadFloats(layout.Window.Heads)
}

// windowBlock is one layer's share of a block: a keyBlock for each head.
func (d *Device) windowBlock(at device.WindowBlock, layer int) []float32 {
	size := windowLayerFloats(d.layout)
	if at < 0 {
		return d.scratch.windowKeys[int(^at)*size:][:size]
	}
	return d.pools.states.Values[(int(at)*d.layout.Window.Layers+layer)*size:][:size]
}

func (p *pass) saveWindows(layer int) {
	p.each(len(p.window.copies), func(_ *thread, i int) {
		copy(p.windowBlock(p.window.copies[i].To, layer), p.windowBlock(p.window.copies[i].From, layer))
	})
}
