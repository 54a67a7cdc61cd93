//go:build cgo && linux

package cuda

import (
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
	"github.com/s1q/s1q/engine/device"
)

func TestEveryPassOfTheTowerHasACheckedSize(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		capacity := device.Capacity{Patches: device.MergedPatches * rapid.IntRange(1, 32768).Draw(t, "capacity")}
		padded := paddedPatches(rapid.IntRange(1, capacity.Patches).Draw(t, "patches"), capacity)
		if !slices.Contains(towerRows(device.PatchRows, capacity), padded) ||
			!slices.Contains(towerRows(device.MergedRows, capacity), padded/device.MergedPatches) {
			t.Errorf("%d patches are not among the sizes", padded)
		}
	})
}

func TestAnAlgorithmThatFailsAboveTheTimedSizesIsReplaced(t *testing.T) {
	capacity := device.Capacity{Tokens: 256, Sequences: 4, PromptTokens: 512, Patches: 12288, Images: 3}
	l := load(t, Options{NoGraphs: true}, checkpointtest.Small(), capacity)
	threeScreens := func() []uint16 {
		random := rand.New(rand.NewPCG(1, 2))
		const tokens = 880
		l.encode(device.Steps{To: l.model.TowerSteps()}, picture(random, 1280, 704, 0), picture(random, 1280, 704, tokens), picture(random, 1280, 704, 2*tokens))
		return download[uint16](l.Device, l.pools.features.data, 3*tokens*l.layout.Hidden)
	}
	want := threeScreens()

	products := l.surveyProducts(l.model.Adapters(), l.model.Language, l.model.Tower(device.Steps{To: l.model.TowerSteps()}))
	broken := 0
	for shape, use := range products {
		if use.kind == device.PatchRows {
			timed := slices.DeleteFunc(l.algorithms[shape], func(a algorithm) bool { return a.Rows > 8192 })
			l.algorithms[shape] = append(timed, algorithm{Rows: capacity.Patches})
			broken += (capacity.Patches - 8192) / 512
		}
	}
	if replaced := l.checkUntimedSizes(products); replaced != broken || broken == 0 {
		t.Errorf("%d choices were replaced, of %d that were broken", replaced, broken)
	}
	if !slices.Equal(threeScreens(), want) {
		t.Error("the features changed")
	}
}
