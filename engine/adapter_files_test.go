package engine

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/cpu"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/messages"
)

type array struct {
	shape  []int
	values []float32
}

// arrays is a safetensors file.
type arrays map[string]array

func (a arrays) file(t *testing.T, dtype device.DType) *fstest.MapFile {
	header := map[string]any{}
	var body []byte
	for name, tensor := range a {
		start := len(body)
		for _, value := range tensor.values {
			if dtype == device.BF16 {
				body = binary.LittleEndian.AppendUint16(body, device.ToBF16(value))
			} else {
				body = binary.LittleEndian.AppendUint32(body, math.Float32bits(value))
			}
		}
		header[name] = map[string]any{"dtype": dtype, "shape": tensor.shape, "data_offsets": []int{start, len(body)}}
	}
	text, err := json.Marshal(header)
	must(t, err)
	return &fstest.MapFile{Data: slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, body)}
}

// fineTune is an adapter of the tiny model as PEFT saves it, beside the weights that it stands for.
type fineTune struct {
	t       *testing.T
	random  *rand.Rand
	config  map[string]any
	dtype   device.DType
	tensors arrays
	base    arrays // by the names in the checkpoint
	updates []update
}

// update adds scale·b·a to a weight.
type update struct {
	weight string
	a, b   array
	scale  float32
}

const (
	peftPrefix     = "base_model.model."
	tinyEmbeddings = "model.language_model.embed_tokens.weight"
)

// tinyWeights is shared, so nothing may write to it.
var tinyWeights = sync.OnceValues(func() (arrays, error) {
	base, err := checkpoint.Form{}.Open(tinyOptions().Checkpoint)
	if err != nil {
		return nil, err
	}
	weights := arrays{}
	for _, tensor := range base.Tensors {
		values, readErr := tensor.Floats()
		weights[tensor.Name], err = array{tensor.Shape, values}, errors.Join(err, readErr)
	}
	weights[checkpoint.OutputHead] = weights[tinyEmbeddings]
	return weights, errors.Join(err, base.Close())
})

func newFineTune(t *testing.T, seed uint64) *fineTune {
	base, err := tinyWeights()
	must(t, err)
	return &fineTune{
		t: t, random: rand.New(rand.NewPCG(seed, 0)), dtype: device.F32, tensors: arrays{}, base: maps.Clone(base),
		config: map[string]any{"peft_type": "LORA", "r": 16, "lora_alpha": 32},
	}
}

// noise is exact in bf16.
func (f *fineTune) noise(shape ...int) array {
	values := make([]float32, device.Tensor{Shape: shape}.Len())
	for i := range values {
		values[i] = device.FromBF16(device.ToBF16(float32(0.04 * f.random.NormFloat64())))
	}
	return array{shape, values}
}

// update trains the modules whose names end as the pattern says.
func (f *fineTune) update(modules string, rank int, scale float32) *fineTune {
	trained := regexp.MustCompile(`(` + modules + `)\.weight$`)
	for _, name := range slices.Sorted(maps.Keys(f.base)) {
		if !trained.MatchString(name) {
			continue
		}
		weight, module := f.base[name], peftPrefix+strings.TrimSuffix(name, "weight")
		a := f.noise(append([]int{rank}, weight.shape[1:]...)...)
		b := f.noise(append([]int{weight.shape[0], rank}, slices.Repeat([]int{1}, len(weight.shape)-2)...)...)
		f.tensors[module+"lora_A.weight"], f.tensors[module+"lora_B.weight"] = a, b
		f.updates = append(f.updates, update{name, a, b, scale})
	}
	return f
}

// merged returns the weights that the adapter stands for.
func (f *fineTune) merged() arrays {
	merged := maps.Clone(f.base)
	for _, u := range f.updates {
		weight, rank := merged[u.weight], u.a.shape[0]
		sums, inputs := slices.Clone(weight.values), len(u.a.values)/rank
		for i, b := range u.b.values {
			row := sums[i/rank*inputs:][:inputs]
			for input, a := range u.a.values[i%rank*inputs:][:inputs] {
				row[input] += u.scale * b * a
			}
		}
		merged[u.weight] = array{weight.shape, sums}
	}
	return merged
}

// stray stores updates that the merged weights do not have.
func (f *fineTune) stray(modules string) *fineTune { return f.update(modules, 16, 0) }

type object = map[string]any

const usualModules = `[qkvo]_proj|(gate|up|down)_proj|linear_fc[12]`

func (f *fineTune) usual() *fineTune { return f.update(usualModules, 16, 2) }

func (f *fineTune) set(key string, value any) *fineTune {
	f.config[key] = value
	return f
}

func (f *fineTune) rename(pattern, replacement string) {
	renamed := arrays{}
	for name, tensor := range f.tensors {
		renamed[regexp.MustCompile(pattern).ReplaceAllString(name, replacement)] = tensor
	}
	f.tensors = renamed
}

// in saves the adapter in each of these folders.
func (f *fineTune) in(folders ...string) fstest.MapFS {
	config, err := json.Marshal(f.config)
	must(f.t, err)
	files := fstest.MapFS{}
	for _, folder := range folders {
		files[path.Join(folder, checkpoint.AdapterConfigFile)] = &fstest.MapFile{Data: config}
		files[path.Join(folder, checkpoint.AdapterWeightsFile)] = f.tensors.file(f.t, f.dtype)
	}
	return files
}

func (f *fineTune) checkpointOf(weights arrays) fs.FS {
	files := fstest.MapFS{"model.safetensors": weights.file(f.t, device.F32)}
	for _, name := range []string{"s1q.json", "config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "preprocessor_config.json"} {
		data, err := os.ReadFile(tinyFolder + "/base/" + name)
		must(f.t, err)
		files[name] = &fstest.MapFile{Data: data}
	}
	return files
}

// answers gives the probabilities of a text job and, if it can be answered, of a picture job.
func answers(t *testing.T, base, adapters fs.FS) (probabilities []float64) {
	options := tinyOptions()
	options.Checkpoint, options.Adapters, options.CacheBytes = base, adapters, 0
	e, jobs := open(t, &tap{}, options), []*messages.Job{textJob("a", choice("next", "", 6)), imageJob(256, 256)}
	for _, job := range jobs[:len(e.Kinds())] {
		for _, p := range decide(t, e, job).Answers[0].Probabilities {
			probabilities = append(probabilities, p.Value)
		}
	}
	return probabilities
}

func alike(a, b float64) bool { return math.Abs(math.Log(a/b)) < 1e-3 }

func TestAnAdapterAnswersAsItsMergedWeightsDo(t *testing.T) {
	const head = peftPrefix + "lm_head."
	base := tinyOptions().Checkpoint
	unadapted := answers(t, base, nil)
	for name, train := range map[string]func(*fineTune){
		"plain PEFT folder": func(f *fineTune) { f.usual() },
		"bf16":              func(f *fineTune) { f.usual().dtype = device.BF16 },
		"full configuration": func(f *fineTune) {
			f.usual().set("modules_to_save", []string{}).set("rank_pattern", struct{}{}).set("alpha_pattern", nil).
				set("target_modules", "(?:.*?(?:_proj|linear_fc).*?)").set("init_lora_weights", true).set("loftq_config", struct{}{})
		},
		"options that only training reads": func(f *fineTune) {
			f.usual().set("init_lora_weights", "nora").set("bias", "lora_only").set("fan_in_fan_out", true).set("velora_config", object{"scale": 1}).
				set("modules_to_save", []string{"score"}).set("layer_replication", []int{}).set("use_later_method", false).set("later_group_size", 16)
			f.tensors[peftPrefix+"model.language_model.layers.0.mlp.up_proj.lora_velora_embed"] = f.noise(4)
		},
		"MiCA": func(f *fineTune) { f.usual().set("init_lora_weights", "mica") },
		"Python's patterns": func(f *fineTune) {
			f.update("down_proj", 16, 0.5).update("up_proj", 16, 1).update("gate_proj", 16, 4).update("linear_fc1", 16, 2).
				set("alpha_pattern", object{`(?!.*visual).*down_proj`: 8, `(?P<kind>up)_pro.{,2}`: 16, `.*(?<=mlp\.)gate_proj`: 64, `^(?!.*visual).*linear_fc1`: 1})
		},
		"target_modules as a list": func(f *fineTune) {
			f.stray(usualModules).update("q_proj|up_proj", 16, 2).set("target_modules", []string{"q_proj", "mlp.up_proj", "proj"})
		},
		"target_modules as a pattern": func(f *fineTune) {
			f.stray(usualModules).update("down_proj", 16, 2).set("target_modules", `.*\.down_proj|q_proj`)
		},
		"all-linear without the head": func(f *fineTune) { f.stray("lm_head").usual().set("target_modules", "all-linear") },
		"exclude_modules as a list": func(f *fineTune) {
			f.stray("up_proj").update("down_proj", 16, 2).set("exclude_modules", []string{"up_proj"})
		},
		"exclude_modules as a pattern": func(f *fineTune) {
			f.stray("linear_fc[12]").update("down_proj", 16, 2).set("exclude_modules", ".*visual.*")
		},
		"layers_to_transform": func(f *fineTune) {
			f.stray(usualModules).update(`\.0\.mlp\.(up_proj|linear_fc1)`, 16, 2).set("target_modules", []string{"up_proj", "linear_fc1"}).set("layers_to_transform", 0)
		},
		"layers_pattern": func(f *fineTune) {
			f.stray(usualModules).update(`layers\.[01]\.mlp\.up_proj`, 16, 2).set("target_modules", []string{"up_proj", "linear_fc1"}).
				set("layers_to_transform", []int{0, 1}).set("layers_pattern", "layers")
		},
		"rsLoRA":           func(f *fineTune) { f.usual().set("use_rslora", true).set("lora_alpha", 8) },
		"all-linear":       func(f *fineTune) { f.update(`_proj(_[a-z]+)?|linear_fc[12]|attn\.(qkv|proj)`, 16, 2) },
		"rank 4":           func(f *fineTune) { f.update(usualModules, 4, 2).set("r", 4).set("lora_alpha", 8) },
		"rank 64":          func(f *fineTune) { f.update(usualModules, 64, 0.5).set("r", 64) },
		"no prefix":        func(f *fineTune) { f.usual().rename(`^base_model\.model\.`, "") },
		"default in names": func(f *fineTune) { f.usual().rename(`(lora_[AB])\.`, "$1.default.") },
		"vLLM's prefix":    func(f *fineTune) { f.usual().rename(`model\.model\.language_model\.`, "model.language_model.model.") },
		"compiled layers":  func(f *fineTune) { f.usual().rename(`(layers\.\d+\.)`, "${1}_orig_mod.") },
		"patch embedding":  func(f *fineTune) { f.update(`patch_embed\.proj`, 16, 2) },
		"rank pattern": func(f *fineTune) {
			// The first key that matches wins, and "proj" is no whole part of these names.
			f.update("q_proj", 8, 3).update(`\.0\.mlp\.up_proj`, 4, 8).update(`\.[1-9]\.mlp\.up_proj`, 24, 32.0/24).update("down_proj", 16, 2).
				set("rank_pattern", json.RawMessage(`{"proj": 2, "q_proj": 8, "layers.0.mlp.up_proj": 4, "(gate|up)_proj": 24}`)).
				set("alpha_pattern", map[string]int{"self_attn.q_proj": 24})
		},
		"update to the head": func(f *fineTune) {
			f.update("lm_head", 16, 2).tensors[head+"base_layer.weight"] = f.base[tinyEmbeddings]
		},
		"saved head": func(f *fineTune) {
			f.usual().set("modules_to_save", []string{"lm_head"}).base[checkpoint.OutputHead] = f.noise(1024, 64)
			f.tensors[head+"weight"] = f.base[checkpoint.OutputHead]
		},
		"saved embeddings, unchanged": func(f *fineTune) { f.usual().tensors[peftPrefix+tinyEmbeddings] = f.base[tinyEmbeddings] },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFineTune(t, 1)
			train(f)
			got, want := answers(t, base, f.in(".")), answers(t, f.checkpointOf(f.merged()), nil)
			if !slices.EqualFunc(got, want, alike) || slices.EqualFunc(got, unadapted, alike) {
				t.Errorf("got %v, want %v; without the adapter it is %v", got, want, unadapted)
			}
		})
	}
	t.Run("a tower's updates on a base without one", func(t *testing.T) {
		textOnly, f := newFineTune(t, 1).base, newFineTune(t, 1).usual()
		maps.DeleteFunc(textOnly, func(name string, _ array) bool { return strings.Contains(name, "visual") })
		if got, want := answers(t, f.checkpointOf(textOnly), f.in("text")), answers(t, base, f.in("text")); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestAnAdapterThatCannotBeFollowedIsRefused(t *testing.T) {
	for want, spoil := range map[string]func(*fineTune) fstest.MapFS{
		"use_dora is true":         func(f *fineTune) fstest.MapFS { return f.set("use_dora", true).in(".") },
		"altered base weights":     func(f *fineTune) fstest.MapFS { return f.set("init_lora_weights", "pissa").in(".") },
		"use_later_method is true": func(f *fineTune) fstest.MapFS { return f.set("use_later_method", true).in(".") },
		"which s1q does not know":  func(f *fineTune) fstest.MapFS { return f.set("init_lora_weights", "later").in(".") },
		"that its config targets":  func(f *fineTune) fstest.MapFS { return f.set("target_modules", []string{"k_proj"}).in(".") },
		"needs a list in target_modules": func(f *fineTune) fstest.MapFS {
			return f.set("target_modules", ".*").set("layers_to_transform", 1).in(".")
		},
		"ensure_weight_tying": func(f *fineTune) fstest.MapFS {
			return f.update("lm_head", 16, 2).set("ensure_weight_tying", true).in(".")
		},
		"if it is a trained bias": func(f *fineTune) fstest.MapFS {
			f.set("bias", "all").tensors[peftPrefix+"model.visual.merger.linear_fc1.bias"] = f.noise(4)
			return f.in(".")
		},
		"and also has text/": func(f *fineTune) fstest.MapFS { return f.in(".", "text") },
		"multimodal/ holds full weights": func(f *fineTune) fstest.MapFS {
			files := f.in("text", "multimodal")
			files["multimodal/model.safetensors"] = &fstest.MapFile{}
			return files
		},
		"head.pt: it is not the zip": func(f *fineTune) fstest.MapFS {
			files := f.in(".")
			files["head.pt"] = &fstest.MapFile{}
			return files
		},
		"is a pickle": func(f *fineTune) fstest.MapFS {
			files := f.in(".")
			files["adapter_model.bin"] = files[checkpoint.AdapterWeightsFile]
			delete(files, checkpoint.AdapterWeightsFile)
			return files
		},
		"would replace the base model's embeddings": func(f *fineTune) fstest.MapFS {
			f.update("lm_head", 16, 2).tensors[peftPrefix+"lm_head.base_layer.weight"] = f.noise(1024, 64)
			return f.in(".")
		},
	} {
		options := tinyOptions()
		options.Adapters = spoil(newFineTune(t, 1).update("q_proj", 16, 2))
		if _, err := Open(cpu.New(1), options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
