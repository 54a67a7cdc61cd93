//go:build tokenizers

package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/daulet/tokenizers"
)

const defaultBackend = Library

// The binding cuts its input at a NUL, so NULs cross it escaped and the normaliser restores them.
var escapeNULs = strings.NewReplacer("\x00", "\x010", "\x01", "\x011")

// libraryConfig is the reference's pipeline around a checkpoint's vocabulary and merges. It has
// no added tokens, because the library would find them in page text whatever it is told.
const libraryConfig = `{
	"version": "1.0",
	"added_tokens": [],
	"normalizer": {"type": "Sequence", "normalizers": [
		{"type": "Replace", "pattern": {"String": "\u00010"}, "content": "\u0000"},
		{"type": "Replace", "pattern": {"String": "\u00011"}, "content": "\u0001"},
		{"type": "NFC"}]},
	"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
		{"type": "Split", "pattern": {"Regex": %s}, "behavior": "Isolated", "invert": false},
		{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false}]},
	"model": {"type": "BPE", "vocab": %s, "merges": %s}
}`

// libraryEncoder is Hugging Face's Rust tokenizer, through daulet/tokenizers.
type libraryEncoder struct {
	library *tokenizers.Tokenizer
}

func newLibraryEncoder(files *files, filePattern bool) (encoder, error) {
	pattern, err := json.Marshal(splitPattern(filePattern))
	if err != nil {
		return nil, err
	}
	library, err := tokenizers.FromBytes(fmt.Appendf(nil, libraryConfig, pattern, files.vocabularyJSON, files.mergesJSON))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", tokenizerFile, err)
	}
	return libraryEncoder{library}, nil
}

func (e libraryEncoder) close() error { return e.library.Close() }

func (e libraryEncoder) encode(ids []int32, text string) ([]int32, error) {
	encoding := e.library.EncodeWithOptions(escapeNULs.Replace(text), false)
	if len(encoding.IDs) == 0 && text != "" {
		return nil, errors.New("the tokenizer library failed without a reason")
	}
	for _, id := range encoding.IDs {
		ids = append(ids, int32(id))
	}
	return ids, nil
}
