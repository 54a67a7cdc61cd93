package chat

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/s1q/s1q/engine/internal/family"
	"github.com/s1q/s1q/engine/internal/inputtest"
	"github.com/s1q/s1q/engine/internal/prompt"
	"github.com/s1q/s1q/engine/internal/tokenizer"
	"github.com/s1q/s1q/messages"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// The folders of tests/testdata/chat are small tokenizers of Qwen's kind, Gemma 4's, SmolLM2's, Llama 3's, and two of SentencePiece's.
var tokenizers = []string{"qwen", "gemma", "digits", "llama3", "pieces", "prepending", inputtest.SmolLM2}

func folderOf(t testing.TB, name string) fs.FS {
	if name == inputtest.SmolLM2 {
		return inputtest.SmolLM2Tokenizer(t)
	}
	return os.DirFS(inputtest.Path("chat/" + name))
}

func load(t testing.TB, folder fs.FS) *tokenizer.Tokenizer {
	loaded, err := tokenizer.Load(folder, tokenizer.Options{FilePattern: New().FilePattern})
	if err != nil && strings.Contains(err.Error(), "this build lacks it") {
		t.Skip("skipped: this build lacks the tag `tokenizers`")
	}
	t.Cleanup(func() { _ = loaded.Close() })
	return must(loaded, err)
}

type bound struct {
	family.Asker
	format *prompt.Format
}

func bindTo(loaded *tokenizer.Tokenizer, referenceControls bool) bound {
	format := prompt.NewFormat(loaded, prompt.Options{MaxTokens: 1 << 15, ReferenceControlTokens: referenceControls})
	return bound{must(bind(format)), format}
}

// rows has each question's prompt, and then its labels.
func (b bound) rows(job *messages.Job, imageTokens ...int) (rows [][]int32, _ error) {
	prompts := b.format.For(job, imageTokens...)
	for i := range job.Questions {
		round, err := b.Ask(prompts, &job.Questions[i], family.Constant(1))
		if err != nil {
			return nil, err
		}
		var labels []int32
		for _, place := range round.Prompts[0].Labels {
			labels = append(labels, b.ReadOut().Tokens[place])
		}
		rows = append(rows, round.Prompts[0].Tokens, labels)
	}
	return rows, nil
}

func jobOf(text string) *messages.Job {
	return &messages.Job{State: messages.String(text), Questions: []messages.Question{messages.Choice("q", text, messages.Labeled("key"+text, text))}}
}

func TestAwkwardJobsEqualTheReference(t *testing.T) {
	bodies, digests := inputtest.Lines[json.RawMessage](t, "chat/jobs.jsonl"), inputtest.Lines[map[string]string](t, "chat/ids.jsonl")
	for _, name := range tokenizers {
		t.Run(name, func(t *testing.T) {
			loaded := load(t, folderOf(t, name))
			for _, referenceControls := range []bool{true, false} {
				b := bindTo(loaded, referenceControls)
				for i, body := range bodies {
					job := must(messages.DecodeJob(body, messages.JSON, messages.DefaultLimits()))
					rows := must(b.rows(job))
					got := fmt.Sprintf("%.8x", sha256.Sum256(must(json.Marshal(rows))))
					if same := referenceControls || job.ID != "spelled-controls"; (got == digests[i][name]) != same {
						t.Errorf("%s, with the reference's control tokens %v: %.400v", job.ID, referenceControls, fmt.Sprint(rows))
					}
				}
			}
		})
	}
}

func TestASendersTextNeverBecomesAControlToken(t *testing.T) {
	for _, name := range tokenizers {
		t.Run(name, func(t *testing.T) {
			folder := folderOf(t, name)
			var file struct {
				Added []struct{ Content string } `json:"added_tokens"`
			}
			must(0, json.Unmarshal(must(fs.ReadFile(folder, "tokenizer.json")), &file))
			b, vocabulary := bindTo(load(t, folder), false), must(must(tokenizer.Find(tokenizer.Folder{FS: folder})).Vocabulary())
			read := func(text string) (controls []string, plain string) {
				for _, id := range must(b.rows(jobOf(text)))[0] {
					if piece, added := vocabulary.Text(id); added {
						controls = append(controls, piece)
					} else {
						plain += piece
					}
				}
				return controls, plain
			}
			want, _ := read("plain")
			for _, token := range file.Added {
				if got, plain := read(token.Content); !slices.Equal(got, want) || strings.Count(plain, token.Content) != 4 {
					t.Errorf("%s gives the control tokens %q, not %q, beside %q", token.Content, got, want, plain)
				}
			}
		})
	}
}

func withTemplate(t *testing.T, template string) fs.FS {
	files := fstest.MapFS{"tokenizer.json": {Data: inputtest.Read(t, inputtest.Path("chat/qwen/tokenizer.json"))}}
	if template != "" {
		files["chat_template.jinja"] = &fstest.MapFile{Data: []byte(template)}
	}
	return files
}

func TestATemplateThatCannotBeFollowedIsRefusedByName(t *testing.T) {
	const text = "{{ messages[0].content }}"
	for template, want := range map[string]string{
		"":                                     "has no chat template",
		"{{ messages":                          "chat_template.jinja: line 1: a tag is not closed",
		"{{ raise_exception('no system') }}":   "chat_template.jinja: line 1: no system",
		"Hello":                                "writes it 0 times",
		text + text:                            "writes it 2 times",
		"{{ messages[0].content | lower }}":    "changes the user's text",
		"{{ messages[0].content[:1000] }}":     "changes the user's text",
		"{{ messages[0].content | escape }}":   "changes the user's text",
		text + "<|im_end|>The answer is the ":  "A to Z are not one token each",
		text + "{% include 'other.jinja' %}\n": "no access to files",
	} {
		_, err := bind(prompt.NewFormat(load(t, withTemplate(t, template)), prompt.Options{MaxTokens: 100}))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", template, err, want)
		}
	}
}

func TestPicturesGoWhereTheTemplatePutsThem(t *testing.T) {
	const numbering = `{% for part in messages[0].content %}{{ part.text or 'Picture ' ~ loop.index ~ ': <|image_pad|><|vision_end|>' }}{% endfor %}<|im_end|>`
	job := jobOf("Go")
	for _, c := range []struct {
		folder fs.FS
		want   string
	}{
		{withTemplate(t, numbering), "Picture 1: *<|image_pad|><|vision_end|>Picture 2: *<|image_pad|><|image_pad|><|vision_end|>Go\n\n"},
		{folderOf(t, "gemma"), "<bos><|turn>user\n<|image>*<|image|><image|><|image>*<|image|><|image|><image|>Go\n\n"},
	} {
		b, vocabulary := bindTo(load(t, c.folder), false), must(must(tokenizer.Find(tokenizer.Folder{FS: c.folder})).Vocabulary())
		built := must(b.Ask(b.format.For(job, 1, 2), &job.Questions[0], nil)).Prompts[0]
		var text string
		for i, id := range built.Tokens {
			piece, _ := vocabulary.Text(id)
			if slices.Contains(built.ImageOffsets, i) {
				text += "*"
			}
			text += piece
		}
		if !strings.HasPrefix(text, c.want) {
			t.Errorf("got %q", text)
		}
	}

	for _, blind := range []string{"{{ messages[0].content }}\n\n", "{% for part in messages[0].content %}{{ part.text }}{% endfor %}<|im_end|>"} {
		b := bindTo(load(t, withTemplate(t, blind)), false)
		must(b.rows(job))
		if _, err := b.rows(job, 4); !errors.Is(err, messages.CodeInvalid) || !strings.Contains(err.Error(), "chat_template.jinja cannot show") {
			t.Errorf("%q: %v", blind, err)
		}
	}
}

func TestAQuestionWithoutEnoughLabelsIsRefused(t *testing.T) {
	b := bindTo(load(t, inputtest.Tokenizer(t, "tiny")), false)
	options := make([]messages.Option, 28)
	for i := range options {
		options[i].Key = fmt.Sprint(i)
	}
	must(b.rows(&messages.Job{Questions: []messages.Question{messages.Choice("q", "", options[:27]...), messages.Score("s", "", "low", "high")}}))
	for _, question := range []messages.Question{messages.Choice("q", "", options...), messages.Noul("q", "")} {
		if _, err := b.rows(&messages.Job{Questions: []messages.Question{question}}); !errors.Is(err, messages.CodeInvalid) {
			t.Errorf("a %s: %v", question.Type, err)
		}
	}
}

func TestTheTokenLimitIsExact(t *testing.T) {
	for _, name := range tokenizers[:len(tokenizers)-1] {
		t.Run(name, func(t *testing.T) {
			loaded, job := load(t, folderOf(t, name)), jobOf(strings.Repeat("Save \x04\x04\x04 it ", 400))
			count := len(must(bindTo(loaded, false).rows(job))[0])
			for _, limit := range []int{1, count / 2, count - 1, count} {
				format := prompt.NewFormat(loaded, prompt.Options{MaxTokens: limit})
				if _, err := (bound{must(bind(format)), format}).rows(job); errors.Is(err, messages.CodeTooLarge) != (limit < count) {
					t.Errorf("%d tokens under a limit of %d: %v", count, limit, err)
				}
			}
		})
	}
}

// BenchmarkThreeQuestions has a state of 250 lines, whose words have been seen before.
func BenchmarkThreeQuestions(b *testing.B) {
	bodies := inputtest.Lines[json.RawMessage](b, "chat/jobs.jsonl")
	job := must(messages.DecodeJob(bodies[slices.IndexFunc(bodies, func(body json.RawMessage) bool { return len(body) > 5000 })], messages.JSON, messages.DefaultLimits()))
	for _, name := range tokenizers {
		b.Run(name, func(b *testing.B) {
			bound := bindTo(load(b, folderOf(b, name)), false)
			for b.Loop() {
				must(bound.rows(job))
			}
			b.ReportMetric(float64(len(must(bound.rows(job))[0])), "tokens")
		})
	}
}
