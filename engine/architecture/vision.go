package architecture

import (
	"fmt"
	"slices"
	"strings"

	"github.com/s1q/s1q/engine/device"
)

// visionMultiple is smaller than widthMultiple, since no gated product reads the tower's widths.
const visionMultiple = 16

// VisionConfig holds the sizes of the vision tower, under the names that Qwen3.5's config.json gives them.
type VisionConfig struct {
	Depth     int `json:"depth"`
	Width     int `json:"hidden_size"`
	MLP       int `json:"intermediate_size"`
	Heads     int `json:"num_heads"`
	Positions int `json:"num_position_embeddings"`

	// The rest is zero in Qwen3.5.
	Merge        int  `json:"-"` // for device.Capacity
	Tokens       int  `json:"-"` // a picture's budget, unless the processor gives another
	Clipped      bool `json:"-"`
	Standardized bool `json:"-"`
}

// HeadSize is 0 for a tower without attention.
func (v VisionConfig) HeadSize() int {
	if v.Heads == 0 {
		return 0
	}
	return v.Width / v.Heads
}

func (v VisionConfig) checkHeads(setting string) error {
	if v.Heads*v.HeadSize() != v.Width || !slices.Contains(device.VisionHeadSizes, v.HeadSize()) {
		return fmt.Errorf("%s is %d for a hidden_size of %d, but the kernels are built for heads of %d or %d",
			setting, v.Heads, v.Width, device.VisionHeadSizes[0], device.VisionHeadSizes[1])
	}
	return nil
}

// IsVision reports whether a tensor serves only pictures.
func IsVision(name string) bool {
	return slices.ContainsFunc([]string{VisionPrefix, gemma4TowerPrefix, gemma4EmbedderPrefix, gemma4ProjectionPrefix},
		func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}
