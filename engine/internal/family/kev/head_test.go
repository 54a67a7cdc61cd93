package kev

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/internal/inputtest"
	"github.com/s1q/s1q/engine/internal/torchfile"
)

func TestAnAdapterThatWasTrainedInBF16IsServed(t *testing.T) {
	saved, err := torchfile.Read(os.DirFS(inputtest.Path("torch")), "kev-bf16.pt")
	if err != nil {
		t.Fatal(err)
	}
	f, err := Read(fstest.MapFS{checkpoint.AdapterConfigFile: {}}, saved)
	if err != nil || f.Base == "" {
		t.Errorf("got %+v, %v", f, err)
	}
}

func TestAKeyThatKevDoesNotWriteIsRefusedByName(t *testing.T) {
	for key, c := range map[string]struct {
		value   any
		refused bool
	}{
		"input_format": {"chat", true}, "head_residual_dim": {int64(64), true}, "multimodal": {true, true},
		"use_case_temperatures": {torchfile.Dict{"mail": 2.0}, true}, "Temperature": {2.0, true},
		"interpolation": {torchfile.Dict{"alpha": 0.5}, false}, "base_repointed_from": {"lab/base", false}, "unset": {nil, false},
	} {
		saved, err := torchfile.Read(os.DirFS(inputtest.Path("torch")), "kev-bf16.pt")
		if err != nil {
			t.Fatal(err)
		}
		saved[key] = c.value
		if _, err := Read(fstest.MapFS{checkpoint.AdapterConfigFile: {}}, saved); (err != nil) != c.refused || c.refused && !strings.Contains(err.Error(), key) {
			t.Errorf("%s gave %v", key, err)
		}
	}
}
