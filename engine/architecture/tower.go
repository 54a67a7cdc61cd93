package architecture

import "github.com/s1q/s1q/engine/device"

// Tower turns pixels into image tokens. It may pause after any step: all that the next one needs
// is the residual, and the update that has yet to be added to it. Each track has its own of those.
// No other buffer holds anything from one step to the next.
type Tower struct {
	steps  []towerStep
	tracks [device.Tracks]towerTrack
}

type towerStep func(ops device.Ops, residual, update device.Buffer)

type towerTrack struct {
	residual, update device.Buffer // patch rows
}

func newTower(s scope, width int, steps []towerStep) *Tower {
	t := &Tower{steps: steps}
	for track := range device.Track(device.Tracks) {
		t.tracks[track] = towerTrack{
			residual: s.trackBuffer("residual", track, device.PatchRows, width),
			update:   s.trackBuffer("update", track, device.PatchRows, width),
		}
	}
	return t
}

// Steps counts the patch embedding, the blocks and the merger.
func (t *Tower) Steps() int { return len(t.steps) }

// Forward takes an image batch through some of the steps.
func (t *Tower) Forward(ops device.Ops, steps device.Steps) {
	track := t.tracks[steps.Track]
	for _, step := range t.steps[steps.From:steps.To] {
		step(ops, track.residual, track.update)
	}
}

func layerNorm(s scope, module string, width int, epsilon float32) device.LayerNorm {
	s = s.within(module)
	return device.LayerNorm{Weight: s.vector("weight", width), Bias: s.vector("bias", width), Epsilon: epsilon}
}

func biased(s scope, name string, shape ...int) device.Matrix {
	return s.matrix(device.ForLinear, Module{Name: name, Shape: shape, Bias: true})
}

func unbiased(s scope, name string, shape ...int) device.Matrix {
	return s.matrix(device.ForLinear, Module{Name: name, Shape: shape})
}
