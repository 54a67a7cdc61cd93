package tokenizer

import "io/fs"

// Vocabulary turns ids back into text. It is apart from Tokenizer, since a worker has no use for it.
type Vocabulary struct {
	spelled, added map[int32]string
}

// LoadVocabulary reads the files that Load does.
func LoadVocabulary(folder fs.FS) (*Vocabulary, error) {
	files, err := readFiles(folder)
	if err != nil {
		return nil, err
	}
	return &Vocabulary{byID(files.vocabulary), byID(files.added)}, nil
}

func byID(ids map[string]int32) map[int32]string {
	tokens := make(map[int32]string, len(ids))
	for token, id := range ids {
		tokens[id] = token
	}
	return tokens
}

// Text returns a token's bytes, which may be only a part of a character, and whether it is an added token.
func (v *Vocabulary) Text(id int32) (text string, added bool) {
	if text, added = v.added[id]; added {
		return text, true
	}
	return string(appendUnspelled(nil, v.spelled[id])), false
}
