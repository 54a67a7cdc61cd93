package tokenizer

import "slices"

// Vocabulary turns ids back into text. It is apart from Tokenizer, since a worker has no use for it.
type Vocabulary struct {
	spelled, added map[int32]string
	sentencePiece  bool
}

// Vocabulary reads the files that Load does.
func (s *Source) Vocabulary() (*Vocabulary, error) {
	files, err := s.decode()
	if err != nil {
		return nil, err
	}
	v := &Vocabulary{spelled: make(map[int32]string, len(files.vocabulary)), added: map[int32]string{}}
	v.sentencePiece = files.lostBytes() != nil && !slices.ContainsFunc(flatten(files.stages.PreTokenizer), func(s step) bool { return s["type"] == "ByteLevel" }) ||
		files.stages.merging.ByteFallback
	for token, id := range files.vocabulary {
		v.spelled[id] = token
	}
	for content, token := range files.added {
		v.added[token.ID] = content
	}
	return v, nil
}

// Text returns a token's bytes, which may be only a part of a character, and whether it is an added token.
func (v *Vocabulary) Text(id int32) (text string, added bool) {
	if text, added = v.added[id]; added {
		return text, true
	}
	if !v.sentencePiece {
		return string(appendUnspelled(nil, v.spelled[id])), false
	}
	return string(appendUnmarked(nil, v.spelled[id])), false
}
