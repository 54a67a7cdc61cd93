//go:build cgo && linux

package cuda

// #include "abi.h"
import "C"

import (
	"slices"

	"github.com/s1q/s1q/engine/device"
)

// maxTowerGraphs bounds the tower's graphs, which are recorded as image sizes turn up.
const maxTowerGraphs = 64

type graphKey struct {
	merged          device.Adapter
	tokens, patches int
	steps           device.Steps
}

type graphs struct {
	off      bool
	recorded map[graphKey]C.S1qGraph
	towers   []graphKey // least recently used first
}

// Prepare chooses each product's algorithm and records the language pass at every padded size.
func (d *Device) Prepare(adapters []device.Adapter, language, tower func(device.Ops)) error {
	merged := adapters
	if d.options.Separate {
		merged = []device.Adapter{nil} // one set of graphs serves them all
		d.reserveShrunk(language, tower)
		for _, adapter := range adapters {
			if a, separate := adapter.(*separateAdapter); separate {
				d.expect(a)
			}
		}
	}
	d.selectAlgorithms(d.surveyProducts(merged, language, tower))
	d.dropStaging()
	d.dropGraphs()
	for _, adapter := range merged {
		for _, size := range d.text.sizes {
			d.record(graphKey{merged: adapter, tokens: size.tokens}, d.languagePass(adapter, size), language)
		}
	}
	d.synchronize()
	return d.err
}

// Run computes a language batch.
func (d *Device) Run(batch *device.Batch, language func(device.Ops)) ([][]float32, error) {
	if d.err != nil {
		return nil, d.err
	}
	size, err := d.sendText(batch)
	if err != nil {
		return nil, err
	}
	merged := d.mergedIn(batch.Sequences[0].Adapter)
	if p := d.languagePass(merged, size); batch.Steps.To == 0 && size.tokens <= d.capacity.Tokens {
		d.execute(graphKey{merged: merged, tokens: size.tokens}, p, language)
	} else {
		// A long prompt's kernels outlast their launches, so a graph would gain nothing.
		p.run(language)
		d.synchronize()
	}
	return d.text.results(d.layout.Outputs), d.err
}

// RunTower computes some steps of the vision tower.
func (d *Device) RunTower(batch *device.ImageBatch, tower func(device.Ops)) error {
	if d.err != nil {
		return d.err
	}
	patches, err := d.sendImages(batch)
	if err != nil {
		return err
	}
	key := graphKey{merged: d.mergedIn(batch.Images[0].Adapter), patches: patches, steps: batch.Steps}
	d.execute(key, d.towerPass(key.merged, patches), tower)
	d.touchTower(key)
	return d.err
}

// mergedIn is the adapter whose weights and graphs a batch runs with, given any one of its own.
// Merged adapters take turns in the only slot, so a batch cannot have two.
func (d *Device) mergedIn(adapter device.Adapter) device.Adapter {
	if d.options.Separate {
		return nil
	}
	return adapter
}

func (d *Device) execute(key graphKey, p *pass, model func(device.Ops)) {
	if _, known := d.graphs.recorded[key]; !known {
		d.record(key, p, model)
	}
	if graph, recorded := d.graphs.recorded[key]; recorded {
		call(d, &entry.replay, &graph)
		d.replays.Add(1)
	} else {
		p.run(model)
	}
	d.synchronize()
}

// record captures a pass. After one failure nothing more is captured, and what is missing runs
// kernel by kernel.
func (d *Device) record(key graphKey, p *pass, model func(device.Ops)) {
	if d.graphs.off || d.err != nil {
		return
	}
	var graph C.S1qGraph
	err := d.attempt(func() {
		call(d, &entry.begin_capture, &C.S1qNothing{})
		p.run(model)
	})
	if ending := d.attempt(func() { call(d, &entry.end_capture, &graph) }); err == nil {
		err = ending
	}
	if err != nil {
		d.freeGraph(graph)
		d.graphs.off = true
		d.options.Log.Warn().Err(err).Msg("a CUDA Graph could not be captured: capture is now off")
		return
	}
	d.graphs.recorded[key] = graph
}

func (d *Device) touchTower(key graphKey) {
	g := &d.graphs
	if _, recorded := g.recorded[key]; !recorded {
		return
	}
	g.towers = append(slices.DeleteFunc(g.towers, func(other graphKey) bool { return other == key }), key)
	if len(g.towers) > maxTowerGraphs {
		d.freeGraph(g.recorded[g.towers[0]])
		delete(g.recorded, g.towers[0])
		g.towers = slices.Delete(g.towers, 0, 1)
	}
}

func (d *Device) freeGraph(graph C.S1qGraph) {
	if graph.graph != 0 {
		call(d, &entry.free_graph, &graph)
	}
}

func (d *Device) dropGraphs() {
	for _, graph := range d.graphs.recorded {
		d.freeGraph(graph)
	}
	d.graphs.recorded, d.graphs.towers = map[graphKey]C.S1qGraph{}, nil
}
