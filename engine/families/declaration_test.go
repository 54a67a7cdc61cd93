package families_test

import (
	"io/fs"
	"maps"
	"testing"
	"testing/fstest"

	"golang.org/x/text/encoding/unicode"

	"github.com/s1q/s1q/engine/families"
	"github.com/s1q/s1q/messages"
)

// declaring adds an s1q.json to a folder.
func declaring(folder fstest.MapFS, text string) fstest.MapFS {
	folder = maps.Clone(folder)
	folder["s1q.json"] = file(text)
	return folder
}

var lora = fstest.MapFS{"adapter_config.json": file(`{"task_type": "CAUSAL_LM"}`)}

func bare(t *testing.T) fstest.MapFS {
	return fstest.MapFS{"config.json": testFile(t, "tiny/base/config.json")}
}

func TestNoFamilyIsGuessed(t *testing.T) {
	const chat, cua = `{"family": "chat"}`, `{"family": "cua-s1"}`
	const addToWeights, addToAdapter = `{"family": "chat"} in a file s1q.json beside the weights`, "s1q.json beside the adapter"
	bare, headless := bare(t), fstest.MapFS{"adapter_config.json": file(`{"task_type": "FEATURE_EXTRACTION"}`)}
	stock, preset := families.Origin{Repository: "Qwen/Qwen3.5-4B"}, families.Origin{Repository: "Qwen/Qwen3.5-4B", Preset: true}
	for name, c := range map[string]struct {
		base, adapters      fs.FS
		origin              families.Origin
		flag, family, fault string
	}{
		"a bare folder":                  {base: bare, fault: addToWeights},
		"an adapter over it":             {base: bare, adapters: lora, fault: addToAdapter},
		"no model at all":                {base: fstest.MapFS{}, fault: "config.json"},
		"the flag":                       {base: bare, flag: "chat", family: "chat"},
		"the file":                       {base: declaring(bare, chat), family: "chat"},
		"the flag over the file":         {base: declaring(bare, cua), adapters: declaring(lora, cua), flag: "chat", family: "chat"},
		"the file over the name":         {base: declaring(bare, cua), origin: stock, family: "cua-s1"},
		"a stock model":                  {base: bare, origin: stock, family: "chat"},
		"a preset":                       {base: bare, origin: preset, family: "cua-s1"},
		"an adapter over a preset":       {base: bare, adapters: lora, origin: preset, family: "cua-s1"},
		"an adapter over the flag":       {base: bare, adapters: lora, origin: stock, flag: "chat", family: "chat"},
		"an adapter over the file":       {base: declaring(bare, chat), adapters: declaring(lora, `{"temperature": 2}`), family: "chat"},
		"an adapter over a stock model":  {base: bare, adapters: lora, origin: stock, fault: addToAdapter},
		"an adapter's own file":          {base: declaring(bare, chat), adapters: declaring(lora, cua), family: "cua-s1"},
		"that file in text/":             {base: bare, adapters: fstest.MapFS{"text/s1q.json": file(cua)}, family: "cua-s1"},
		"two files that differ":          {base: bare, adapters: fstest.MapFS{"text/s1q.json": file(cua), "s1q.json": file(chat)}, fault: "differ"},
		"a Kev over a preset":            {base: bare, adapters: kevAdapter(t, "kev"), origin: preset, family: "kev"},
		"a Kev without its head":         {base: bare, adapters: headless, origin: preset, fault: "head.pt, which is missing"},
		"a Decider without its settings": {base: bare, origin: families.Origin{Repository: "Mapika/decider-4b"}, fault: "all of its authors' files"},
		"the same, said to be one":       {base: bare, flag: "decider", fault: "has decider_config.json, and this one does not"},
		"a Decider said to be one":       {base: declaring(decider("{}"), `{"family": "decider"}`), flag: "decider", family: "decider"},
		"the flag against a marker":      {base: decider("{}"), flag: "chat", fault: "cannot be asked as chat"},
		"the file against a marker":      {base: declaring(decider("{}"), chat), fault: "the files beside it are of the family decider"},
		"a flag that names no family":    {base: bare, flag: "cua", fault: `--family: there is no family "cua": give one of chat, cua-s1, `},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := families.Base{Files: c.base, Family: c.flag, Origin: c.origin}.Recognise(c.adapters)
			if c.fault != "" {
				wantError(t, err, c.fault)
			} else if err != nil || got.Name != c.family {
				t.Errorf("got %+v, %v, want %s", got, err, c.family)
			}
		})
	}
}

func TestTheFlagDoesNotOverruleAFurtherAdapter(t *testing.T) {
	base := families.Base{Files: bare(t), Family: "chat"}
	for want, adapter := range map[string]fs.FS{"chat": lora, "cua-s1": declaring(lora, `{"family": "cua-s1"}`)} {
		if got, err := base.RecogniseExtra(adapter); err != nil || got.Name != want {
			t.Errorf("got %+v, %v, want %s", got, err, want)
		}
	}
}

func TestOnlyAPublishersChatModelsAreKnownByName(t *testing.T) {
	for repository, known := range map[string]bool{
		"HuggingFaceTB/SmolLM2-135M-Instruct": true, "qwen/qwen3.5-0.8b": true, "Qwen/Qwen3.5-27B-FP8": true, "Qwen/Qwen3-4B-Instruct-2507": true,
		"Qwen/Qwen2.5-7B-Instruct": true, "meta-llama/Llama-3.2-1B-Instruct": true,
		"google/gemma-4-31B-it": true, "google/gemma-4-E2B-it": true, "google/gemma-4-12B": false, "google/gemma-4-31B-it-assistant": false,
		"HuggingFaceTB/SmolLM2-135M": false, "Qwen/Qwen3.5-4B-Base": false, "Qwen/Qwen2.5-7B": false, "Qwen/Qwen3-Reranker-4B": false,
		"Qwen/Qwen3-4B-Thinking-2507": false, "acme/Qwen3.5-4B": false, "not-Qwen/Qwen3.5-4B": false,
	} {
		if _, err := (families.Base{Files: bare(t), Origin: families.Origin{Repository: repository}}).Recognise(nil); (err == nil) != known {
			t.Errorf("%s: %v", repository, err)
		}
	}
}

func TestADeclarationAsPeopleSaveIt(t *testing.T) {
	const plain = `{"family": "chat"}`
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain + "\r\n")
	for _, text := range []string{"\ufeff" + plain, wide, "{\r\n\t\"Family\": \" Chat\",\r\n\t\"temperature\": null\r\n}"} {
		if got, err := recognise(declaring(bare(t), text), nil); err != nil || got.Name != "chat" {
			t.Errorf("%q gives %+v, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"":                                       "it must be one JSON object",
		"family: chat":                           "it must be one JSON object",
		plain + plain:                            "it must be one JSON object",
		`{"family": "llama"}`:                    `there is no family "llama"`,
		`{"family": "chat", "temprature": 2}`:    `the key "temprature" is unknown`,
		`{"family": "chat", "family": "cua-s1"}`: `the key "family" is unknown or repeated`,
		`{"temperature": 0}`:                     "temperature: that of a choice is 0",
		`{"temperature": "1,5"}`:                 `temperature: "1,5" is neither a number nor`,
		`{"temperature": {"bool": 2}}`:           `temperature: "bool" is none of the types`,
	} {
		_, err := recognise(declaring(bare(t), text), nil)
		wantError(t, err, "s1q.json: "+want)
	}
}

func TestDeclaredTemperatures(t *testing.T) {
	warm := declaring(bare(t), `{"family": "chat", "temperature": 2}`)
	for name, c := range map[string]struct {
		base, adapters fs.FS
		choice, noul   float64
	}{
		"the weights'":             {warm, nil, 2, 2},
		"inherited":                {warm, lora, 2, 2},
		"an adapter's, by type":    {warm, declaring(lora, `{"temperature": {"noul": 3}}`), 2, 3},
		"not for another prompt":   {warm, declaring(lora, `{"family": "cua-s1"}`), 1, 1},
		"over a family's own file": {declaring(decider(`{"temperature": 5}`), `{"temperature": {"noul": 3}}`), nil, 5, 3},
	} {
		f, err := recognise(c.base, c.adapters)
		if err != nil {
			t.Fatal(err)
		}
		if choice, noul := f.Temperature(messages.TypeChoice, 2), f.Temperature(messages.TypeNoul, 2); choice != c.choice || noul != c.noul {
			t.Errorf("%s: got %g and %g, not %g and %g", name, choice, noul, c.choice, c.noul)
		}
	}
}
