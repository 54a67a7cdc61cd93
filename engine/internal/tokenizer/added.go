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
	Special bool
	// Normalized looks for it in normalised text.
	Normalized bool
	// SingleWord passes over it inside a longer word.
	SingleWord bool `json:"single_word"`
	// LStrip and RStrip make it take the white space on that side.
	LStrip, RStrip bool
}

// unmarkedControls are the control tokens that Qwen3.5 does not mark as special.
var unmarkedControls = []string{
	"<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>",
	"<|fim_prefix|>", "<|fim_middle|>", "<|fim_suffix|>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>",
}

func (a addedToken) isWord() bool {
	return !a.Special && !slices.Contains(unmarkedControls, a.Content)
}

// wordSet is the added words that are looked for in raw text, or those in normalised text.
type wordSet struct {
	normalized bool
	bySpelling map[string]addedToken
	spellings  *Controls
}

// newWordSets returns the sets in the reference's order, without empty ones.
func newWordSets(words map[string]addedToken) (sets []wordSet) {
	for _, normalized := range []bool{false, true} {
		set := wordSet{normalized: normalized, bySpelling: map[string]addedToken{}}
		for content, word := range words {
			if word.Normalized == normalized {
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

func (s wordSet) prepare(text string) string {
	if s.normalized {
		return normalize(text)
	}
	return text
}

func (s wordSet) has(content string) bool { return s.bySpelling[s.prepare(content)].Content == content }

// appendAround gives the first set's words their ids, and leaves the text between to the other sets.
func (t *Tokenizer) appendAround(sets []wordSet, ids []int32, text string, limit int) (_ []int32, err error) {
	if len(sets) == 0 {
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
