//go:build cgo && linux

package cuda

import (
	"strings"
	"testing"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/model"
)

func TestFP8NeedsACardThatHasIt(t *testing.T) {
	for capability, has := range map[[2]int]bool{{8, 0}: false, {8, 6}: false, {8, 9}: true, {9, 0}: true, {12, 0}: true} {
		if err := checkFP8("the card", capability[0], capability[1]); (err == nil) != has {
			t.Errorf("compute capability %v: %v", capability, err)
		}
	}
}

// weightBytes is what a simulated card gives up for a text model with one merged adapter.
func weightBytes(t *testing.T, options Options, config checkpoint.Config) (float64, error) {
	d, source := Simulate(options, 1<<40), checkpointtest.Open(t, config, 1)
	defer func() { must(t, d.Close()) }()
	before := d.Stats().FreeBytes
	_, err := model.Load(d, source.Checkpoint, model.Options{
		Adapters: []checkpoint.Adapter{source.Text}, ReadOut: model.RowsOf(checkpointtest.Letters()), Capacity: device.Capacity{Tokens: block, Sequences: 1},
	})
	d.(rehearsal).dropStaging()
	return float64(before - d.Stats().FreeBytes), err
}

func TestFP8WeightsTakeLessOfTheCard(t *testing.T) {
	for _, onHost := range []bool{false, true} {
		bf16, err := weightBytes(t, Options{HostEmbeddings: onHost}, checkpointtest.Size4B())
		must(t, err)
		fp8, err := weightBytes(t, Options{HostEmbeddings: onHost, FP8: true}, checkpointtest.Size4B())
		must(t, err)
		if t.Logf("embeddings on the host %t: %.2f GiB over %.2f is %.3f", onHost, fp8/(1<<30), bf16/(1<<30), fp8/bf16); fp8 > 0.62*bf16 {
			t.Error("that is more than 0.62")
		}
	}
}

func TestFP8RefusesTooWideAnInput(t *testing.T) {
	config := checkpointtest.Small()
	config.MLP = 32832
	if _, err := weightBytes(t, Options{FP8: true}, config); err == nil || !strings.Contains(err.Error(), "down_proj") || !strings.Contains(err.Error(), "×32832") {
		t.Errorf("got %v, want an error that names the matrix and its shape", err)
	}
}
