// Package model embeds the demo model, which tests/reference/demo_train.py makes.
package model

import (
	"embed"
	"io/fs"
)

//go:embed base adapters
var files embed.FS

// Checkpoint is the base model and its tokenizer, in the hub's layout.
func Checkpoint() fs.FS { return folder("base") }

// Adapters holds the text and multimodal adapters.
func Adapters() fs.FS { return folder("adapters") }

func folder(name string) fs.FS {
	sub, err := fs.Sub(files, name)
	if err != nil {
		panic(err) // only a malformed name fails, and these are constants
	}
	return sub
}
