package tokenizer

import (
	"strings"
	"unicode/utf8"
)

// splitter is splitPattern written as a scanner, since Go's regexp has no lookahead.
type splitter struct {
	marksAreLetters bool
}

// splitPattern is the expression that cuts text into the pieces that are merged.
func splitPattern(marksAreLetters bool) string {
	letters := `\p{L}`
	if marksAreLetters {
		letters = `\p{L}\p{M}`
	}
	return `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[` + letters + `]+|\p{N}|` +
		` ?[^\s` + letters + `\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
}

// pieceEnd is the length of the pattern's first match in text, which is not empty.
func (s splitter) pieceEnd(text string) int {
	if end := contractionEnd(text); end > 0 {
		return end
	}
	first, size := s.classAt(text, 0)
	second, _ := s.classAt(text, size)
	switch {
	case first == number:
		return size
	case first == letter, second == letter && !isLineBreak(text[0]):
		return s.runEnd(text, size, letter)
	case first == other, second == other && text[0] == ' ':
		end := s.runEnd(text, size, other)
		for end < len(text) && isLineBreak(text[end]) {
			end++
		}
		return end
	default:
		return s.spaceEnd(text)
	}
}

// spaceEnd takes white space through its last line break. Without one, it leaves the last
// character to lead what follows.
func (s splitter) spaceEnd(text string) int {
	end := s.runEnd(text, 0, space)
	if lineBreak := strings.LastIndexAny(text[:end], "\r\n"); lineBreak >= 0 {
		return lineBreak + 1
	}
	if _, last := utf8.DecodeLastRuneInString(text[:end]); end < len(text) && last < end {
		return end - last
	}
	return end
}

func (s splitter) runEnd(text string, at int, of class) int {
	for {
		found, size := s.classAt(text, at)
		if found != of {
			return at
		}
		at += size
	}
}

func (s splitter) classAt(text string, at int) (found class, size int) {
	if at == len(text) {
		return nothing, 0
	}
	r, size := utf8.DecodeRuneInString(text[at:])
	switch found = classOf(r); {
	case found != mark:
		return found, size
	case s.marksAreLetters:
		return letter, size
	default:
		return other, size
	}
}

func contractionEnd(text string) int {
	if text[0] != '\'' {
		return 0
	}
	// The long s is the one character outside ASCII that folds to one of these letters.
	for _, contraction := range [...]string{"'s", "'t", "'re", "'ve", "'m", "'ll", "'d", "'ſ"} {
		if end := len(contraction); end <= len(text) && strings.EqualFold(text[:end], contraction) {
			return end
		}
	}
	return 0
}

func isLineBreak(b byte) bool { return b == '\r' || b == '\n' }
