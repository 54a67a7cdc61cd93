package tokenizer

import (
	"fmt"
	"unicode/utf8"
)

// longestPhrase bounds the bytes of new words that go to the backend together. Half of the library's
// time for a lone word is the call itself.
const longestPhrase = 192

// appendWords takes text without added tokens.
func (t *Tokenizer) appendWords(ids []int32, text string, limit int) (_ []int32, err error) {
	for text != "" && len(ids) <= limit {
		word := text[:t.pipeline.wordEnd(text, 1)]
		if known := t.words.get(word); known != nil {
			ids, text = append(ids, known...), text[len(word):]
			continue
		}
		start, phrase := len(ids), t.newPhrase(text, word)
		if room := limit - start; len(phrase) > room && t.reach.needsMoreThan(room, t.pipeline.spelled(phrase)) {
			return nil, ErrTooLong
		}
		if ids, err = t.encodeWord(ids, phrase); err != nil {
			return nil, err
		}
		t.remember(phrase, ids[start:])
		text = text[len(phrase):]
	}
	if len(ids) > limit {
		return nil, ErrTooLong
	}
	return ids, nil
}

// newPhrase is text's first word, with the new words that follow it. Several are taken only if
// their tokens are as long as they are, so that remember can tell whose each id is.
func (t *Tokenizer) newPhrase(text, first string) string {
	end := len(first)
	for end < min(len(text), longestPhrase) && t.pipeline.keepsLength(first) {
		next := text[end:][:t.pipeline.wordEnd(text[end:], 1)]
		if len(next) > longestCached || next == first || !t.pipeline.keepsLength(next) || t.words.get(next) != nil {
			break
		}
		end += len(next)
	}
	return text[:end]
}

func (t *Tokenizer) remember(phrase string, ids []int32) {
	for end := t.pipeline.wordEnd(phrase, 1); end < len(phrase); end = t.pipeline.wordEnd(phrase, 1) {
		count := 0
		for spelled := 0; spelled < end; count++ {
			spelled += int(t.lengths[ids[count]])
		}
		t.words.put(phrase[:end], ids[:count])
		phrase, ids = phrase[end:], ids[count:]
	}
	t.words.put(phrase, ids)
}

// appendWhole takes text without added tokens, under a pipeline whose words are not known.
func (t *Tokenizer) appendWhole(ids []int32, text string, limit int) (_ []int32, err error) {
	if text != "" {
		if utf8.RuneCountInString(text)/t.longest > limit-len(ids) {
			return nil, ErrTooLong
		}
		if ids, err = t.encoder.encode(ids, text); err != nil {
			return nil, err
		}
	}
	if len(ids) > limit {
		return nil, ErrTooLong
	}
	return ids, nil
}

// tokenLengths counts bytes under Gemma's pipeline, and otherwise characters, of which a byte-level
// vocabulary has one for each byte.
func tokenLengths(files *files, p *pipeline) ([]int32, error) {
	lengths := make([]int32, files.size())
	var raw []byte
	for token, id := range files.vocabulary {
		if lengths[id] != 0 {
			return nil, fmt.Errorf("two tokens have the id %d", id)
		}
		if lengths[id] = int32(utf8.RuneCountInString(token)); p.joins != nil {
			raw = p.appendBytes(raw[:0], token)
			lengths[id] = int32(len(raw))
		}
	}
	return lengths, nil
}
