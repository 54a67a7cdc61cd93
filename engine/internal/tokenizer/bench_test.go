package tokenizer

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/s1q/s1q/engine/internal/inputtest"
)

func forEachBackend(b *testing.B, name string, run func(b *testing.B, tokenizer *Tokenizer)) {
	for _, backend := range []Backend{Go, Library} {
		b.Run(name+"/"+string(backend), func(b *testing.B) { run(b, load(b, "real", Options{Backend: backend})) })
	}
}

func BenchmarkLoad(b *testing.B) {
	forEachBackend(b, "real", func(b *testing.B, shared *Tokenizer) {
		data, err := Folder{FS: inputtest.Tokenizer(b, "real")}.read(tokenizerFile)
		if err != nil {
			b.Fatal(err)
		}
		for b.Loop() {
			tokenizer, err := Load(fstest.MapFS{tokenizerFile: {Data: data}}, Options{Backend: shared.Backend()})
			if err != nil {
				b.Fatal(err)
			}
			b.StopTimer()
			_ = tokenizer.Close()
			b.StartTimer()
		}
	})
}

// tree makes an accessibility tree whose labels are drawn from 20,000 of the real vocabulary's
// words, far more than a page has.
func tree(b *testing.B, tokens int) string {
	source, err := Find(Folder{FS: inputtest.Tokenizer(b, "real")})
	if err != nil {
		b.Fatal(err)
	}
	files, err := source.decode()
	if err != nil {
		b.Fatal(err)
	}
	words := make([]string, 20000)
	for token, id := range files.vocabulary {
		if int(id) < len(words) {
			words[id] = strings.ToValidUTF8(string(appendUnspelled(nil, token)), "")
		}
	}
	tokenizer, random := load(b, "real", Options{Backend: Go}), rand.New(rand.NewPCG(1, 2))
	word := func() string { return words[random.IntN(len(words))] }
	var text strings.Builder
	for ids := []int32{}; len(ids) < tokens; {
		line := fmt.Sprintf("  - Link \"%s %s %s\" [%d]\n", word(), word(), word(), random.IntN(999))
		text.WriteString(line)
		ids, _ = tokenizer.Append(ids, line, unlimited)
	}
	return text.String()
}

func BenchmarkAppend(b *testing.B) {
	for _, tokens := range []int{218, 15000} {
		text := tree(b, tokens)
		for _, words := range []string{"new", "seen"} {
			forEachBackend(b, fmt.Sprint(tokens, "/", words), func(b *testing.B, tokenizer *Tokenizer) {
				ids := make([]int32, 0, 2*tokens)
				for b.Loop() {
					if words == "new" {
						b.StopTimer()
						clear(tokenizer.words.buckets[:])
						b.StartTimer()
					}
					if _, err := tokenizer.Append(ids, text, unlimited); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}

// BenchmarkOneLine has texts with no line feed, whose words are all new. Equal speeds at the two sizes show linear time.
func BenchmarkOneLine(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 2))
	drawn := func(characters ...rune) func() string {
		return func() string { return string(characters[random.IntN(len(characters))]) }
	}
	for name, unit := range map[string]func() string{
		"words":   drawn([]rune("etaoinshrdlucmfw   ")...),
		"letters": drawn([]rune("etaoinsr")...), // any two of them join, so this is one word
		"chinese": drawn([]rune("的一是不了人我在有他这中大来上国个到说们为子和你地出道也时年")...),
		"spaces":  drawn(' '),
	} {
		for _, size := range []int{20_000, 200_000} {
			var text strings.Builder
			for text.Len() < size {
				text.WriteString(unit())
			}
			for _, backend := range []Backend{Go, Library} {
				b.Run(fmt.Sprint(name, "/", size, "/", backend), func(b *testing.B) {
					tokenizer := load(b, "real gemma", Options{Backend: backend})
					b.SetBytes(int64(text.Len()))
					for b.Loop() {
						clear(tokenizer.words.buckets[:])
						if _, err := tokenizer.Append(nil, text.String(), unlimited); err != nil {
							b.Fatal(err)
						}
					}
				})
			}
		}
	}
}

// Of these, only the spaces come near enough to the limit to be merged.
func BenchmarkFourMiB(b *testing.B) {
	for name, unit := range map[string]string{"word": "a", "words": "word, ", "marks": "\u0301\u0323", "spaces": " "} {
		text := strings.Repeat(unit, (4<<20-1024)/len(unit))
		forEachBackend(b, name, func(b *testing.B, tokenizer *Tokenizer) {
			for b.Loop() {
				_, _ = tokenizer.Append(nil, text, 32768)
			}
		})
	}
}
