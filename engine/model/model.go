// Package model puts a checkpoint on a device, with its adapters and its read-out. It is not a public API.
package model

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/s1q/s1q/engine/architecture"
	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/device"
)

// Options says what to load.
type Options struct {
	// Adapters are loaded with the weights. A nil one is the base model, and so is none.
	Adapters []checkpoint.Adapter
	// VisionAdapter is the place among them of the one that is merged into the vision tower.
	VisionAdapter int
	// ReadOut is called as late as can be, so it may wait for a tokenizer that loads meanwhile.
	ReadOut func() (ReadOut, error)
	// Capacity bounds a batch. The vision tower is loaded only if Patches is above 0.
	Capacity device.Capacity
}

// Model is a checkpoint on a device.
type Model struct {
	device   device.Device
	readOut  func() (ReadOut, error)
	layout   device.Layout
	adapters []device.Adapter
	decoder  architecture.Decoder
	tower    *architecture.Tower // nil unless it is loaded
	// readOutRows is what readOut gave, on the device.
	readOutRows device.Vector
}

// Load makes the model's matrices, vectors and buffers. The caller goes on with the device's
// Reserve and Prepare, and may close the checkpoint.
func Load(dev device.Device, source *checkpoint.Checkpoint, options Options) (*Model, error) {
	config := source.Config
	m := &Model{device: dev, readOut: options.ReadOut, layout: config.Layout()}
	if len(options.Adapters) == 0 {
		options.Adapters = []checkpoint.Adapter{nil}
	}
	if err := options.check(config); err != nil {
		return nil, err
	}
	for _, changes := range options.Adapters {
		adapter, err := m.NewAdapter(source, changes)
		if err != nil {
			return nil, err
		}
		m.adapters = append(m.adapters, adapter)
	}

	l := &loader{device: dev, tensors: source.Tensors, capacity: options.Capacity, made: map[any]any{}}
	build := func(at stage) error {
		l.stage, l.adapters = at, m.adapters
		m.decoder = config.Decoder(l, options.Capacity.Uncut())
		if options.Capacity.Patches > 0 {
			m.layout.VisionHeads, m.layout.VisionHeadSize = config.Vision.Heads, config.Vision.HeadSize()
			l.adapters = m.adapters[options.VisionAdapter:][:1]
			m.tower = config.Tower(l)
		}
		return l.err
	}
	if err := build(matrices); err != nil {
		return nil, err
	}
	if err := m.loadReadOut(source); err != nil {
		return nil, err
	}
	if err := cmp.Or(build(vectors), build(buffers)); err != nil {
		return nil, err
	}
	return m, nil
}

func (m *Model) loadReadOut(source *checkpoint.Checkpoint) error {
	readOut, err := m.readOut()
	if err != nil {
		return err
	}
	matrix, err := readOut.matrix(source)
	if err != nil {
		return err
	}
	if m.layout.Outputs = matrix.Shape[0]; len(readOut.Tokens) == 0 {
		m.layout.LogitCap = 0
	}
	m.readOutRows, err = m.device.NewVector(matrix)
	return loading(matrix.Name, err)
}

func (o Options) check(config checkpoint.Config) error {
	if o.Capacity.Patches == 0 {
		return nil
	}
	if config.Vision == nil {
		return errors.New("the checkpoint is text-only: it has no vision tower for images")
	}
	if o.Capacity.Merge != config.Vision.Merge {
		return fmt.Errorf("the capacity is for a Merge of %d, and the vision tower's is %d", o.Capacity.Merge, config.Vision.Merge)
	}
	if o.VisionAdapter < 0 || o.VisionAdapter >= len(o.Adapters) {
		return fmt.Errorf("the vision tower needs adapter %d, but there are %d", o.VisionAdapter, len(o.Adapters))
	}
	return nil
}

// Layout is for the device's Footprint and Reserve.
func (m *Model) Layout() device.Layout {
	return m.layout
}

// Adapters has a handle for each of Options.Adapters.
func (m *Model) Adapters() []device.Adapter {
	return m.adapters
}

// Language is the pass from tokens to the read rows' outputs.
func (m *Model) Language(ops device.Ops) {
	m.decoder.Forward(ops, device.Steps{}, m.readOutRows)
}

// Layers is the pass for a batch with these steps: Language, or a part of it.
func (m *Model) Layers(steps device.Steps) func(device.Ops) {
	return func(ops device.Ops) { m.decoder.Forward(ops, steps, m.readOutRows) }
}

// Run computes a batch. A row of a sequence that asks for its Normalizer has that after its outputs.
func (m *Model) Run(batch *device.Batch) ([][]float32, error) {
	outputs, err := m.device.Run(batch, m.Layers(batch.Steps))
	for _, logits := range outputs {
		m.layout.Cap(logits)
	}
	var asking []int
	row := 0
	for i := range batch.Sequences {
		for range batch.Sequences[i].Reads {
			if batch.Sequences[i].Normalizer {
				asking = append(asking, row)
			}
			row++
		}
	}
	paused := batch.Steps.To > 0 && batch.Steps.To < m.layout.Steps
	if err != nil || asking == nil || paused {
		return outputs, err
	}
	head, reads := m.decoder.Head()
	sums, err := m.device.LogSumExp(reads, head, asking)
	for i, sum := range sums {
		outputs[asking[i]] = append(outputs[asking[i]], sum)
	}
	return outputs, err
}

// TowerSteps counts the patch embedding, the blocks and the merger. It is 0 without a tower.
func (m *Model) TowerSteps() int {
	if m.tower == nil {
		return 0
	}
	return m.tower.Steps()
}

// WholeTower is the pass over all of them, or nil without a tower.
func (m *Model) WholeTower() func(device.Ops) {
	if m.tower == nil {
		return nil
	}
	return m.Tower(device.Steps{To: m.TowerSteps()})
}

// Tower is the pass over some of the tower's steps. An image batch must take all of them, in
// order, before the next one starts on its track.
func (m *Model) Tower(steps device.Steps) func(device.Ops) {
	return func(ops device.Ops) { m.tower.Forward(ops, steps) }
}
