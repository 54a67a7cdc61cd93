package tokenizer

import (
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// addedToken is a control token, which only the template may write, or a word that a fine-tune
// has added to the vocabulary.
type addedToken struct {
	ID      int32
	Content string
	// Special marks a control token.
	Special bool
	// Normalized looks for it in normalised text.
	Normalized bool
	// SingleWord passes over it inside a longer word.
	SingleWord bool `json:"single_word"`
	// LStrip and RStrip make it take the white space on that side.
	LStrip, RStrip bool

	unmarked bool // it is a control token, though the files do not say so
}

// unmarkedControls are the control tokens that Qwen3.5 does not mark as special.
var unmarkedControls = []string{
	"<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>",
	"<|fim_prefix|>", "<|fim_middle|>", "<|fim_suffix|>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>",
}

// looksLikeMarkup tells a template's own tokens, such as DeepSeek's for its roles, from words that it happens to use.
func (a addedToken) looksLikeMarkup() bool {
	last := len(a.Content) - 1
	return last > 1 && slices.Contains([]string{"<>", "[]"}, a.Content[:1]+a.Content[last:])
}

// wordSet is the added words that are looked for in raw text, or those in normalised text.
type wordSet struct {
	prepare    func(text string) string
	bySpelling map[string]addedToken
	spellings  *Controls
}

func unchanged(text string) string { return text }

// newWordSets returns the sets in the reference's order, without empty ones.
func newWordSets(added map[string]addedToken, normalize func(string) string) (sets []wordSet) {
	for _, normalized := range []bool{false, true} {
		set := wordSet{prepare: unchanged, bySpelling: map[string]addedToken{}}
		if normalized {
			set.prepare = normalize
		}
		for content, word := range added {
			if !word.Special && word.Normalized == normalized {
				set.bySpelling[set.prepare(content)] = word
			}
		}
		if len(set.bySpelling) > 0 {
			set.spellings = newControls(slices.Collect(maps.Keys(set.bySpelling)))
			sets = append(sets, set)
		}
	}
	return sets
}

// appendAround gives the first set's words their ids, and leaves the text between to the other sets.
func (t *Tokenizer) appendAround(sets []wordSet, ids []int32, text string, limit int) (_ []int32, err error) {
	if len(sets) == 0 {
		if !t.pipeline.byWords {
			return t.appendWhole(ids, text, limit)
		}
		return t.appendPlain(ids, text, limit)
	}
	text = sets[0].prepare(text)
	written := 0
	for searched := 0; ; {
		before, spelling, after := sets[0].spellings.Cut(text[searched:])
		if spelling == "" {
			return t.appendAround(sets[1:], ids, text[written:], limit)
		}
		word, start := sets[0].bySpelling[spelling], searched+len(before)
		if searched = start + len(spelling); word.SingleWord && touchesWord(text[:start], after) {
			continue
		}
		between := text[min(written, start):start]
		if word.LStrip {
			between = strings.TrimRightFunc(between, unicode.IsSpace)
		}
		if ids, err = t.appendAround(sets[1:], ids, between, limit); err != nil {
			return nil, err
		}
		if word.RStrip {
			after = strings.TrimLeftFunc(after, unicode.IsSpace)
		}
		ids, written = append(ids, word.ID), len(text)-len(after)
	}
}

func touchesWord(before, after string) bool {
	last, _ := utf8.DecodeLastRuneInString(before)
	next, _ := utf8.DecodeRuneInString(after)
	return slices.ContainsFunc([]rune{last, next}, func(r rune) bool {
		return unicode.In(r, unicode.L, unicode.M, unicode.Nd, unicode.Nl, unicode.Pc, unicode.Other_Alphabetic, unicode.Join_Control)
	})
}

// spellingEncoder spells out a control token that merging has made of plain text.
type spellingEncoder struct {
	encoder
	characters map[int32][]int32 // by the control token's id
}

// withoutControls guards against vocabularies that hold their control tokens, as SentencePiece's do.
func withoutControls(inner encoder, files *files, pipeline pipeline) encoder {
	characters := map[int32][]int32{}
	for content, token := range files.added {
		id, held := files.vocabulary[content]
		// Gemma's pipeline has a token for every byte, so only a text that spells it could give the unknown token.
		if unknown := pipeline.merging.Unknown; !held || !token.Special || unknown != nil && *unknown == content && pipeline.joins == nil {
			continue
		}
		characters[id] = []int32{}
		for _, character := range content {
			if part, known := files.vocabulary[string(character)]; known && part != id {
				characters[id] = append(characters[id], part)
			}
		}
	}
	if len(characters) == 0 {
		return inner
	}
	return spellingEncoder{inner, characters}
}

func (e spellingEncoder) encode(ids []int32, text string) ([]int32, error) {
	at := len(ids)
	ids, err := e.encoder.encode(ids, text)
	for ; at < len(ids); at++ {
		if characters, isControl := e.characters[ids[at]]; isControl {
			ids, at = slices.Replace(ids, at, at+1, characters...), at+len(characters)-1
		}
	}
	return ids, err
}
