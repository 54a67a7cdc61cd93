package architecture

import (
	"cmp"
	"fmt"
	"math"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/jsonconfig"
)

// positionSide is the side of the square table of learned positions.
func (v VisionConfig) positionSide() int {
	return int(math.Sqrt(float64(v.Positions)))
}

// fixedQwen35Vision may each be absent, but may not have another value.
var fixedQwen35Vision = map[string]any{
	"hidden_act":               "gelu_pytorch_tanh",
	"in_channels":              3,
	"patch_size":               device.PatchSide,
	"spatial_merge_size":       2,
	"temporal_patch_size":      2,
	"deepstack_visual_indexes": []int{},
}

func readQwen35Vision(text []byte, _ Config) (*VisionConfig, error) {
	var vision VisionConfig
	if err := jsonconfig.Decode(text, &vision, fixedQwen35Vision); err != nil {
		return nil, err
	}
	if err := cmp.Or(
		jsonconfig.CheckCount("depth", vision.Depth, 1),
		jsonconfig.CheckCount("hidden_size", vision.Width, widthMultiple),
		jsonconfig.CheckCount("intermediate_size", vision.MLP, visionMultiple),
		jsonconfig.CheckCount("num_heads", vision.Heads, 1),
		jsonconfig.CheckCount("num_position_embeddings", vision.Positions, 1),
	); err != nil {
		return nil, err
	}
	if err := vision.checkHeads("num_heads"); err != nil {
		return nil, err
	}
	if side := vision.positionSide(); side*side != vision.Positions {
		return nil, fmt.Errorf("num_position_embeddings is %d, which is not a square", vision.Positions)
	}
	return &vision, nil
}
