package engine

import (
	"errors"

	"github.com/s1q/s1q/messages"
)

// ErrModelGone is Decide's error for a model that is no longer among Models. It is no fault of the
// job or of the engine.
var ErrModelGone = errors.New("the model is no longer served here")

// Model is one set of weights that the engine answers with.
type Model struct {
	Name  string // NAME@REVISION, to which results add ":text" or ":multimodal"
	Kinds []messages.Kind
}

// Models lists what is served now, starting with the model that the engine was opened with.
func (e *Engine) Models() []Model {
	return []Model{{Name: e.options.Name, Kinds: e.Kinds()}}
}
