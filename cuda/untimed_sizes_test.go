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
		capacity := device.Capacity{Patches: rapid.IntRange(1, 1<<17).Draw(t, "capacity"), Merge: rapid.IntRange(2, 3).Draw(t, "merge")}
		track := capacity.OnTrack(device.Track(rapid.IntRange(0, device.Tracks-1).Draw(t, "track")))
		patches := rapid.IntRange(1, track.Patches).Draw(t, "patches")
		padded, merged := paddedPatches(patches, capacity), capacity.MergedPatches()
		if padded < patches || padded > paddedCapacity(track).Patches || padded%(merged*bandRows) != 0 {
			t.Errorf("%d patches were padded to %d, on a track for %d", patches, padded, paddedCapacity(track).Patches)
		}
		if !slices.Contains(towerRows(device.PatchRows, capacity), padded) ||
			!slices.Contains(towerRows(device.MergedRows, capacity), padded/merged) {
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
