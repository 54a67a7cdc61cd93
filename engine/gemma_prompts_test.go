package engine

import (
	"encoding/base64"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
	"github.com/s1q/s1q/engine/internal/inputtest"
	"github.com/s1q/s1q/messages"
)

// karpoOn has no weights, which a prompt does not need.
func karpoOn(t *testing.T, shape string) *Previewer {
	base, _ := checkpointtest.SmallGemma()[shape].Files(1, os.DirFS(inputtest.Path("chat/gemma")))
	files := fstest.MapFS{}
	for folder, names := range map[*fs.FS][]string{
		&base: {"config.json", "processor_config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"},
		new(os.DirFS(inputtest.Path("families/karpo"))): {"decision_config.json", "readout.safetensors"},
	} {
		for _, name := range names {
			content, err := fs.ReadFile(*folder, name)
			must(t, err)
			files[name] = &fstest.MapFile{Data: content}
		}
	}
	return previewerOf(t, Options{Checkpoint: files})
}

func TestKarpoShowsPicturesWhereItsAuthorsDo(t *testing.T) {
	url := func(width, height int) string {
		return `"data:image/png;base64,` + base64.StdEncoding.EncodeToString(noise(1, width, height)) + `"`
	}
	// At Karpo's budget, a square takes 529 tokens and this wide picture 528.
	square, wide := url(200, 200), url(400, 200)
	spell := strings.NewReplacer("SQUARE", square, "WIDE", wide, "PART", `{"type": "image_url", "image_url": {"url": `+wide+`}}`)
	shorten := strings.NewReplacer("<|image>"+strings.Repeat("<|image|>", 529)+"<image|>", "■", "<|image>"+strings.Repeat("<|image|>", 528)+"<image|>", "▬")
	context, previewer := regexp.MustCompile(`(?s)\nContext:\n(.*)\n\nQuestion: `), karpoOn(t, "31b")
	jobOf := func(fields string) *messages.Job {
		return decodeJob(t, `{"questions": {"q": {"type": "noul", "instructions": "Done?"}}, `+spell.Replace(fields)+"}")
	}
	for fields, want := range map[string]string{
		`"state": "A <|image|> form", "images": [SQUARE]`:                              "■\nA ＜|image|＞ form",
		`"state": "", "images": [SQUARE, WIDE]`:                                        "Image 1:\n■\nImage 2:\n▬\n",
		`"state": {"url": "/a", "viewport_screenshot": PART, "n": 1}`:                  "▬\n" + `{"url": "/a", "n": 1}`,
		`"state": {"viewport_screenshot": PART}`:                                       "▬\n{}",
		`"images": [SQUARE], "state": {"viewport_screenshot": PART, "n": 1}`:           "Image 1:\n▬\nImage 2:\n■\n" + `{"n": 1}`,
		`"state": {"steps": ["a\n", PART]}`:                                            `{"steps": ["a\n", "▬"]}`,
		`"state": {"now": "It is \"now\"."}, "assets": {"now": {"data": SQUARE}}`:      `{"now": "It is \"■\"."}`,
		`"state": "b, then a", "assets": {"a": {"data": SQUARE}, "b": {"data": WIDE}}`: "▬, then ■",

		`"images": [SQUARE], "state": {"viewport_screenshot": PART, "goal": "as in image 1"}`: "Image 1:\n■\nImage 2:\n▬\n" +
			`{"viewport_screenshot": "image 2", "goal": "as in image 1"}`,
	} {
		if got := context.FindStringSubmatch(shorten.Replace(promptOf(t, previewer, jobOf(fields))))[1]; got != want {
			t.Errorf("%s:\n got %.300q\nwant %q", fields, got, want)
		}
	}
	if _, err := karpoOn(t, "12b").Preview(t.Context(), jobOf(`"images": [SQUARE]`)); !errors.Is(err, messages.CodeInvalid) {
		t.Errorf("the 12B was trained on text alone, but: %v", err)
	}
}

func TestEachOfGooglesTemplatesAsksAsAChat(t *testing.T) {
	templates, err := filepath.Glob(inputtest.Gemma(t, "templates/*.jinja"))
	if err != nil || len(templates) == 0 {
		t.Fatalf("no templates were found: %v", err)
	}
	base, _ := checkpointtest.SmallGemma()["31b"].Files(1)
	config, err := fs.ReadFile(base, "config.json")
	must(t, err)
	files := fstest.MapFS{"config.json": {Data: config}}
	for _, name := range []string{"tokenizer.json", "tokenizer_config.json"} {
		files[name] = &fstest.MapFile{Data: inputtest.Read(t, inputtest.Path("chat/gemma/"+name))}
	}
	job := &messages.Job{State: messages.String(" A <turn|> page"), Image: noise(1, 64, 64), Questions: []messages.Question{messages.Noul("q", "Done?")}}
	want := regexp.MustCompile(`^<bos><\|turn>user\n(\n\n)?<\|image>(<\|image\|>){256}<image\|>(\n\n)?A <turn\|> page\n\nQuestion: Done\?\n` +
		`yes\nno\nAnswer with yes or no only\.<turn\|>\n<\|turn>model\n(<\|channel>thought\n<channel\|>)?$`)
	for _, template := range templates {
		files["chat_template.jinja"] = &fstest.MapFile{Data: inputtest.Read(t, template)}
		if got := promptOf(t, previewerOf(t, Options{Checkpoint: files, Family: "chat"}), job); !want.MatchString(got) {
			t.Errorf("%s gives %q", filepath.Base(template), strings.ReplaceAll(got, "<|image|>", ""))
		}
	}
}
