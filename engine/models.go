package engine

import (
	"errors"

	"github.com/s1q/s1q/messages/catalog"
)

// ErrModelGone is Decide's error for a model that is no longer among Models. It is no fault of the
// job or of the engine.
var ErrModelGone = errors.New("the model is no longer served here")

// Model is one set of weights that the engine answers with.
type Model = catalog.Model

// Models lists what is served now, starting with the model that the engine was opened with.
func (e *Engine) Models() []Model {
	precision := "bf16"
	if e.device.Info().Kind == "cpu" {
		precision = "fp32"
	}
	return []Model{{Name: e.options.Name, Aliases: e.options.Aliases, Kinds: e.Kinds(), Family: "cua-s1", Precision: precision}}
}
