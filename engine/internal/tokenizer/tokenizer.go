// Package tokenizer turns text into the ids that a checkpoint's tokenizer.json gives it, and finds
// the checkpoint's chat template.
//
// Under the pipelines that it knows, text is cut into words at places that no token can span. A
// word seen before comes from a cache, so what an episode repeats is not tokenized again, and long
// text is shared among the cores. New words, and whole texts under any other pipeline, go to a
// backend. That is daulet/tokenizers or, for Qwen's and Gemma's pipelines alone, a BPE in Go.
package tokenizer

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"unicode"
)

// ErrTooLong reports that the ids would pass the caller's limit.
var ErrTooLong = errors.New("too many tokens")

// Backend names an implementation. They all give the same ids.
type Backend string

// The backends. Auto, like the empty name, is Library where the build links it, and otherwise Go.
const (
	Auto    Backend = "auto"
	Library Backend = "library"
	Go      Backend = "go"
)

// Options are how a tokenizer is loaded.
type Options struct {
	Backend Backend
	// FilePattern follows the pipeline of tokenizer.json. Without it, a tokenizer of Qwen's splits
	// words as Transformers' Qwen2Tokenizer does, unless its tokenizer_class is Qwen3_5Tokenizer.
	FilePattern bool
}

// encoder normalises, splits and merges text that holds no added tokens.
type encoder interface {
	// encode appends to ids, which are empty at the start of a prompt.
	encode(ids []int32, text string) ([]int32, error)
	close() error
}

// Tokenizer is safe for concurrent use.
type Tokenizer struct {
	backend  Backend
	encoder  encoder
	pipeline pipeline
	template ChatTemplate
	added    map[string]addedToken
	size     int
	lengths  []int32 // of each token
	longest  int     // of the lengths
	reach    *reach
	words    *wordCache
	// addedWords are looked for in turn. Qwen3.5 has none.
	addedWords []wordSet
	// addedSpaces says that an added token can hold a space, or take one beside it.
	addedSpaces bool
}

// Load reads a checkpoint's tokenizer.
func Load(folder fs.FS, options Options) (*Tokenizer, error) {
	source, err := Find(Folder{FS: folder})
	if err != nil {
		return nil, err
	}
	return source.Load(options)
}

// Load refuses, by its name, any setting that would change the ids and that it cannot follow.
func (s *Source) Load(options Options) (*Tokenizer, error) {
	files, err := s.decode()
	if err != nil {
		return nil, err
	}
	t := &Tokenizer{backend: options.Backend, template: files.template, added: files.added, size: files.size()}
	if t.pipeline, err = s.pipelineOf(files, options.FilePattern); err != nil {
		return nil, err
	}
	if t.lengths, err = tokenLengths(files, &t.pipeline); err != nil {
		return nil, fmt.Errorf("%s: %w", s.name(tokenizerFile), err)
	}
	t.longest, t.addedWords = int(slices.Max(t.lengths)), newWordSets(files.added, t.pipeline.normalize)
	for _, token := range files.added {
		t.addedSpaces = t.addedSpaces || token.LStrip || token.RStrip ||
			strings.ContainsFunc(token.Content, unicode.IsSpace) || token.Normalized && strings.Contains(token.Content, spaceMark)
	}
	if t.pipeline.byWords {
		t.reach, t.words = newReach(files.vocabulary, &t.pipeline), newWordCache()
	}
	if t.backend == "" || t.backend == Auto {
		t.backend = defaultBackend
	}
	switch {
	case t.backend == Library:
		t.encoder, err = newLibraryEncoder(files, t.pipeline)
	case t.backend != Go:
		return nil, fmt.Errorf("unknown tokenizer %q: use auto, library or go", t.backend)
	case t.pipeline.qwen:
		t.encoder, err = newGoEncoder(files, t.pipeline.marksAreLetters)
	case t.pipeline.joins != nil:
		t.encoder, err = newPiecesEncoder(files)
	default:
		err = fmt.Errorf("it is not of Qwen's or Gemma's kind, so it needs the tokenizer library: %s", libraryAdvice)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.name(tokenizerFile), err)
	}
	t.encoder = withoutControls(t.encoder, files, t.pipeline)
	return t, nil
}

// ChatTemplate is the checkpoint's. Its Source is empty if it has none.
func (t *Tokenizer) ChatTemplate() ChatTemplate { return t.template }

// Backend is the implementation in use: Library or Go.
func (t *Tokenizer) Backend() Backend { return t.backend }

// Size is one more than the largest id.
func (t *Tokenizer) Size() int { return t.size }

// Close frees the backend at once, as the garbage collector otherwise does. No call may be in flight, or follow.
func (t *Tokenizer) Close() error { return t.encoder.close() }

// Append appends the ids of text, which is valid UTF-8. Text that spells a control token stays
// text. It gives up with ErrTooLong as soon as it knows that ids would grow longer than limit.
func (t *Tokenizer) Append(ids []int32, text string, limit int) ([]int32, error) {
	return t.appendAround(t.addedWords, ids, text, limit)
}

// Added returns the id of an added token, such as <|im_end|>.
func (t *Tokenizer) Added(token string) (id int32, ok bool) {
	added, ok := t.added[token]
	return added.ID, ok
}

// Length counts the bytes of a token, under a pipeline whose words are known.
func (t *Tokenizer) Length(id int32) int {
	if t.lengths[id] == 0 {
		for content, token := range t.added {
			if token.ID == id {
				return len(content)
			}
		}
	}
	return int(t.lengths[id])
}

// IsUnmarked reports a control token that the tokenizer's files do not mark as special.
func (t *Tokenizer) IsUnmarked(token string) bool { return t.added[token].unmarked }

// Strips says on which sides an added token takes the white space beside it.
func (t *Tokenizer) Strips(token string) (left, right bool) {
	return t.added[token].LStrip, t.added[token].RStrip
}

// LastCut is a late place at which text, and any text that starts with it, can be tokenized in two
// parts and give the ids of the whole. It is 0 if none is known.
func (t *Tokenizer) LastCut(text string) int {
	if !t.pipeline.byWords || t.addedSpaces {
		return 0
	}
	if joins := t.pipeline.joins; joins != nil {
		at := strings.LastIndexAny(text, " \n")
		for at > 0 && joins.across(text, at) {
			at = strings.LastIndexAny(text[:at], " \n")
		}
		return max(at, 0)
	}
	at := strings.LastIndexByte(text, ' ')
	for at > 0 && endsInSpace(text[:at]) {
		at = strings.LastIndexByte(text[:at], ' ')
	}
	return max(at, 0)
}

// Controls is a set of added tokens to look for in text.
type Controls struct {
	// Longest first, which is the match that the reference takes.
	byFirstByte [256][]string
	firstBytes  []byte
}

// Controls returns the set of all control tokens but the given ones.
func (t *Tokenizer) Controls(except ...string) *Controls {
	return newControls(slices.DeleteFunc(slices.Collect(maps.Keys(t.added)), func(token string) bool {
		return slices.Contains(except, token) || !t.added[token].Special
	}))
}

// With returns a set that has some more.
func (c *Controls) With(more ...string) *Controls {
	return newControls(append(slices.Concat(c.byFirstByte[:]...), more...))
}

func newControls(tokens []string) *Controls {
	var controls Controls
	for _, token := range tokens {
		controls.byFirstByte[token[0]] = append(controls.byFirstByte[token[0]], token)
	}
	for first, tokens := range controls.byFirstByte {
		if tokens != nil {
			controls.firstBytes = append(controls.firstBytes, byte(first))
		}
		slices.SortFunc(tokens, func(a, b string) int { return len(b) - len(a) })
	}
	return &controls
}

// Cut slices text around the first token of the set. If there is none, before is all of text.
func (c *Controls) Cut(text string) (before, token, after string) {
	for i := 0; i < len(text); i++ {
		if len(c.firstBytes) == 1 { // as is usual, and then far quicker
			skipped := strings.IndexByte(text[i:], c.firstBytes[0])
			if i += skipped; skipped < 0 {
				break
			}
		}
		for _, candidate := range c.byFirstByte[text[i]] {
			if strings.HasPrefix(text[i:], candidate) {
				return text[:i], candidate, text[i+len(candidate):]
			}
		}
	}
	return text, "", ""
}
