package tokenizer

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/s1q/s1q/engine/internal/inputtest"
)

func TestLongRunsGiveTheIDsOfTheWhole(t *testing.T) {
	forEachTokenizer(t, func(t *testing.T, tokenizer *Tokenizer, _, _ string) {
		random := rand.New(rand.NewPCG(3, 4))
		for _, unit := range "      \t\n\r-=*#._/'~aA\x00" {
			for range 3 {
				text := randomText(random) + strings.Repeat(string(unit), 5000+random.IntN(1000)) + randomText(random)
				want, err := tokenizer.encoder.encode(nil, text)
				if err != nil {
					t.Fatal(err)
				}
				expectIDs(t, tokenizer, text, want)
			}
		}
	})
}

func TestMegabytesOfSpacesAreNotAllMerged(t *testing.T) {
	for _, vocabulary := range slices.Concat(inputtest.Vocabularies, inputtest.GemmaVocabularies) {
		t.Run(vocabulary, func(t *testing.T) {
			tokenizer, counter := counted(t, vocabulary)
			_, err := tokenizer.Append(nil, "tree:\n"+strings.Repeat(" ", 4_000_000)+"\n\nOptions", unlimited)
			if err != nil || counter.bytes.Load() > 5000 {
				t.Errorf("got %v after merging %d bytes", err, counter.bytes.Load())
			}
		})
	}
}
