package architecture

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/jsonconfig"
)

// Rotary is a rotary position embedding. It turns the first Size values of a head.
type Rotary struct {
	Size int     `json:"-"`
	Base float64 `json:"rope_theta"`
	// Scaling is "default", "proportional" or "llama3".
	Scaling string  `json:"rope_type"`
	Factor  float64 `json:"factor"`
	// Of "proportional", which turns only this share of the pairs.
	Share float64 `json:"partial_rotary_factor,omitempty"`
	// Of "llama3".
	LowFactor         float64 `json:"low_freq_factor"`
	HighFactor        float64 `json:"high_freq_factor"`
	OriginalPositions float64 `json:"original_max_position_embeddings"`
}

const proportional = "proportional"

// frequencies has each pair's turn for one position. Llama 3 slows the pairs that made fewer than
// LowFactor turns over its first context, leaves those that made more than HighFactor, and blends between.
func (r Rotary) frequencies() []float32 {
	frequencies := device.RotaryFrequencies(r.Base, r.Size/2)
	for i, frequency := range frequencies {
		switch r.Scaling {
		case proportional:
			if frequencies[i] /= float32(r.Factor); i >= int(r.Share*float64(r.Size))/2 {
				frequencies[i] = 0
			}
		case "llama3":
			turns := r.OriginalPositions * float64(frequency) / (2 * math.Pi)
			kept := min(max((turns-r.LowFactor)/(r.HighFactor-r.LowFactor), 0), 1)
			frequencies[i] = float32(float64(frequency) * (kept + (1-kept)/r.Factor))
		}
	}
	return frequencies
}

// rotarySettings are where config.json has them. Transformers 4 wrote rope_theta and rope_scaling.
type rotarySettings struct {
	Parameters        map[string]any `json:"rope_parameters"`
	Scaling           map[string]any `json:"rope_scaling"`
	Base              float64        `json:"rope_theta"`
	OriginalPositions float64        `json:"original_max_position_embeddings"`
}

// read overwrites the defaults in r. Where a file has two spellings, it prefers the one that Transformers does.
func (r *Rotary) read(file rotarySettings, fixed map[string]any) error {
	name, settings := "rope_parameters", file.Parameters
	if len(file.Scaling) > 0 {
		name, settings = "rope_scaling", file.Scaling
	}
	oldType, _ := settings["type"].(string)
	r.Base, r.Scaling = cmp.Or(file.Base, r.Base), cmp.Or(oldType, "default")
	text, _ := json.Marshal(settings) // it came from JSON
	if err := jsonconfig.Decode(text, r, fixed); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	r.Share = 0 // these models have it in their Size
	switch {
	case r.Base <= 0:
		return fmt.Errorf("rope_theta is %g, but must be positive", r.Base)
	case r.Scaling == "default":
		return nil
	case r.Scaling != "llama3":
		return fmt.Errorf(`%s: rope_type is %q, but s1q supports only "default" and "llama3"`, name, r.Scaling)
	}
	r.OriginalPositions = cmp.Or(file.OriginalPositions, r.OriginalPositions)
	if r.Factor < 1 || r.LowFactor <= 0 || r.HighFactor <= r.LowFactor || r.OriginalPositions <= 0 {
		return fmt.Errorf("%s: llama3 needs a factor of 1 or more, 0 < low_freq_factor < high_freq_factor, and original_max_position_embeddings", name)
	}
	return nil
}
