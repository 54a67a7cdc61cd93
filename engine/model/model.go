// Package model is Qwen3.5's forward pass, written once against device.Ops. It is not a public API.
package model

import (
	"errors"
	"fmt"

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
	language *language
	tower    *tower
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

	wishlist := &wishlist{device: dev, tensors: source.Tensors, options: options}
	m.language = newLanguage(scope{wishlist: wishlist, adapters: m.adapters}, config)
	if options.Capacity.Patches > 0 {
		m.layout.VisionHeads, m.layout.VisionHeadSize = config.Vision.Heads, config.Vision.Width/config.Vision.Heads
		m.tower = newTower(scope{wishlist, checkpoint.VisionPrefix, m.adapters[options.VisionAdapter:][:1]}, config)
	}
	if err := wishlist.makeMatrices(); err != nil {
		return nil, err
	}
	readOut, err := m.readOut()
	if err != nil {
		return nil, err
	}
	matrix, err := readOut.matrix(source)
	if err != nil {
		return nil, err
	}
	m.layout.Outputs = matrix.Shape[0]
	wishlist.values(&m.language.readOut, matrix)
	if err := wishlist.makeVectors(); err != nil {
		return nil, err
	}
	if err := wishlist.makeBuffers(); err != nil {
		return nil, err
	}
	return m, nil
}

func (o Options) check(config checkpoint.Config) error {
	if o.Capacity.Patches == 0 {
		return nil
	}
	if config.Vision == nil {
		return errors.New("the checkpoint is text-only: it has no vision tower for images")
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
	m.language.forward(ops, &m.language.tokens, 0, len(m.language.layers))
}

// Layers is the pass for a batch with these steps: Language, or a part of it.
func (m *Model) Layers(steps device.Steps) func(device.Ops) {
	if steps.To == 0 {
		return m.Language
	}
	return func(ops device.Ops) { m.language.forward(ops, &m.language.tracks[steps.Track], steps.From, steps.To) }
}

// TowerSteps counts the patch embedding, the blocks and the merger. It is 0 without a tower.
func (m *Model) TowerSteps() int {
	if m.tower == nil {
		return 0
	}
	return len(m.tower.steps)
}

// Tower is the pass over some of the tower's steps. An image batch must take all of them, in
// order, before the next one starts on its track.
func (m *Model) Tower(steps device.Steps) func(device.Ops) {
	return func(ops device.Ops) {
		buffers := &towerBuffers{m.tower.tracks[steps.Track], m.tower.scratch}
		for _, step := range m.tower.steps[steps.From:steps.To] {
			step.forward(ops, buffers)
		}
	}
}
