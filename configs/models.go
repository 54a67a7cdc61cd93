package configs

import "strings"

// Model is a checkpoint on the Hugging Face hub, with its adapters if it has any.
type Model struct {
	Name     string
	Base     Repository
	Adapters *Repository
}

// Repository is the files that we need from one commit of a hub repository.
type Repository struct {
	ID       string
	Revision string
	Files    []File
}

// File is what a download must turn out to be.
type File struct {
	Path string
	Size int64
	// Digest is a SHA-256 in hexadecimal. For the small files of a repository that is not
	// pinned, the hub knows only git's shorter object id, which then stands here.
	Digest string
}

// Weights names the model in results: the repository that sets it apart, and its revision.
func (m Model) Weights() string {
	own := m.ownRepository()
	return own.ID + "@" + own.Revision
}

func (m Model) ownRepository() Repository {
	if m.Adapters != nil {
		return *m.Adapters
	}
	return m.Base
}

// PinnedModel finds a model by its name or its repository's, in either case.
func PinnedModel(name string) (Model, bool) {
	for _, model := range pinnedModels {
		if strings.EqualFold(name, model.Name) || strings.EqualFold(name, model.ownRepository().ID) {
			return model, true
		}
	}
	return Model{}, false
}

// ModelNames lists the pinned models.
func ModelNames() []string {
	names := make([]string, len(pinnedModels))
	for i, model := range pinnedModels {
		names[i] = model.Name
	}
	return names
}

var pinnedModels = []Model{
	{Name: "cua-s1-4b-0.2", Base: qwenBase, Adapters: &cuaAdapters},
	{Name: "qwen3.5-4b", Base: qwenBase},
}

// The revisions, sizes and digests are those that github.com/trycua/cua pins for Cua-S1.

var qwenBase = Repository{
	ID:       "Qwen/Qwen3.5-4B",
	Revision: "851bf6e806efd8d0a36b00ddf55e13ccb7b8cd0a",
	Files: []File{
		{"chat_template.jinja", 7756, "a4aee8afcf2e0711942cf848899be66016f8d14a889ff9ede07bca099c28f715"},
		{"config.json", 3161, "ddc63e1c717afa86c865bb5e01313d89d72bb53b97ad4a8a03ba8510c0621670"},
		{"model.safetensors-00001-of-00002.safetensors", 5329398688, "26a93f066e1916adb13453dae5a0c707c0fbc71299ed98779571a907b8e74c61"},
		{"model.safetensors-00002-of-00002.safetensors", 3990429408, "cb544bd9bfae93dc59b0f22b292f5933573854a7f9b97835c67060d7d910e188"},
		{"model.safetensors.index.json", 76196, "cf3f798ee02ba45f9622aa8892a47369ab667d0afbf154ee7c2212de42e6302d"},
		{"preprocessor_config.json", 390, "27225450ac9c6529872ee1924fcb0962ff5634834f817040f444118116f4e516"},
		{"tokenizer.json", 12807982, "5f9e4d4901a92b997e463c1f46055088b6cca5ca61a6522d1b9f64c4bb81cb42"},
		{"tokenizer_config.json", 16710, "316230d6a809701f4db5ea8f8fc862bc3a6f3229c937c174e674ff3ca0a64ac8"},
	},
}

var cuaAdapters = Repository{
	ID:       "cua-ai/cua-s1-4b-0.2",
	Revision: "16818868b0cc7813808aae4e87b417657046ab79",
	Files: []File{
		{"multimodal/adapter_config.json", 1129, "f80edac43dd7605317ae8189613c75d13a029fa5d8a4870c04f1ba7097a8fab5"},
		{"multimodal/adapter_model.safetensors", 101665112, "38ecd5a9191a436c1739db29104517f0aff4c70d0736d9cd810d3d49cfd652ea"},
		{"text/adapter_config.json", 1091, "c246fce1fe1d44160ae5f246f9881dfeabb4fcd67fe4a777cef10a1dbcf16540"},
		{"text/adapter_model.safetensors", 84968408, "9b59c5aed96171a50b26526613766bbf44347a5c7af70f81efe6bcc6e9dbfb0e"},
	},
}
