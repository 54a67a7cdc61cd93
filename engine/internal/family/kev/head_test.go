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

func savedHead(t *testing.T) torchfile.Dict {
	saved, err := torchfile.Read(os.DirFS(inputtest.Path("torch")), "kev-bf16.pt")
	if err != nil {
		t.Fatal(err)
	}
	return saved
}

var withAdapter = fstest.MapFS{checkpoint.AdapterConfigFile: {}}

func TestAKevIsServedInThePrecisionsThatItsAuthorServes(t *testing.T) {
	for weights, folder := range map[string]fstest.MapFS{"lora": withAdapter, "full": {}} {
		for precision, served := range map[string]bool{"bf16": true, "fp32": true, "fp8": false} {
			saved := savedHead(t)
			saved["weights"], saved["weights_dtype"] = weights, precision
			if f, err := Read(folder, saved); (err == nil) != served || served && (f.Base != "") != (weights == "lora") {
				t.Errorf("%s weights in %s gave %+v, %v", weights, precision, f, err)
			}
		}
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
		saved := savedHead(t)
		saved[key] = c.value
		if _, err := Read(withAdapter, saved); (err != nil) != c.refused || c.refused && !strings.Contains(err.Error(), key) {
			t.Errorf("%s gave %v", key, err)
		}
	}
}
