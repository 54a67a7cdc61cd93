//go:build !tokenizers

package tokenizer

import "errors"

const defaultBackend = Go

func newLibraryEncoder(*files, bool) (encoder, error) {
	return nil, errors.New("this build lacks the tokenizer library: use the tokenizer `go`, or install cargo and run `make build`")
}
