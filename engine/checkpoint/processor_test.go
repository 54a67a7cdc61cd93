package checkpoint_test

import (
	"maps"
	"regexp"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/s1q/s1q/engine/architecture"
	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
)

const processor = "processor_config.json"

func savedGemma(t *testing.T, size string) files {
	base, _ := checkpointtest.SmallGemma()[size].Files(1)
	return inMemory(t, base)
}

func TestGemmasBudgetForAPicture(t *testing.T) {
	const google = `{"do_normalize":false,"image_mean":[0.0,0.0,0.0],"image_std":[1.0,1.0,1.0],"rescale_factor":0.00392156862745098,` +
		`"resample":3,"image_processor_type":"Gemma4ImageProcessor","max_soft_tokens":1120}`
	folder := func(file, text string) fstest.MapFS { return fstest.MapFS{file: {Data: []byte(text)}} }
	base := savedGemma(t, "e2b")
	for name, test := range map[string]struct {
		own, adapter fstest.MapFS
		family       checkpoint.Area
		want         int
	}{
		"no processor":       {want: 280},
		"nested":             {own: folder(processor, `{"image_processor":`+google+`}`), want: 1120},
		"a file of its own":  {own: folder("preprocessor_config.json", "\ufeff"+google), want: 1120},
		"null":               {own: folder(processor, `{"image_processor":{"max_soft_tokens":null}}`), want: 280},
		"only the video's":   {own: folder(processor, `{"video_processor":{"max_soft_tokens":70}}`), want: 280},
		"the adapter's":      {adapter: folder("preprocessor_config.json", google), want: 1120},
		"the family's":       {adapter: folder("preprocessor_config.json", google), family: checkpoint.Area{Tokens: 560}, want: 560},
		"a family of Qwen's": {family: checkpoint.Area{Most: 1 << 16}, want: 280},
	} {
		f, form := base.clone(t), checkpoint.Form{Area: test.family}
		delete(f.MapFS, processor)
		maps.Copy(f.MapFS, test.own)
		config, err := form.ReadConfig(f)
		must(t, err)
		must(t, config.UnfitVision)
		if got, err := form.AdaptedArea(config.PictureArea, test.adapter); err != nil || got != (checkpoint.Area{Tokens: test.want}) {
			t.Errorf("%s: got %+v and %v, want %d tokens", name, got, err, test.want)
		}
	}
}

func TestABudgetMeansNothingToQwen(t *testing.T) {
	config, err := checkpoint.Form{Area: checkpoint.Area{Tokens: 560}}.ReadConfig(saved(t, 1))
	if must(t, err); config.PictureArea != (checkpoint.Area{}) {
		t.Errorf("got %+v", config.PictureArea)
	}
}

func TestAnUnfitGemmaTowerLeavesTheText(t *testing.T) {
	const pixels, tower = "image_processor.", "vision_config."
	models := map[string]files{"31b": savedGemma(t, "31b"), "12b": savedGemma(t, "12b")}
	for _, test := range []struct {
		size, file, setting string
		value               any
		want                string
	}{
		{"31b", processor, pixels + "max_soft_tokens", 300, "max_soft_tokens is 300"},
		{"31b", processor, pixels + "image_mean", []float64{0.5, 0.5, 0.5}, "image_mean is [0.5,0.5,0.5]"},
		{"31b", processor, pixels + "resample", 2, "resample is 2"},
		{"31b", processor, pixels + "do_resize", false, "do_resize is false"},
		{"12b", processor, pixels + "pooling_kernel_size", 2, "pooling_kernel_size is 2"},
		{"12b", processor, pixels + "image_processor_type", "Gemma3ImageProcessor", `is "Gemma3ImageProcessor"`},
		{"31b", "config.json", tower + "num_attention_heads", 3, "num_attention_heads is 3"},
		{"31b", "config.json", tower + "num_attention_heads", 0, "num_attention_heads is 0"},
		{"31b", "config.json", tower + "num_key_value_heads", 1, "num_key_value_heads is 1"},
		{"31b", "config.json", tower + "head_dim", 64, "head_dim is 64"},
		{"31b", "config.json", tower + "rope_parameters.rope_theta", 10000, "rope_theta is 10000"},
		{"31b", "config.json", tower + "rope_parameters.rope_type", "yarn", `rope_type is "yarn"`},
		{"31b", "config.json", tower + "hidden_activation", "silu", `hidden_activation is "silu"`},
		{"31b", "config.json", tower + "position_embedding_size", 3359, "the longest picture needs 3360"},
		{"31b", "config.json", tower + "rms_norm_eps", 1e-5, "rms_norm_eps is 1e-05"},
		{"12b", "config.json", tower + "mm_posemb_size", 280, "the longest picture needs 1120"},
		{"12b", "config.json", tower + "output_proj_dims", 64, "output_proj_dims is 64"},
	} {
		f := models[test.size].clone(t)
		f.set(test.file, test.setting, test.value)
		opened := f.open()
		requireError(t, opened.Config.UnfitVision, test.want)
		if opened.Config.Vision != nil || slices.ContainsFunc(slices.Collect(maps.Keys(opened.Tensors)), architecture.IsVision) {
			t.Errorf("%s: the tower was kept", test.want)
		}
	}
}

func TestGemmasEmbedderOpensUnderTheNamesThatTransformersGivesIt(t *testing.T) {
	published := savedGemma(t, "12b")
	loaded := published.clone(t)
	loaded.editHeader("model-vision.safetensors", func(header object) {
		for name, entry := range maps.Clone(header) {
			delete(header, name)
			name = regexp.MustCompile(`embed_vision\.`).ReplaceAllString(name, "${0}multimodal_embedder.")
			header[regexp.MustCompile(`vision_embedder\.`).ReplaceAllString(name, "embed_vision.")] = entry
		}
	})
	requireSameWeights(t, loaded.open(), published.open())
}

// Of the two patch embeddings, only Qwen's is a convolution, which PEFT leaves out of all-linear.
func TestAllLinearTakesInGemmasPatchEmbedding(t *testing.T) {
	base, adapter := checkpointtest.SmallGemma()["e2b"].Files(1)
	f := inMemory(t, adapter)
	f.set(checkpoint.AdapterConfigFile, "target_modules", "all-linear")
	changes, err := inMemory(t, base).open().OpenAdapter(f, ".")
	if must(t, err); changes["vision_tower.patch_embedder.input_proj.weight"].Rank() == 0 {
		t.Error("its update was passed over")
	}
}
