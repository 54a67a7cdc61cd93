package tokenizer

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"testing"

	"github.com/s1q/s1q/engine/internal/inputtest"
)

func pieceLengths(normalized string, filePattern bool) []int {
	var lengths []int
	for normalized != "" {
		end := splitter{marksAreLetters: filePattern}.pieceEnd(normalized)
		lengths, normalized = append(lengths, end), normalized[end:]
	}
	return lengths
}

func TestPiecesEqualTheReference(t *testing.T) {
	for _, want := range inputtest.Lines[referenceText](t, "tokens/texts.jsonl") {
		for pattern, byFile := range patterns {
			if got := pieceLengths(normalize(want.Text), byFile); !slices.Equal(got, want.Pieces[pattern]) {
				t.Errorf("%+q by the %s pattern\n got %v\nwant %v", want.Text, pattern, got, want.Pieces[pattern])
			}
		}
	}
}

// sweepTexts mirrors sweep_texts in tests/reference/token_expectations.py.
func sweepTexts() []string {
	var texts []string
	for block := rune(0); block < 0xE0200; block += 0x100 {
		if 0xD800 <= block && block < 0xE000 || 0x33000 <= block && block < 0xE0000 {
			continue
		}
		var text strings.Builder
		for c := block; c < block+0x100; c++ {
			text.WriteString(string([]rune{'a', c, 0x323, '.', c, '1', '\'', c, 'x'}))
		}
		texts = append(texts, normalize(text.String()))
	}
	return texts
}

func TestEveryCharacterIsNormalisedAndSplitAsInTheReference(t *testing.T) {
	want := inputtest.Lines[map[string]string](t, "tokens/sweep.jsonl")[0]
	texts := sweepTexts()
	for pattern, byFile := range patterns {
		digest := sha256.New()
		for _, text := range texts {
			record := []byte(text)
			for _, length := range pieceLengths(text, byFile) {
				record = append(record, byte(length))
			}
			digest.Write(record)
		}
		if hex.EncodeToString(digest.Sum(nil)) != want[pattern] {
			t.Errorf("some character differs under the %s pattern", pattern)
		}
	}
}
