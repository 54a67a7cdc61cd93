package checkpoint

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/s1q/s1q/engine/device"
)

// towerFile is a tower's weights, where they have a folder of their own.
const towerFile = "visual.safetensors"

// JEVType is the model_type of a model that has a linear head over the one in its text_config.
const JEVType, jevHead = "jev", "proj."

const largestHead = 1 << 24 // elements

// Form is how a family's checkpoints differ from Qwen3.5's own, which are the zero Form.
type Form struct {
	// OwnHead says that the output head is neither needed nor read.
	OwnHead bool
	// AnyMask says that the family has followed is_causal in config.json.
	AnyMask bool
	// TextOnly leaves any vision tower out.
	TextOnly bool
	// TowerFolder, if set, holds the tower's weights, its config.json and its processor's.
	TowerFolder string
	// Area overrules the processor's bounds, where it is not zero.
	Area Area
}

// readTower settles config's Vision and PictureArea, or says why the tower cannot be used.
func (f Form) readTower(fsys fs.FS, config *Config) (err error) {
	if f.TextOnly {
		config.Vision = nil
		return nil
	}
	if f.TowerFolder != "" {
		if fsys, err = fs.Sub(fsys, f.TowerFolder); err != nil {
			return err
		}
		own, err := f.readConfigFile(fsys)
		if err = cmp.Or(err, own.UnfitVision); err != nil {
			return fmt.Errorf("%s/: %w", f.TowerFolder, err)
		}
		config.Vision, config.UnfitVision = own.Vision, nil
	}
	if config.Vision == nil {
		return config.UnfitVision
	}
	usual := Area{Tokens: config.Vision.Tokens}
	area, _, err := readPictureArea(fsys, ".", usual)
	config.PictureArea = f.Area.over(area.over(usual))
	return err
}

func (f Form) towerShard() string { return path.Join(f.TowerFolder, towerFile) }

// SettingFiles lists the files in which a checkpoint of this form keeps its sizes and its processor.
func (f Form) SettingFiles() []string {
	files := []string{ConfigFile, processorFile, imageProcessorFile}
	for _, file := range files {
		if f.TowerFolder != "" {
			files = append(files, path.Join(f.TowerFolder, file))
		}
	}
	return files
}

// ReadTensor reads into memory a small safetensors file that has only this tensor.
func ReadTensor(fsys fs.FS, file, name string) (device.Tensor, error) {
	var files openFiles
	defer func() { _ = files.close() }() // nothing was written
	tensors, err := files.safetensors(fsys, file)
	if err != nil {
		return device.Tensor{}, err
	}
	if len(tensors) != 1 || tensors[0].Name != name || tensors[0].Len() > largestHead {
		return device.Tensor{}, fmt.Errorf("%s must hold one tensor, %q, of at most %d values", file, name, largestHead)
	}
	tensor, err := inMemory(tensors[0])
	tensor.Name = file
	return tensor, err
}

func inMemory(tensor device.Tensor) (device.Tensor, error) {
	raw := make([]byte, tensor.Len()*tensor.DType.Size())
	err := tensor.ReadRaw(raw, 0)
	tensor.Data = bytes.NewReader(raw)
	return tensor, err
}

// ReadJEVHead reads into memory the two tensors of a JEV head, which lie among the weights.
func ReadJEVHead(fsys fs.FS) (weight, bias device.Tensor, _ error) {
	c, head := &Checkpoint{}, map[string]*device.Tensor{jevHead + "weight": &weight, jevHead + "bias": &bias}
	defer func() { _ = c.Close() }() // nothing was written
	shards, err := c.listShards(fsys)
	for i := 0; err == nil && i < len(shards); i++ {
		var tensors []device.Tensor
		tensors, err = c.files.safetensors(fsys, shards[i], storedFP8)
		for _, tensor := range tensors {
			if into := head[tensor.Name]; into != nil && err == nil && tensor.DType != storedFP8 && tensor.Len() <= largestHead {
				*into, err = inMemory(tensor)
			}
		}
	}
	if err == nil && (weight.Data == nil || bias.Data == nil) {
		err = fmt.Errorf("model_type is %s, but the weights have no %[2]sweight and %[2]sbias that s1q can read", JEVType, jevHead)
	}
	return weight, bias, err
}

// FiniteValues reads a tensor, and refuses one with a NaN or an infinity.
func FiniteValues(tensor device.Tensor) ([]float32, error) {
	values, err := tensor.Floats()
	if i := slices.IndexFunc(values, notFinite); err == nil && i >= 0 {
		err = fmt.Errorf("tensor %q holds %v", tensor.Name, values[i])
	}
	return values, err
}
