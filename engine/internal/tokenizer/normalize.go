package tokenizer

import (
	"slices"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/unicode/rangetable"
)

// The reference's normaliser knows Unicode 9, and passes later characters through.
var unicode9 = rangetable.Assigned("9.0.0")

type character struct {
	value rune
	// order is the canonical combining class; 0 starts a sequence.
	order uint8
	// joins is whether it may compose with an earlier character.
	joins bool
}

// normalize is the reference's NFC. It takes only the tables from x/text, whose own NFC follows
// a later Unicode and breaks up more than 30 combining marks in a row.
func normalize(text string) string {
	if norm.NFC.QuickSpanString(text) == len(text) {
		return text
	}
	characters := decompose(text)
	sortMarks(characters)
	composed := make([]byte, 0, len(text))
	for _, c := range compose(characters) {
		composed = utf8.AppendRune(composed, c.value)
	}
	return string(composed)
}

func decompose(text string) []character {
	characters := make([]character, 0, utf8.RuneCountInString(text))
	for _, r := range text {
		if r < utf8.RuneSelf || !unicode.Is(unicode9, r) {
			characters = append(characters, character{value: r})
			continue
		}
		for _, part := range norm.NFD.String(string(r)) {
			properties := norm.NFC.PropertiesString(string(part))
			characters = append(characters, character{part, properties.CCC(), !properties.BoundaryBefore()})
		}
	}
	return characters
}

func sortMarks(characters []character) {
	for start := 0; start < len(characters); start++ {
		end := start
		for end < len(characters) && characters[end].order != 0 {
			end++
		}
		slices.SortStableFunc(characters[start:end], func(a, b character) int { return int(a.order) - int(b.order) })
		start = end
	}
}

func compose(characters []character) []character {
	kept := characters[:0]
	starter := -1
	for _, c := range characters {
		last := len(kept) - 1
		if c.joins && starter >= 0 && (last == starter || kept[last].order < c.order) {
			if composite, ok := compositeOf(kept[starter].value, c.value); ok {
				kept[starter].value = composite
				continue
			}
		}
		if c.order == 0 {
			starter = len(kept)
		}
		kept = append(kept, c)
	}
	return kept
}

func compositeOf(starter, next rune) (rune, bool) {
	both := string([]rune{starter, next})
	joined := norm.NFC.String(both)
	composite, size := utf8.DecodeRuneInString(joined)
	return composite, size == len(joined) && unicode.Is(unicode9, starter)
}
