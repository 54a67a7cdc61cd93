// Package checkpoint opens checkpoints and their PEFT adapters, as the hub serves
// them. It checks every name and shape at once, and reads no weights until a device asks for them.
// It is not a public API.
package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/s1q/s1q/engine/architecture"
	"github.com/s1q/s1q/engine/device"
)

const (
	indexFile   = "model.safetensors.index.json"
	weightsFile = "model.safetensors"
)

// Checkpoint is a base model. Its tensors, and its adapters', can be read until Close.
type Checkpoint struct {
	Config Config
	// Tensors has exactly the names and shapes of Config.Shapes.
	Tensors map[string]device.Tensor
	// Warnings name what the folder holds, and s1q does not use.
	Warnings []string

	form   Form
	files  openFiles
	stored map[string]*summed
}

// Open reads config.json and the headers of the weights, in the full or the text-only layout.
func (f Form) Open(fsys fs.FS) (*Checkpoint, error) {
	config, err := f.ReadConfig(fsys)
	if err != nil {
		return nil, err
	}
	c := &Checkpoint{Config: config, Tensors: map[string]device.Tensor{}, form: f, stored: map[string]*summed{}}
	if err := c.openWeights(fsys); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Close closes the files. A device that has loaded the model no longer needs them.
func (c *Checkpoint) Close() error {
	return c.files.close()
}

func (c *Checkpoint) openWeights(fsys fs.FS) error {
	shards, err := c.listShards(fsys)
	if err != nil {
		return err
	}
	if c.form.TowerFolder != "" && c.Config.Vision != nil {
		shards = append(shards, c.form.towerShard())
	}
	for _, shard := range shards {
		tensors, err := c.files.safetensors(fsys, shard, storedFP8)
		if err != nil {
			return err
		}
		for _, tensor := range tensors {
			name := shortName(tensor.Name)
			if !c.needs(name, shard) {
				continue
			}
			if _, taken := c.Tensors[name]; taken {
				return fmt.Errorf("%q: tensor %q is stored twice", shard, tensor.Name)
			}
			c.Tensors[name] = c.watch(name, tensor)
		}
	}
	if err := c.dequantize(); err != nil {
		return err
	}
	c.followWeights()
	return c.checkShapes()
}

// listShards prefers the single file to an index that does not name it, as Transformers does. Such
// an index is left over from an earlier save.
func (c *Checkpoint) listShards(fsys fs.FS) ([]string, error) {
	shards, indexErr := readIndex(fsys)
	_, singleErr := fs.Stat(fsys, weightsFile)
	switch hasIndex := !errors.Is(indexErr, fs.ErrNotExist); {
	case singleErr != nil && !hasIndex:
		return nil, fmt.Errorf("found neither %s nor %s: %w", indexFile, weightsFile, singleErr)
	case errors.Is(singleErr, fs.ErrNotExist) || slices.Contains(shards, weightsFile):
		return shards, indexErr
	case hasIndex:
		c.Warnings = append(c.Warnings, fmt.Sprintf("%s and its shards are not used, since there is a %s", indexFile, weightsFile))
	}
	return []string{weightsFile}, nil
}

func readIndex(fsys fs.FS) ([]string, error) {
	text, err := ReadText(fsys, indexFile)
	if err != nil {
		return nil, err
	}
	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	if err := json.Unmarshal(text, &index); err != nil {
		return nil, fmt.Errorf("%s: %w", indexFile, err)
	}
	if len(index.Shards) == 0 {
		return nil, fmt.Errorf("%s: weight_map lists no tensors", indexFile)
	}
	return slices.Compact(slices.Sorted(maps.Values(index.Shards))), nil
}

// needs leaves out the multi-token predictor, old Llamas' stored frequencies, and a tower or a head that is not used.
func (c *Checkpoint) needs(name, shard string) bool {
	if architecture.IsVision(name) {
		return c.Config.Vision != nil && (c.form.TowerFolder == "" || shard == c.form.towerShard())
	}
	isHead := strings.HasPrefix(name, "lm_head.") || strings.HasPrefix(name, jevHead)
	return !c.Config.Ignores(name) && !strings.HasPrefix(name, "mtp.") && !strings.HasSuffix(name, "rotary_emb.inv_freq") && (!c.form.OwnHead || !isHead)
}

// followWeights lets the weights overrule config.json on the two optional parts. A stored output
// head is used, as in Transformers, and an export may drop the tower but keep its configuration.
func (c *Checkpoint) followWeights() {
	head, hasHead := c.Tensors[OutputHead]
	if _, hasEmbeddings := c.Tensors[Embeddings]; hasHead && !hasEmbeddings && !c.Config.Untied {
		c.Tensors[Embeddings] = head // Tied weights may be stored under either name.
		delete(c.Tensors, OutputHead)
	} else if hasHead {
		c.Config.Untied = true
	}
	for name := range c.Tensors {
		if architecture.IsVision(name) {
			return
		}
	}
	c.Config.Vision = nil
}

func (c *Checkpoint) checkShapes() error {
	shapes := c.Config.Shapes()
	for _, name := range slices.Sorted(maps.Keys(shapes)) {
		tensor, stored := c.Tensors[name]
		if !stored {
			return fmt.Errorf("tensor %q is missing from the weights", name)
		}
		if !slices.Equal(tensor.Shape, shapes[name]) {
			return fmt.Errorf("tensor %q has the shape %v, but %s implies %v", tensor.Name, tensor.Shape, ConfigFile, shapes[name])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Tensors)) {
		if shapes[name] == nil {
			return fmt.Errorf("tensor %q has no place in the model that %s describes", c.Tensors[name].Name, ConfigFile)
		}
	}
	return nil
}
