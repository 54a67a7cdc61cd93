package checkpoint

import (
	"regexp"
	"strings"

	"github.com/s1q/s1q/engine/architecture"
)

// Tensors go by the names that their architecture gives them.
const (
	Embeddings   = architecture.Embeddings
	OutputHead   = architecture.OutputHead
	VisionPrefix = architecture.VisionPrefix
)

// wrappers are the modules that trainers and servers put around the model, in any order and number.
var wrappers = regexp.MustCompile(`^((model|language_model)\.)+`)

// published undoes how Transformers renames Gemma 4 12B's modules as it loads them. Adapters have the new names.
var published = strings.NewReplacer(
	"embed_vision.multimodal_embedder.", "embed_vision.", "embed_vision.patch_", "vision_embedder.patch_", "embed_vision.pos_", "vision_embedder.pos_")

// shortName also drops the name that torch.compile gives to whatever it wraps.
func shortName(stored string) string {
	return published.Replace(wrappers.ReplaceAllString(strings.ReplaceAll(stored, "_orig_mod.", ""), ""))
}
