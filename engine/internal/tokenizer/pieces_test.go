package tokenizer

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/s1q/s1q/engine/internal/inputtest"
)

func forEachGemma(t *testing.T, vocabularies []string, test func(t *testing.T, tokenizer *Tokenizer, vocabulary string)) {
	for _, vocabulary := range vocabularies {
		for _, backend := range []Backend{Go, Library} {
			t.Run(vocabulary+"/"+string(backend), func(t *testing.T) {
				tokenizer := load(t, vocabulary, Options{Backend: backend})
				if tokenizer.pipeline.joins == nil {
					t.Fatal("the pipeline is not known")
				}
				test(t, tokenizer, vocabulary)
			})
		}
	}
}

func TestGemmaGivesThePublishedIDs(t *testing.T) {
	forEachGemma(t, []string{"real gemma"}, func(t *testing.T, tokenizer *Tokenizer, _ string) {
		lines := bytes.Split(bytes.TrimSpace(inputtest.Read(t, inputtest.Gemma(t, "cases.jsonl"))), []byte("\n"))
		if len(lines) < 45 {
			t.Fatalf("there are %d cases", len(lines))
		}
		for _, line := range slices.Concat(lines, lines) { // the second time from the cache
			var want struct {
				Text string
				IDs  []int32
			}
			if err := json.Unmarshal(line, &want); err != nil {
				t.Fatal(err)
			}
			expectIDs(t, tokenizer, want.Text, want.IDs)
		}
	})
}

func gemmaText(random *rand.Rand) (text string) {
	parts := []string{"> </", ">", " ", "  ", "▁", "</", "\n", "\n\n", "保", "存", "<0x41>", "<mask>", "<unused3>", " the", "ing", "Button", "\ufffd"}
	for range 1 + random.IntN(6) {
		if text += parts[random.IntN(len(parts))]; random.IntN(3) == 0 {
			text += strings.ToValidUTF8(randomText(random), "")
		}
	}
	return text
}

// The default backend gets each text whole, so this checks the cuts, and in a build with the library, the Go backend.
func TestGemmasWordsGiveTheIDsOfTheWhole(t *testing.T) {
	forEachGemma(t, inputtest.GemmaVocabularies, func(t *testing.T, tokenizer *Tokenizer, vocabulary string) {
		whole, random := load(t, vocabulary, Options{Backend: defaultBackend}).encoder, rand.New(rand.NewPCG(7, 8))
		for i := 0; i < 2000 && !t.Failed(); i++ {
			text := gemmaText(random)
			if i%100 == 0 {
				text += strings.Repeat([]string{" ", "\n", "-", "中", "ab", "\t", "="}[i/100%7], 5000+i/100) + gemmaText(random)
			}
			for i%100 == 1 && len(text) < 5*leastShare {
				text += gemmaText(random)
			}
			want, _ := whole.encode(nil, text)
			if _, err := tokenizer.Append(nil, text, len(want)-1); !errors.Is(err, ErrTooLong) {
				t.Errorf("%+q is one token too long, but: %v", text, err)
			}
			cut := tokenizer.LastCut(text[:random.IntN(len(text))])
			start, _ := tokenizer.Append(nil, text[:cut], len(want))
			if got, err := tokenizer.Append(start, text[cut:], len(want)); !slices.Equal(got, want) {
				t.Errorf("%+q cannot be cut at %d: %v", text, cut, err)
			}
			expectIDs(t, tokenizer, text, want)
		}
	})
}

func TestGemmasLastCutIsLate(t *testing.T) {
	forEachGemma(t, inputtest.GemmaVocabularies, func(t *testing.T, tokenizer *Tokenizer, _ string) {
		for _, want := range []string{"Save the| draft", "保存\n保存|\n保存", "a| <b> </b>", "a|    ", "|word"} {
			text := strings.Replace(want, "|", "", 1)
			if cut := tokenizer.LastCut(text); text[:cut]+"|"+text[cut:] != want {
				t.Errorf("%q is cut at %d", want, cut)
			}
		}
	})
}

func TestGemmasControlTokensStayText(t *testing.T) {
	forEachGemma(t, inputtest.GemmaVocabularies, func(t *testing.T, tokenizer *Tokenizer, _ string) {
		controls := map[int32]bool{}
		for _, token := range tokenizer.added {
			controls[token.ID] = token.Special
		}
		for content := range tokenizer.added {
			for _, text := range []string{content, "a " + content + content + "\n"} {
				ids, err := tokenizer.Append(nil, text, unlimited)
				spelled := 0
				for _, id := range ids {
					spelled += tokenizer.Length(id)
				}
				if err != nil || slices.ContainsFunc(ids, func(id int32) bool { return controls[id] }) || spelled != len(text) {
					t.Errorf("%q gives %v, %v", text, ids, err)
				}
			}
		}
	})
}
