package tokenizer

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"
)

// step is a normaliser, a pre-tokenizer or a post-processor, as tokenizer.json writes it.
type step = map[string]any

// stages are what tokenizer.json does around its vocabulary. Its truncation and padding are left
// out, as Transformers does unless it is asked for them.
type stages struct {
	Normalizer    step `json:"normalizer"`
	PreTokenizer  step `json:"pre_tokenizer"`
	PostProcessor step `json:"post_processor"`
	merging       merging
}

// merging is the settings of the BPE.
type merging struct {
	Dropout      float64 `json:"dropout,omitempty"`
	Unknown      *string `json:"unk_token"`
	Prefix       string  `json:"continuing_subword_prefix,omitempty"`
	Suffix       string  `json:"end_of_word_suffix,omitempty"`
	FuseUnknown  bool    `json:"fuse_unk"`
	ByteFallback bool    `json:"byte_fallback"`
	IgnoreMerges bool    `json:"ignore_merges"`
}

// pipeline is the way from text to ids.
type pipeline struct {
	normalizers, splitters []step
	merging                merging

	// normalize is the normalisers in Go, or nil if there is no such function.
	normalize func(text string) string
	// byWords says that wordEnd is right for it, and digitsApart that no token has two digits.
	byWords, digitsApart bool
	lost                 [256]bool // the bytes that have no token, and vanish
	// qwen says that the Go backend is right for it.
	qwen, marksAreLetters bool
	// joins is set for Gemma's pipeline, which the Go backend follows too.
	joins *joins
}

const llama3Pattern = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`

var nfc = []step{{"type": "NFC"}}

func byteLevel(gpt2Pattern bool) step {
	return step{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": gpt2Pattern}
}

func splitBy(pattern string) []step {
	return []step{{"type": "Split", "pattern": step{"Regex": pattern}, "behavior": "Isolated", "invert": false}, byteLevel(false)}
}

// knownSplits are the pre-tokenizers whose words are known: Qwen2's, Qwen3.5's, Llama 3's, SmolLM2's and GPT-2's.
var knownSplits = []pipeline{
	{splitters: splitBy(splitPattern(false)), digitsApart: true, qwen: true},
	{splitters: splitBy(splitPattern(true)), digitsApart: true, qwen: true, marksAreLetters: true},
	{splitters: splitBy(llama3Pattern)},
	{splitters: []step{{"type": "Digits", "individual_digits": true}, byteLevel(true)}, digitsApart: true},
	{splitters: []step{byteLevel(true)}},
}

func (s *Source) pipelineOf(f *files, byFile bool) (pipeline, error) {
	p := newPipeline(flatten(f.stages.Normalizer), flatten(f.stages.PreTokenizer), f.stages.merging, f.lostBytes())
	// Transformers' classes for Qwen take only the vocabulary and the merges from the file.
	class := strings.TrimSuffix(f.config.Class, "Fast")
	if newer := class == "Qwen3_5Tokenizer"; !byFile && (p.qwen || newer || class == "Qwen2Tokenizer" || class == "" && len(p.splitters) == 0) {
		if err := s.checkQwen(f); err != nil {
			return p, err
		}
		p = newPipeline(nfc, splitBy(splitPattern(newer)), merging{}, nil)
	}
	if p.joins = joinsOf(f, p); p.joins != nil {
		p.byWords, p.normalize = true, func(text string) string { return strings.ReplaceAll(text, " ", spaceMark) }
	}
	if err := p.check(f, byFile); err != nil {
		return p, fmt.Errorf("%s: %w", s.name(tokenizerFile), err)
	}
	return p, nil
}

func (s *Source) checkQwen(f *files) error {
	switch lost := f.lostBytes(); {
	case lost != nil:
		return fmt.Errorf("%s: not a byte-level vocabulary: it has no token for the byte %#02x", s.name(tokenizerFile), lost[0])
	case f.config.PrefixSpace:
		return fmt.Errorf("%s: add_prefix_space is true, which s1q does not support", s.name(configFile))
	case f.config.MistralRegex:
		return fmt.Errorf("%s: fix_mistral_regex is true, which would split words as Mistral does; remove it unless the model was trained so", s.name(configFile))
	}
	return nil
}

func newPipeline(normalizers, splitters []step, bpe merging, lost []byte) (p pipeline) {
	composes := reflect.DeepEqual(normalizers, nfc)
	known := slices.IndexFunc(knownSplits, func(known pipeline) bool { return reflect.DeepEqual(known.splitters, splitters) })
	if known >= 0 && (composes || len(normalizers) == 0) && bpe.Prefix+bpe.Suffix == "" && (lost == nil || bpe.Unknown == nil && !bpe.ByteFallback) {
		p = knownSplits[known]
		p.byWords, p.qwen = true, p.qwen && composes && lost == nil && !bpe.IgnoreMerges
		for _, b := range lost {
			p.lost[b] = true
		}
	}
	p.normalizers, p.splitters, p.merging = normalizers, splitters, bpe
	if composes {
		p.normalize = normalize
	} else if len(normalizers) == 0 {
		p.normalize = unchanged
	}
	return p
}

// flatten lists the steps of a Sequence, with the settings that cannot change an id made alike.
func flatten(stage step) []step {
	steps := []step{}
	switch stage["type"] {
	case nil:
	case "Sequence":
		for _, key := range []string{"normalizers", "pretokenizers", "processors"} {
			inner, _ := stage[key].([]any)
			for _, one := range inner {
				one, _ := one.(step)
				steps = append(steps, flatten(one)...)
			}
		}
	case "ByteLevel":
		plain := byteLevel(true)
		maps.Copy(plain, stage)
		plain["trim_offsets"] = false
		steps = append(steps, plain)
	default:
		steps = append(steps, stage)
	}
	return steps
}

func (p *pipeline) check(f *files, byFile bool) error {
	if p.merging.Dropout != 0 {
		return errors.New("dropout is set, which would give a text other ids each time; set it to null")
	}
	for _, content := range slices.Sorted(maps.Keys(f.added)) {
		switch token := f.added[content]; {
		case token.Normalized && p.normalize == nil && (!token.Special || f.template.writes(content)):
			return fmt.Errorf("the added token %q is normalized, which s1q supports only with the normalizer NFC or none", content)
		case token.SingleWord && token.Special && f.template.writes(content):
			return fmt.Errorf("the control token %q is single_word, which s1q does not support", content)
		}
	}
	// A chat template writes all its own tokens. But some families' authors let the tokenizer add more.
	for _, processor := range flatten(f.stages.PostProcessor) {
		if pieces, _ := processor["single"].([]any); !byFile && p.qwen && len(pieces) > 1 {
			return errors.New("post_processor puts tokens around every text, which this family's prompt does not have")
		}
	}
	return nil
}

// keepsLength reports that a word's tokens have as many bytes as it has.
func (p *pipeline) keepsLength(word string) bool {
	if p.joins != nil {
		return !strings.Contains(word, spaceMark)
	}
	return !strings.ContainsFunc(word, func(r rune) bool { return r >= utf8.RuneSelf || p.lost[r] })
}

// appendBytes appends those that an entry of the vocabulary stands for, if its words are known.
func (p *pipeline) appendBytes(raw []byte, token string) []byte {
	if p.joins != nil {
		return appendUnmarked(raw, token)
	}
	return appendUnspelled(raw, token)
}

// spelled returns the bytes that a text's tokens stand for.
func (p *pipeline) spelled(text string) string {
	if p.joins != nil {
		return strings.ReplaceAll(text, spaceMark, " ")
	}
	if text = p.normalize(text); p.lost == [256]bool{} {
		return text
	}
	return string(slices.DeleteFunc([]byte(text), func(b byte) bool { return p.lost[b] }))
}
