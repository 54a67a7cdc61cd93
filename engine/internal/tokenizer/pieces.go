package tokenizer

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Gemma's pipeline has no word split. It writes each space as ▁, and merges the characters of the
// whole text, with a token for each byte of a character that has none. But merging cannot cross
// between two characters that no merge joins, so text is cut into words there, and the ids are the same.

const spaceMark = "▁"

var (
	markSpaces = []step{{"type": "Replace", "pattern": step{"String": " "}, "content": spaceMark}}
	// This finds no space that the normaliser has left.
	splitAtSpaces = []step{{"type": "Split", "pattern": step{"String": " "}, "behavior": "MergedWithPrevious", "invert": false}}
)

// joins is the pairs of characters that meet in some merge. A space stands for its mark.
type joins struct {
	ascii  [utf8.RuneSelf][utf8.RuneSelf]bool
	others map[[2]rune]bool
}

// joinsOf returns nil unless the pipeline is Gemma's.
func joinsOf(f *files, p pipeline) *joins {
	if !reflect.DeepEqual(p.normalizers, markSpaces) || len(p.splitters) > 0 && !reflect.DeepEqual(p.splitters, splitAtSpaces) ||
		!p.merging.ByteFallback || p.merging.IgnoreMerges || p.merging.Prefix+p.merging.Suffix != "" {
		return nil
	}
	_, complete := f.vocabulary[spaceMark]
	for b := range 256 {
		_, has := f.vocabulary[byteToken(b)]
		complete = complete && has
	}
	if !complete {
		return nil
	}
	j := &joins{others: map[[2]rune]bool{}}
	for left, right := range f.merges() {
		if isByteToken(left) || isByteToken(right) || len(left)+len(right) == len("<0x00>") && isByteToken(left+right) {
			return nil // its tokens do not spell the text that they stand for
		}
		last, _ := utf8.DecodeLastRuneInString(left)
		first, _ := utf8.DecodeRuneInString(right)
		if last, first = unmarked(last), unmarked(first); last|first < utf8.RuneSelf {
			j.ascii[last][first] = true
		} else {
			j.others[[2]rune{last, first}] = true
		}
	}
	return j
}

func unmarked(character rune) rune {
	if character == '▁' {
		return ' '
	}
	return character
}

// across reports whether a token could span a place inside text.
func (j *joins) across(text string, at int) bool {
	if previous, next := text[at-1], text[at]; previous|next < utf8.RuneSelf {
		return j.ascii[previous][next]
	}
	if !utf8.RuneStart(text[at]) {
		return true
	}
	last, _ := utf8.DecodeLastRuneInString(text[:at])
	first, _ := utf8.DecodeRuneInString(text[at:])
	if last, first = unmarked(last), unmarked(first); last|first < utf8.RuneSelf {
		return j.ascii[last][first]
	}
	return j.others[[2]rune{last, first}]
}

func (j *joins) wordEnd(text string, least int) int {
	for i := least; i < len(text); i++ {
		if !j.across(text, i) {
			return i
		}
	}
	return len(text)
}

func byteToken(b int) string { return fmt.Sprintf("<0x%02X>", b) }

func isByteToken(token string) bool {
	_, is := byteOfToken(token)
	return is
}

func byteOfToken(token string) (_ byte, is bool) {
	if len(token) != len("<0x00>") || !strings.HasPrefix(token, "<0x") || token[5] != '>' {
		return 0, false
	}
	b, err := strconv.ParseUint(token[3:5], 16, 8)
	return byte(b), err == nil
}

// appendUnmarked appends the bytes that an entry of SentencePiece's kind stands for.
func appendUnmarked(raw []byte, token string) []byte {
	if b, is := byteOfToken(token); is {
		return append(raw, b)
	}
	for _, character := range token {
		raw = utf8.AppendRune(raw, unmarked(character))
	}
	return raw
}

// piecesEncoder is Gemma's pipeline in pure Go.
type piecesEncoder struct {
	merger
	characterIDs map[rune]int32
	byteIDs      [256]int32
}

func newPiecesEncoder(files *files) (_ encoder, err error) {
	e := &piecesEncoder{characterIDs: map[rune]int32{}}
	for token, id := range files.vocabulary {
		if character, size := utf8.DecodeRuneInString(token); size == len(token) && token != "" {
			e.characterIDs[character] = id
		}
	}
	e.characterIDs[' '] = files.vocabulary[spaceMark]
	for b := range e.byteIDs {
		e.byteIDs[b] = files.vocabulary[byteToken(b)]
	}
	e.merger, err = newMerger(files)
	return e, err
}

func (e *piecesEncoder) encode(ids []int32, text string) ([]int32, error) {
	start := len(ids)
	for at, character := range text {
		if id, known := e.characterIDs[character]; known {
			ids = append(ids, id)
			continue
		}
		_, size := utf8.DecodeRuneInString(text[at:])
		for _, b := range []byte(text[at : at+size]) {
			ids = append(ids, e.byteIDs[b])
		}
	}
	return e.merge(ids, start), nil
}
