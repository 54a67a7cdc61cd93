package cpu

import (
	"errors"
	"strings"
	"testing"

	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
	"github.com/s1q/s1q/engine/device"
)

func TestABadBatchIsAnError(t *testing.T) {
	r := newRig(t, New(2), checkpointtest.Open(t, checkpointtest.Small(), 1), 128, 0)
	for name, test := range map[string]struct {
		spoil func(*device.Sequence)
		want  string
	}{
		"token":        {func(s *device.Sequence) { s.Tokens[1] = 1024 }, "outside the vocabulary"},
		"page":         {func(s *device.Sequence) { s.Pages[0] = device.Page(r.counts.Pages) }, "out of range"},
		"state":        {func(s *device.Sequence) { s.Saves = []device.Save{{Boundary: 64, State: -1}} }, "out of range"},
		"feature":      {func(s *device.Sequence) { s.Images = []device.FeatureRun{{Count: 1}} }, "out of range"},
		"boundary":     {func(s *device.Sequence) { s.Saves = []device.Save{{Boundary: 128}} }, "cannot save at 128"},
		"start":        {func(s *device.Sequence) { s.Start = 3 }, "inside a block"},
		"read":         {func(s *device.Sequence) { s.Reads = []int{70} }, "cannot read"},
		"no tokens":    {func(s *device.Sequence) { s.Tokens = nil }, "empty"},
		"a long batch": {func(s *device.Sequence) { s.Tokens = make([]int32, 129) }, "outside the capacity"},
	} {
		r.reset()
		sequence := r.prompt(make([]int32, 70))
		test.spoil(&sequence)
		_, err := r.Run(&device.Batch{Sequences: []device.Sequence{sequence}}, r.model.Language)
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want an error with %q", name, err, test.want)
		}
	}
}

func TestAClosedDeviceRefusesWork(t *testing.T) {
	r := newRig(t, New(1), checkpointtest.Open(t, checkpointtest.Small(), 1), 64, 0)
	must(t, r.Close())
	_, err := r.Run(&device.Batch{Sequences: []device.Sequence{r.prompt([]int32{1})}}, r.model.Language)
	if !errors.Is(err, errClosed) || r.Stats().UsedBytes != 0 {
		t.Errorf("got %v, with %d bytes in use", err, r.Stats().UsedBytes)
	}
}
