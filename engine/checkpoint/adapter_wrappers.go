package checkpoint

import (
	"fmt"
	"slices"
	"strings"

	"github.com/s1q/s1q/engine/device"
)

// Gemma 4's tower keeps each product in a wrapper, as NAME.linear. PEFT cannot adapt the wrapper, so
// trainers patch it in one of two ways. Unsloth targets NAME and stores the update under NAME.linear.
// Others store it under NAME too.
const wrapped = ".linear"

// targetOf is the name by which an adapter's config knows a module.
func (t targets) targetOf(module string) (string, error) {
	if adapted, err := t.adapts(module); adapted || err != nil {
		return module, err
	}
	return strings.TrimSuffix(module, wrapped), nil
}

// unwrap gives the weight that an update stored under a wrapper's name belongs to, and any other name
// as it is. A wrapper that clips leaves it open whether the update was trained inside the bounds.
func (c *Checkpoint) unwrap(name string, half device.Tensor, isB bool) (string, error) {
	inner := strings.TrimSuffix(name, ".weight") + wrapped + ".weight"
	if _, isWrapper := c.Tensors[inner]; !isWrapper {
		return name, nil
	}
	if !isB || !c.Config.Vision.Clipped {
		return inner, nil
	}
	values, err := half.Floats()
	if err == nil && slices.ContainsFunc(values, func(value float32) bool { return value != 0 }) {
		err = fmt.Errorf("tensor %q updates a clipped product, and does not say whether inside or outside its bounds; "+
			"train the module %s within it, or merge the adapter into its base", half.Name, wrapped[1:])
	}
	return inner, err
}
