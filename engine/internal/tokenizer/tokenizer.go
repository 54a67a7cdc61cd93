// Package tokenizer turns text into the ids that Transformers' Qwen2Tokenizer gives it.
//
// Text is cut into words at places that no token can span. A word seen before comes from a
// cache, so what an episode repeats is not tokenized again. A new one goes to a backend, which is
// daulet/tokenizers or a byte-level BPE in Go. Long text is shared among the cores.
package tokenizer

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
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

// Options are how a tokenizer is loaded. The zero value follows the reference.
type Options struct {
	Backend Backend
	// FilePattern splits text as Qwen3.5's tokenizer.json says, with combining marks as part of
	// a word. The reference overrides that pattern.
	FilePattern bool
}

// encoder normalises, splits and merges text that holds no control tokens.
type encoder interface {
	encode(ids []int32, text string) ([]int32, error)
	close() error
}

// Tokenizer is safe for concurrent use.
type Tokenizer struct {
	backend Backend
	encoder encoder
	added   map[string]int32
	size    int
	reach   *reach
	lengths []int32 // of each token, in bytes
	words   *wordCache
	// addedWords are looked for in turn. Qwen3.5 has none.
	addedWords []wordSet
}

// Load reads tokenizer.json (or tokenizer.json.gz) and, if present, tokenizer_config.json.
func Load(folder fs.FS, options Options) (*Tokenizer, error) {
	files, err := readFiles(folder)
	if err != nil {
		return nil, err
	}
	t := &Tokenizer{
		backend:    options.Backend,
		added:      files.added,
		size:       files.size(),
		reach:      newReach(files.vocabulary),
		words:      newWordCache(),
		addedWords: newWordSets(files.addedWords),
	}
	if t.lengths, err = tokenLengths(files); err != nil {
		return nil, err
	}
	if t.backend == "" || t.backend == Auto {
		t.backend = defaultBackend
	}
	switch t.backend {
	case Library:
		t.encoder, err = newLibraryEncoder(files, options.FilePattern)
	case Go:
		t.encoder, err = newGoEncoder(files, options.FilePattern)
	default:
		err = fmt.Errorf("unknown tokenizer %q: use auto, library or go", t.backend)
	}
	if err != nil {
		return nil, err
	}
	return t, nil
}

// Backend is the implementation in use: Library or Go.
func (t *Tokenizer) Backend() Backend { return t.backend }

// Size is one more than the largest id.
func (t *Tokenizer) Size() int { return t.size }

// Close frees the backend. No call may be in flight, or follow.
func (t *Tokenizer) Close() error { return t.encoder.close() }

// Append appends the ids of text, which is valid UTF-8. Text that spells a control token stays
// text. It gives up with ErrTooLong as soon as it knows that ids would grow longer than limit.
func (t *Tokenizer) Append(ids []int32, text string, limit int) ([]int32, error) {
	return t.appendAround(t.addedWords, ids, text, limit)
}

// Added returns the id of an added token, such as <|im_end|>.
func (t *Tokenizer) Added(token string) (id int32, ok bool) {
	id, ok = t.added[token]
	return id, ok
}

// Controls is a set of added tokens to look for in text.
type Controls struct {
	// Longest first, which is the match that the reference takes.
	byFirstByte [256][]string
}

// Controls returns the set of all control tokens but the given ones.
func (t *Tokenizer) Controls(except ...string) *Controls {
	return newControls(slices.DeleteFunc(slices.Collect(maps.Keys(t.added)), func(token string) bool {
		return slices.Contains(except, token) || slices.ContainsFunc(t.addedWords, func(s wordSet) bool { return s.has(token) })
	}))
}

func newControls(tokens []string) *Controls {
	var controls Controls
	for _, token := range tokens {
		controls.byFirstByte[token[0]] = append(controls.byFirstByte[token[0]], token)
	}
	for _, tokens := range controls.byFirstByte {
		slices.SortFunc(tokens, func(a, b string) int { return len(b) - len(a) })
	}
	return &controls
}

// Cut slices text around the first token of the set. If there is none, before is all of text.
func (c *Controls) Cut(text string) (before, token, after string) {
	for i := range len(text) {
		for _, candidate := range c.byFirstByte[text[i]] {
			if strings.HasPrefix(text[i:], candidate) {
				return text[:i], candidate, text[i+len(candidate):]
			}
		}
	}
	return text, "", ""
}
