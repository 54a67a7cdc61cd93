package tokenizer

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/s1q/s1q/engine/internal/inputtest"
)

type object = map[string]any

// folderWith is the tiny tokenizer.json with some of its keys replaced, and other files beside it.
func folderWith(t *testing.T, keys object, others map[string]string) fstest.MapFS {
	var document object
	if err := json.Unmarshal(inputtest.Read(t, inputtest.Path("tiny/base/"+tokenizerFile)), &document); err != nil {
		t.Fatal(err)
	}
	for key, value := range keys {
		if name, ofModel := strings.CutPrefix(key, "model."); ofModel {
			document["model"].(object)[name] = value
		} else {
			document[key] = value
		}
	}
	data, _ := json.Marshal(document)
	folder := filesOf(others)
	folder[tokenizerFile] = &fstest.MapFile{Data: data}
	return folder
}

func filesOf(contents map[string]string) fstest.MapFS {
	folder := fstest.MapFS{}
	for name, content := range contents {
		folder[name] = &fstest.MapFile{Data: []byte(content)}
	}
	return folder
}

func TestTheClassChoosesQwensWordSplit(t *testing.T) {
	const thai = "สวัสดีครับ วันนี้อากาศดีมาก"
	published, _ := Folder{FS: inputtest.Tokenizer(t, "real")}.read(tokenizerFile)
	ids := func(byFile bool) []int32 {
		ids, _ := load(t, "real", Options{Backend: Go, FilePattern: byFile}).Append(nil, thai, unlimited)
		return ids
	}
	if len(ids(true)) >= len(ids(false)) {
		t.Fatal("the text does not tell the two splits apart")
	}
	// The adapter has only a config, as its trainer saved it.
	source, err := Find(
		Folder{FS: filesOf(map[string]string{configFile: `{"tokenizer_class": "Qwen3_5Tokenizer"}`})},
		Folder{FS: filesOf(map[string]string{tokenizerFile: string(published), configFile: `{"tokenizer_class": "Qwen2Tokenizer"}`})},
	)
	if err != nil {
		t.Fatal(err)
	}
	newer, err := source.Load(Options{Backend: Go})
	if err != nil {
		t.Fatal(err)
	}
	expectIDs(t, newer, thai, ids(true))
}

func TestOnlyTheNewerClassOrTheFileKeepsMarksInWords(t *testing.T) {
	older := object{"pre_tokenizer": object{"type": "Sequence", "pretokenizers": splitBy(splitPattern(false))}}
	for _, c := range []struct {
		class         string
		keys          object
		byFile, marks bool
	}{
		{"Qwen2Tokenizer", nil, false, false}, {"Qwen2TokenizerFast", nil, false, false}, {"TokenizersBackend", nil, false, false}, {"", nil, false, false},
		{"Qwen3_5Tokenizer", nil, false, true}, {"Qwen3_5TokenizerFast", older, false, true},
		{"Qwen2Tokenizer", nil, true, true}, {"Qwen3_5Tokenizer", older, true, false},
	} {
		got, err := Load(folderWith(t, c.keys, map[string]string{configFile: `{"tokenizer_class": "` + c.class + `"}`}), Options{Backend: Go, FilePattern: c.byFile})
		if err != nil || got.pipeline.marksAreLetters != c.marks {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestASettingThatIsNotFollowedIsRefusedByName(t *testing.T) {
	bos := object{"type": "Sequence", "processors": []any{object{"type": "TemplateProcessing", "single": []any{"<s>", "$A"}}}}
	lower := object{"normalizer": object{"type": "Lowercase"}}
	for want, folder := range map[string]fstest.MapFS{
		"tokenizer_config.json: split_special_tokens": folderWith(t, nil, map[string]string{configFile: `{"split_special_tokens": true}`}),
		"tokenizer_config.json: add_prefix_space":     folderWith(t, nil, map[string]string{configFile: `{"add_prefix_space": true}`}),
		"tokenizer_config.json: fix_mistral_regex":    folderWith(t, nil, map[string]string{configFile: `{"fix_mistral_regex": true}`}),
		"tokenizer_config.json: auto_map":             folderWith(t, nil, map[string]string{configFile: `{"auto_map": {"AutoTokenizer": ["own.Own", null]}}`}),
		"tokenizer_config.json: fast_tokenizer_files": folderWith(t, nil, map[string]string{configFile: `{"fast_tokenizer_files": ["tokenizer.5.0.json"]}`}),
		"tokenizer_config.json: chat_template is":     folderWith(t, nil, map[string]string{configFile: `{"chat_template": [{"name": "rag", "template": "x"}]}`}),
		"both have the id 761":                        folderWith(t, nil, map[string]string{configFile: `{"added_tokens_decoder": {"761": {"content": "x"}}}`}),
		`"x" has no valid id`:                         folderWith(t, nil, map[string]string{addedFile: `{"x": 2000000000}`}),
		`"<s>", which has no id`:                      folderWith(t, nil, map[string]string{specialsFile: `{"bos_token": "<s>"}`, templateFile: "{{ bos_token }}"}),
		"chat_template.jinja is not saved as UTF-8":   folderWith(t, nil, map[string]string{templateFile: "Caf\xe9"}),
		"chat_template.jinja is empty":                folderWith(t, nil, map[string]string{templateFile: ""}),
		"chat_template.json: ":                        folderWith(t, nil, map[string]string{templateJSONFile: "{"}),
		"tokenizer.json: post_processor":              folderWith(t, object{"post_processor": bos}, nil),
		"tokenizer.json: dropout":                     folderWith(t, object{"model.dropout": 0.1, "normalizer": nil}, nil),
		`"Word" is normalized`:                        folderWith(t, lower, map[string]string{addedFile: `{"Word": 900}`}),
		"tokenizer.json: it is not of Qwen's or":      folderWith(t, lower, nil),
		"vocab.json has no tokenizer.json":            filesOf(map[string]string{"vocab.json": "{}"}),
	} {
		if _, err := Load(folder, Options{Backend: Go}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOlderFilesAddTokens(t *testing.T) {
	others := map[string]string{
		addedFile:    `{"Save draft": 800, "<act>": 801, "<role>": 802}`,
		specialsFile: "\ufeff" + `{"additional_special_tokens": [{"content": "<act>"}], "pad_token": "[PAD]"}`,
		templateFile: "<role>Save draft",
	}
	keys := object{"truncation": object{"max_length": 1, "strategy": "LongestFirst", "stride": 0}}
	tokenizer, err := Load(folderWith(t, keys, others), Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer tokenizer.Close()
	asText, _ := load(t, "tiny", Options{}).Append([]int32{800}, "<act><role>", unlimited)
	expectIDs(t, tokenizer, "Save draft<act><role>", asText)
}

func TestEachFileComesFromTheNearestFolder(t *testing.T) {
	base := map[string]string{tokenizerFile: "base", configFile: `{"chat_template": "config"}`, templateJSONFile: `{"chat_template": "json"}`}
	for _, c := range []struct {
		adapter                     map[string]string
		tokenizer, config, template string
	}{
		{nil, "base", base[configFile], "json"},
		{map[string]string{templateFile: "own", configFile: `{"chat_template": "no"}`}, "base", `{"chat_template": "no"}`, "own"},
		{map[string]string{configFile: `{"chat_template": [{"name": "default", "template": "own"}]}`, tokenizerFile: "own"}, "own", "default", "own"},
		{map[string]string{configFile: `{"chat_template": null}`}, "base", "null", "json"},
		{map[string]string{tokenizerFile: "own", "vocab.json": "{}"}, "own", "", "json"},
	} {
		s, err := Find(Folder{FS: filesOf(c.adapter)}, Folder{FS: filesOf(base)})
		if config := string(s.contents[configFile]); err != nil || string(s.contents[tokenizerFile]) != c.tokenizer ||
			!strings.Contains(config, c.config) || (config == "") != (c.config == "") || s.template.Source != c.template {
			t.Errorf("%v: got %q with %q, %v", slices.Collect(maps.Keys(c.adapter)), s.contents, s.template.Source, err)
		}
	}

	broken := t.TempDir()
	if err := os.Symlink("gone", broken+"/"+templateFile); err != nil {
		t.Fatal(err)
	}
	if _, err := Find(Folder{os.DirFS(broken), "the adapter's "}, Folder{FS: filesOf(base)}); err == nil || !strings.Contains(err.Error(), "the adapter's "+templateFile) {
		t.Errorf("a broken link: %v", err)
	}
}

// The library gets each text whole, so this checks the cuts for the pipelines that are not Qwen's.
func TestOtherKnownPipelinesCutOnlyBetweenTokens(t *testing.T) {
	if defaultBackend != Library {
		t.Skip("skipped: this build lacks the tag `tokenizers`")
	}
	for _, name := range []string{"digits", "llama3", "gpt2", inputtest.SmolLM2} {
		t.Run(name, func(t *testing.T) {
			folder := os.DirFS(inputtest.Path("chat/" + name))
			switch name {
			case "gpt2":
				llama3 := string(inputtest.Read(t, inputtest.Path("chat/llama3/"+tokenizerFile)))
				folder = filesOf(map[string]string{tokenizerFile: strings.Replace(llama3, `"pre_tokenizer":`, `"pre_tokenizer":{"type":"ByteLevel","add_prefix_space":false},"was":`, 1)})
			case inputtest.SmolLM2:
				folder = inputtest.SmolLM2Tokenizer(t)
			}
			tokenizer, err := Load(folder, Options{FilePattern: true})
			if err != nil || !tokenizer.pipeline.byWords {
				t.Fatalf("its words are not known: %v", err)
			}
			defer tokenizer.Close()
			random := rand.New(rand.NewPCG(5, 6))
			for i := 0; i < 2000 && !t.Failed(); i++ {
				text := randomText(random) + "1234\x04"[random.IntN(6):] + randomText(random)
				if i%100 == 0 {
					text += strings.Repeat(string(" 1-\n\x04"[i/100%5]), 5000+i/100) + randomText(random)
				}
				want, _ := tokenizer.encoder.encode(nil, text)
				expectIDs(t, tokenizer, text, want)
				cut := tokenizer.LastCut(text[:random.IntN(len(text))])
				start, _ := tokenizer.Append(nil, text[:cut], unlimited)
				if got, _ := tokenizer.Append(start, text[cut:], unlimited); !slices.Equal(got, want) {
					t.Errorf("%+q cannot be cut at %d", text, cut)
				}
			}
		})
	}
}
