package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"github.com/s1q/s1q/engine/internal/inputtest"
)

const unlimited = math.MaxInt32

var patterns = map[string]bool{"reference": false, "file": true}

type referenceText struct {
	Text   string
	Pieces map[string][]int              // by pattern
	IDs    map[string]map[string][]int32 // by vocabulary and pattern
}

type loadKey struct {
	vocabulary string
	options    Options
}

// Tokenizers are shared between tests, as the real one takes a while to load.
var loaded = map[loadKey]*Tokenizer{}

func load(t testing.TB, vocabulary string, options Options) *Tokenizer {
	t.Helper()
	if options.Backend == Library && defaultBackend != Library {
		t.Skip("skipped: this build lacks the tag `tokenizers`")
	}
	key := loadKey{vocabulary, options}
	if loaded[key] == nil {
		tokenizer, err := Load(inputtest.Tokenizer(t, vocabulary), options)
		if err != nil {
			t.Fatal(err)
		}
		loaded[key] = tokenizer
	}
	return loaded[key]
}

func forEachTokenizer(t *testing.T, test func(t *testing.T, tokenizer *Tokenizer, vocabulary, pattern string)) {
	for _, vocabulary := range inputtest.Vocabularies {
		for _, backend := range []Backend{Go, Library} {
			for pattern, byFile := range patterns {
				t.Run(fmt.Sprint(vocabulary, "/", backend, "/", pattern), func(t *testing.T) {
					test(t, load(t, vocabulary, Options{Backend: backend, FilePattern: byFile}), vocabulary, pattern)
				})
			}
		}
	}
}

func expectIDs(t *testing.T, tokenizer *Tokenizer, text string, want []int32) {
	t.Helper()
	if got, err := tokenizer.Append(nil, text, unlimited); err != nil || !slices.Equal(got, want) {
		t.Errorf("%+q\n got %v, %v\nwant %v", text, got, err, want)
	}
}

func TestIDsEqualTheReference(t *testing.T) {
	texts := inputtest.Lines[referenceText](t, "tokens/texts.jsonl")
	forEachTokenizer(t, func(t *testing.T, tokenizer *Tokenizer, vocabulary, pattern string) {
		// Several at once, so that the cache is both filled and read, concurrently.
		var readers sync.WaitGroup
		for range 3 {
			readers.Go(func() {
				for _, want := range texts {
					expectIDs(t, tokenizer, want.Text, want.IDs[vocabulary][pattern])
				}
			})
		}
		readers.Wait()
	})
}

// randomText mixes the characters that the pattern and NFC treat specially with any others.
func randomText(random *rand.Rand) string {
	special := []rune("aestrldmvS019    \t\n\n\r'''\".:=<\x00\x01\u0085\u00a0\u2000ſé中가" +
		"\u0301\u0308\u0323\u0338\u0345\u0e38\u093c\u0898\u1100\u1161\u11a8\u0b47\u0b3e\u0dd9\u0dcf\u0dca\u0f71\u0f73")
	text := make([]rune, 1+random.IntN(30))
	for i := range text {
		text[i] = special[random.IntN(len(special))]
		if random.IntN(4) == 0 {
			text[i] = random.Int32N([]rune{0x80, 0x400, 0x3100, 0x20000}[random.IntN(4)])
		}
	}
	return string(text)
}

// The default backend gets each text whole, so this checks the cuts between words, and in a
// build with the library, all of the Go backend against it.
func TestWordsGiveTheIDsOfTheWhole(t *testing.T) {
	forEachTokenizer(t, func(t *testing.T, tokenizer *Tokenizer, vocabulary, pattern string) {
		whole := load(t, vocabulary, Options{Backend: defaultBackend, FilePattern: patterns[pattern]}).encoder
		random := rand.New(rand.NewPCG(1, 2))
		for i := 0; i < 3000 && !t.Failed(); i++ {
			text := randomText(random)
			want, err := whole.encode(nil, text)
			if err != nil {
				t.Fatal(err)
			}
			expectIDs(t, tokenizer, text, want)
		}
	})
}

func TestLongTextGivesTheIDsOfTheWhole(t *testing.T) {
	forEachTokenizer(t, func(t *testing.T, tokenizer *Tokenizer, _, _ string) {
		random := rand.New(rand.NewPCG(3, 4))
		for _, length := range []int{2 * leastShare, 5 * leastShare, 2*mostShare + 9} {
			text := "x" + strings.Repeat("ab", leastShare) // one word, longer than a share
			for len(text) < 2*leastShare+length {
				text += randomText(random)
			}
			want, err := tokenizer.encoder.encode(nil, text)
			if err != nil {
				t.Fatal(err)
			}
			if got, err := tokenizer.Append([]int32{7}, text, 1+len(want)); err != nil || !slices.Equal(got[1:], want) {
				t.Errorf("%d bytes: got other ids, or %v", len(text), err)
			}
			if _, err := tokenizer.Append([]int32{7}, text, len(want)); !errors.Is(err, ErrTooLong) {
				t.Errorf("%d bytes are one token too long, but: %v", len(text), err)
			}
		}
	})
}

func TestTheLimitIsExact(t *testing.T) {
	texts := inputtest.Lines[referenceText](t, "tokens/texts.jsonl")
	forEachTokenizer(t, func(t *testing.T, tokenizer *Tokenizer, vocabulary, pattern string) {
		for _, want := range texts {
			count := 1 + len(want.IDs[vocabulary][pattern])
			tokenizer.words = newWordCache() // A cached word would skip the bound on its tokens.
			if _, err := tokenizer.Append([]int32{0}, want.Text, count); err != nil {
				t.Errorf("%+q fits, but: %v", want.Text, err)
			}
			if _, err := tokenizer.Append([]int32{0}, want.Text, count-1); !errors.Is(err, ErrTooLong) {
				t.Errorf("%+q is one token too long, but: %v", want.Text, err)
			}
		}
	})
}

type countingEncoder struct {
	encoder
	bytes atomic.Int64
}

func (c *countingEncoder) encode(ids []int32, text string) ([]int32, error) {
	c.bytes.Add(int64(len(text)))
	return c.encoder.encode(ids, text)
}

func counted(t *testing.T, vocabulary string) (*Tokenizer, *countingEncoder) {
	tokenizer := *load(t, vocabulary, Options{Backend: Go})
	counter := &countingEncoder{encoder: tokenizer.encoder}
	tokenizer.encoder, tokenizer.words = counter, newWordCache()
	return &tokenizer, counter
}

func TestHugeTextIsRefusedWithoutBeingMerged(t *testing.T) {
	for _, vocabulary := range slices.Concat(inputtest.Vocabularies, inputtest.GemmaVocabularies) {
		t.Run(vocabulary, func(t *testing.T) {
			for _, unit := range []string{"a", "中文", "aGVsbG", "=", "word, "} {
				tokenizer, counter := counted(t, vocabulary)
				_, err := tokenizer.Append(nil, strings.Repeat(unit, 4<<20/len(unit)), 32768)
				if !errors.Is(err, ErrTooLong) || counter.bytes.Load() > 1000 {
					t.Errorf("%q: got %v after merging %d bytes", unit, err, counter.bytes.Load())
				}
			}
		})
	}
}

func TestARepeatedWordIsMergedOnce(t *testing.T) {
	tokenizer, counter := counted(t, "tiny")
	if _, err := tokenizer.Append(nil, strings.Repeat(" Button", 100), unlimited); err != nil || counter.bytes.Load() != int64(len(" Button")) {
		t.Errorf("merged %d bytes: %v", counter.bytes.Load(), err)
	}
}

func TestNewWordsInARowAreRememberedOneByOne(t *testing.T) {
	tokenizer, counter := counted(t, "tiny")
	words := []string{" zqxv", " Button", ":\n\tfrobnicate", " it", "'s", " 7"}
	if _, err := tokenizer.Append(nil, strings.Join(words, ""), unlimited); err != nil {
		t.Fatal(err)
	}
	merged := counter.bytes.Load()
	for _, word := range words {
		want, _ := counter.encoder.encode(nil, word)
		expectIDs(t, tokenizer, word, want)
	}
	if again := counter.bytes.Load() - merged; again != 0 {
		t.Errorf("merged %d bytes again", again)
	}
}

func TestAddedTokensComeFromBothFiles(t *testing.T) {
	for _, vocabulary := range inputtest.Vocabularies {
		t.Run(vocabulary, func(t *testing.T) {
			tokenizer := load(t, vocabulary, Options{Backend: Go})
			first, inTokenizer := tokenizer.Added("<|endoftext|>")
			last, inConfig := tokenizer.Added("<|audio_pad|>")
			if !inTokenizer || !inConfig || last != first+32 || tokenizer.Size() != int(last)+1 {
				t.Errorf("added tokens run from %d to %d, in a vocabulary of %d", first, last, tokenizer.Size())
			}
		})
	}
}

func tokenizerFileWith(t *testing.T, change func(model map[string]any)) fs.FS {
	var document map[string]any
	if err := json.Unmarshal(inputtest.Read(t, inputtest.Path("tiny/base/tokenizer.json")), &document); err != nil {
		t.Fatal(err)
	}
	change(document["model"].(map[string]any))
	data, err := json.MarshalIndent(document, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	return fstest.MapFS{tokenizerFile: {Data: data}, configFile: {Data: []byte(`{"tokenizer_class": "Qwen2Tokenizer"}`)}}
}

// Transformers 5 saves a tokenizer indented, and with each merge as an array.
func TestMergesMayBePairs(t *testing.T) {
	folder := tokenizerFileWith(t, func(model map[string]any) {
		merges := model["merges"].([]any)
		for i, both := range merges {
			merges[i] = strings.Split(both.(string), " ")
		}
	})
	for _, backend := range []Backend{Go, Auto} {
		tokenizer, err := Load(folder, Options{Backend: backend})
		if err != nil {
			t.Fatal(err)
		}
		for _, want := range inputtest.Lines[referenceText](t, "tokens/texts.jsonl") {
			expectIDs(t, tokenizer, want.Text, want.IDs["tiny"]["reference"])
		}
		if err := tokenizer.Close(); err != nil {
			t.Error(err)
		}
	}
}

func TestBadFilesAreNamed(t *testing.T) {
	whole := inputtest.Read(t, inputtest.Path("tiny/base/tokenizer.json"))
	for name, test := range map[string]struct {
		folder fs.FS
		want   string
	}{
		"missing":    {fstest.MapFS{}, "tokenizer.json: file does not exist"},
		"truncated":  {fstest.MapFS{tokenizerFile: {Data: whole[:len(whole)/2]}}, "tokenizer.json: unexpected end"},
		"bad config": {fstest.MapFS{tokenizerFile: {Data: whole}, configFile: {Data: []byte("{")}}, "tokenizer_config.json: "},
		"not BPE":    {tokenizerFileWith(t, func(m map[string]any) { delete(m, "merges") }), "not a BPE"},
		"bad id":     {tokenizerFileWith(t, func(m map[string]any) { m["vocab"].(map[string]any)["a"] = "x" }), `"a" has no valid id`},
		"lost byte":  {tokenizerFileWith(t, func(m map[string]any) { delete(m["vocab"].(map[string]any), "a") }), "byte 0x61"},
		"bad merge":  {tokenizerFileWith(t, func(m map[string]any) { m["merges"] = []string{"q qqq"} }), "qqq"},
	} {
		if _, err := Load(test.folder, Options{}); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}
