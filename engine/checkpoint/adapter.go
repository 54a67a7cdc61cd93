package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/s1q/s1q/engine/architecture"
	"github.com/s1q/s1q/engine/device"
)

// Adapter maps the name of each weight that it changes to the change. Nil is the base model.
type Adapter map[string]Change

// Change is what an adapter does to one weight.
type Change struct {
	device.LowRank
	// Whole, if it has data, replaces the weight before any update. Only the output head has one.
	Whole device.Tensor
}

// Head is the weight that gives the logits.
func (c *Checkpoint) Head() device.Tensor {
	if c.Config.Untied {
		return c.Tensors[OutputHead]
	}
	return c.Tensors[Embeddings]
}

// OpenAdapter opens the PEFT adapter in a folder of fsys, until the checkpoint is closed.
func (c *Checkpoint) OpenAdapter(fsys fs.FS, folder string) (Adapter, error) {
	return c.openAdapter(&c.files, fsys, folder)
}

// WithAdapter opens an adapter for as long as use runs. It is safe for concurrent use.
func (c *Checkpoint) WithAdapter(fsys fs.FS, folder string, use func(Adapter) error) error {
	var files openFiles
	adapter, err := c.openAdapter(&files, fsys, folder)
	if err == nil {
		err = use(adapter)
	}
	return errors.Join(err, files.close())
}

func (c *Checkpoint) openAdapter(files *openFiles, fsys fs.FS, folder string) (Adapter, error) {
	config, err := readAdapterConfig(fsys, path.Join(folder, AdapterConfigFile))
	if err != nil {
		return nil, err
	}
	file := path.Join(folder, AdapterWeightsFile)
	tensors, err := files.safetensors(fsys, file)
	if pickle := path.Join(folder, "adapter_model.bin"); errors.Is(err, fs.ErrNotExist) {
		if _, absent := fs.Stat(fsys, pickle); absent == nil {
			err = fmt.Errorf("%s is a pickle, which s1q does not read: save the adapter with safe_serialization=True", pickle)
		}
	}
	if err != nil {
		return nil, err
	}
	adapter, err := c.matchChanges(tensors, config)
	if err != nil {
		return nil, fmt.Errorf("%q: %w", file, err)
	}
	return adapter, nil
}

// adapterTensor splits a stored name into the module, as PEFT's patterns see it, and the tensor's
// role. Trainers differ in whether they leave the adapter's name in.
var adapterTensor = regexp.MustCompile(
	`^(?:_orig_mod\.)?(?:base_model\.model\.)?(.*?)(?:\.(lora_A|lora_B|base_layer|modules_to_save)(?:\.default)?)?\.weight$`)

// trainingState matches the tensors that VeLoRA and MonteCLoRA save, and read only while training.
var trainingState = regexp.MustCompile(`\.lora_(velora_embed|monteclora_sampler)\b`)

// matchChanges lets no tensor go unused that would change an answer.
func (c *Checkpoint) matchChanges(tensors []device.Tensor, config adapterConfig) (Adapter, error) {
	adapter := Adapter{}
	for _, tensor := range tensors {
		var module, name, role string
		if parts := adapterTensor.FindStringSubmatch(tensor.Name); parts != nil {
			module, name, role = strings.ReplaceAll(parts[1], "_orig_mod.", ""), shortName(parts[1]+".weight"), parts[2]
		}
		name, err := c.unwrap(name, tensor, role == "lora_B")
		switch isUpdate := role == "lora_A" || role == "lora_B"; {
		case err != nil:
		case architecture.IsVision(name) && c.Config.Vision == nil, c.Config.Ignores(name): // no job can reach it
		case trainingState.MatchString(tensor.Name):
		case isUpdate && (name == OutputHead || IsProjection(name, c.Tensors[name].Shape)):
			err = c.addHalf(adapter, name, tensor, role == "lora_B", config, module)
		case !isUpdate && (name == OutputHead || name == Embeddings):
			err = c.addWhole(adapter, name, tensor, config.savesHead() && role != "base_layer")
		default:
			err = fmt.Errorf("tensor %q matches no projection of the base model; "+
				"if it is a trained bias or is in modules_to_save, merge the adapter into its base", tensor.Name)
		}
		if err != nil {
			return nil, err
		}
	}
	if config.savesHead() && adapter[OutputHead].Whole.Data == nil {
		return nil, errors.New("modules_to_save names lm_head, but its weight is not stored")
	}
	if _, changesHead := adapter[OutputHead]; changesHead && config.TieUpdates && !c.Config.Untied {
		return nil, errors.New("ensure_weight_tying would change the embeddings with lm_head; merge the adapter into its base")
	}
	if len(adapter) == 0 {
		return nil, errors.New("the adapter has no tensors that change this model, among the modules that its config targets")
	}
	return adapter, adapter.checkPairs()
}

func (c *Checkpoint) weight(name string) device.Tensor {
	if name == OutputHead {
		return c.Head()
	}
	return c.Tensors[name]
}

func (c *Checkpoint) addHalf(adapter Adapter, name string, tensor device.Tensor, isB bool, config adapterConfig, module string) error {
	module, err := config.targetOf(module)
	if err != nil {
		return err
	}
	if adapted, err := config.adapts(module); !adapted || err != nil {
		return err
	}
	rank, scale, err := config.of(module)
	if err != nil {
		return err
	}
	base, change := c.weight(name).Shape, adapter[name]
	half, shape := &change.A, append([]int{rank}, base[1:]...)
	if isB { // for a convolution, one of size 1
		half, shape = &change.B, append([]int{base[0], rank}, slices.Repeat([]int{1}, len(base)-2)...)
	}
	if half.Data != nil {
		return fmt.Errorf("tensors %q and %q update the same weight", half.Name, tensor.Name)
	}
	if rank < 1 || !slices.Equal(tensor.Shape, shape) {
		return fmt.Errorf("tensor %q has the shape %v, but the base model and the rank imply %v", tensor.Name, tensor.Shape, shape)
	}
	*half, change.Scale = tensor, scale
	adapter[name] = change
	return nil
}

// addWhole takes the embeddings or the head. PEFT loads them over the base model's own, and so over
// both if those are tied, unless the head is a trained copy.
func (c *Checkpoint) addWhole(adapter Adapter, name string, tensor device.Tensor, headIsCopy bool) error {
	base, change := c.weight(name), adapter[name]
	if !slices.Equal(tensor.Shape, base.Shape) {
		return fmt.Errorf("tensor %q has the shape %v, but the base model's has %v", tensor.Name, tensor.Shape, base.Shape)
	}
	if name == OutputHead && (headIsCopy || c.Config.Untied) {
		if change.Whole.Data != nil {
			return fmt.Errorf("tensors %q and %q replace the same weight", change.Whole.Name, tensor.Name)
		}
		change.Whole = tensor
		adapter[name] = change
		return nil
	}
	same, err := equalValues(tensor, base)
	if err == nil && !same {
		err = fmt.Errorf("tensor %q would replace the base model's embeddings; merge the adapter into its base", tensor.Name)
	}
	return err
}

func equalValues(a, b device.Tensor) (bool, error) {
	const step = 1 << 18
	left, right := make([]float32, step), make([]float32, step)
	for first := 0; first < a.Len(); first += step {
		count := min(step, a.Len()-first)
		if err := cmp.Or(a.ReadFloats(left[:count], first), b.ReadFloats(right[:count], first)); err != nil {
			return false, err
		}
		if !slices.Equal(left[:count], right[:count]) {
			return false, nil
		}
	}
	return true, nil
}

// IsProjection says whether a tensor is the weight of a product that an adapter may update. The
// patch embedding is a convolution in name only.
func IsProjection(name string, shape []int) bool {
	return len(shape) == 2 && name != Embeddings && name != architecture.LayerEmbeddings && name != OutputHead && name != "visual.pos_embed.weight" ||
		len(shape) > 2 && name == "visual.patch_embed.proj.weight"
}

func (a Adapter) checkPairs() error {
	for _, name := range slices.Sorted(maps.Keys(a)) {
		switch change := a[name]; {
		case change.A.Data == nil && change.B.Data != nil:
			return fmt.Errorf("tensor %q has no lora_A to go with it", change.B.Name)
		case change.B.Data == nil && change.A.Data != nil:
			return fmt.Errorf("tensor %q has no lora_B to go with it", change.A.Name)
		}
	}
	return nil
}
