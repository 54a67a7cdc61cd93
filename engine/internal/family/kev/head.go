package kev

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/family"
	"github.com/s1q/s1q/engine/internal/torchfile"
	"github.com/s1q/s1q/messages"
)

// HeadFile marks a Kev, and holds its head and its settings.
const HeadFile = "head.pt"

const widestHead = 4096

// knownKeys are all that Kev's own programs write: its settings, and then the records of a training.
// Forks keep the file's name and add keys that change the prompt or the head.
var knownKeys = []string{
	"base", "base_revision", "weights", "weights_dtype", "temperature", "head_dim", "head", "option_isolation", "special_embeddings",
	"lora", "holdout", "args", "suite_sha256", "init_source", "temperature_fit", "snapshot", "interpolation",
	"base_repointed_from", "base_repointed_to", "base_repointed_at",
}

type head struct {
	projections device.Tensor // the query's rows, and then the key's
	biases      []float32     // likewise
}

// Read takes what the HeadFile holds.
func Read(folder fs.FS, saved torchfile.Dict) (*family.Family, error) {
	_, err := fs.Stat(folder, checkpoint.AdapterConfigFile)
	f, err := parse(saved, err == nil)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", HeadFile, err)
	}
	return f, nil
}

func parse(saved torchfile.Dict, hasAdapter bool) (*family.Family, error) {
	var (
		base, revision, weights, trainedIn = "", "", "lora", "fp32"
		temperature, width                 = 1.0, int64(256)
		isolated, ownEmbeddings            bool
		tensors                            torchfile.Dict
	)
	if err := cmp.Or(
		saved.Get("base", &base), saved.Get("base_revision", &revision), saved.Get("weights", &weights), saved.Get("weights_dtype", &trainedIn),
		saved.Get("temperature", &temperature), saved.Get("head_dim", &width), saved.Get("head", &tensors),
		saved.Get("option_isolation", &isolated), saved.Get("special_embeddings", &ownEmbeddings),
	); err != nil {
		return nil, err
	}
	unknown := slices.DeleteFunc(slices.Sorted(maps.Keys(saved)), func(key string) bool { return saved[key] == nil || slices.Contains(knownKeys, key) })
	switch {
	case saved["readout"] != nil || saved["temperatures"] != nil:
		return nil, errors.New("it has a readout or temperatures, as an early Sieve's does, and s1q has only Kev's and Sieve v3's prompts")
	case tensors == nil || base == "":
		return nil, errors.New("it is not a Kev's: that has a head and a base")
	case len(unknown) > 0:
		return nil, fmt.Errorf("it has %q, which Kev does not know and which may change the answers; move what only records the training into args", unknown)
	case isolated:
		return nil, errors.New("option_isolation is true, which needs a mask that s1q does not have")
	case ownEmbeddings:
		return nil, errors.New("special_embeddings is true, which needs tokens that s1q does not have")
	case weights != "lora" && weights != "full":
		return nil, fmt.Errorf("weights is %q, but must be lora or full", weights)
	case (weights == "lora") != hasAdapter:
		return nil, fmt.Errorf("weights is %s, but %s belongs beside it if and only if that is lora", weights, checkpoint.AdapterConfigFile)
	case trainedIn != "fp32" && trainedIn != "bf16":
		return nil, fmt.Errorf("weights_dtype is %q, but must be fp32 or bf16", trainedIn)
	case width < 1 || width > widestHead:
		return nil, fmt.Errorf("head_dim is %d, but must be from 1 to %d", width, widestHead)
	}
	h, values, err := readHead(tensors, int(width))
	if err := cmp.Or(err, family.CheckTemperature("temperature", temperature)); err != nil {
		return nil, err
	}
	f := &family.Family{
		Name: "kev", Form: checkpoint.Form{OwnHead: true, TextOnly: true}, Outputs: 2 * int(width), Reads: family.MostOptions + 1,
		StateFirst: true, BaseTokenizer: true, Confidence: messages.ConfidenceMargin, Temperature: family.Constant(temperature),
		Identity: fmt.Append(values, temperature, h.biases), Bind: h.bind,
	}
	if hasAdapter {
		f.Base = strings.TrimSuffix(base+"@"+revision, "@")
	}
	return f, nil
}

// readHead also returns the bytes of the projections.
func readHead(tensors torchfile.Dict, width int) (_ *head, raw []byte, _ error) {
	if len(tensors) != 4 {
		return nil, nil, fmt.Errorf("head has %d tensors, but Kev's has the weights and biases of q and k", len(tensors))
	}
	h, hidden := &head{}, 0
	for _, name := range []string{"q", "k"} {
		var weight, bias device.Tensor
		if err := cmp.Or(tensors.Get(name+".weight", &weight), tensors.Get(name+".bias", &bias)); err != nil {
			return nil, nil, fmt.Errorf("head: %w", err)
		}
		if len(weight.Shape) == 2 {
			hidden = cmp.Or(hidden, weight.Shape[1])
		}
		if !slices.Equal(weight.Shape, []int{width, hidden}) || !slices.Equal(bias.Shape, []int{width}) {
			return nil, nil, fmt.Errorf("head: %[1]s.weight and %[1]s.bias have the shapes %v and %v, but head_dim is %d", name, weight.Shape, bias.Shape, width)
		}
		weights, weightErr := checkpoint.FiniteValues(weight)
		biases, biasErr := checkpoint.FiniteValues(bias)
		if err := cmp.Or(weightErr, biasErr); err != nil {
			return nil, nil, err
		}
		raw, _ = binary.Append(raw, binary.LittleEndian, weights) // floats have a fixed size
		h.biases = append(h.biases, biases...)
	}
	h.projections = device.Tensor{Name: HeadFile, DType: device.F32, Shape: []int{2 * width, hidden}, Data: bytes.NewReader(raw)}
	return h, slices.Clip(raw), nil
}
