// Package inputtest finds the data for the tests of tokens, prompts and pictures.
package inputtest

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

// Path locates a file under tests/testdata, from any package's folder.
func Path(name string) string {
	up := ".."
	for range 5 {
		if _, err := os.Stat(filepath.Join(up, "go.mod")); err == nil {
			break
		}
		up = filepath.Join(up, "..")
	}
	return filepath.Join(up, "tests/testdata", name)
}

// Outside locates a file of the data that is not in the repository, or skips the test.
func Outside(t testing.TB, name string) string {
	t.Helper()
	return inFolder(t, "S1Q_TEST_DATA", "the real tokenizer", name)
}

// Gemma locates a file of Gemma 4's real tokenizer, which tests/reference/token_gemma.py rebuilds, or skips the test.
func Gemma(t testing.TB, name string) string {
	t.Helper()
	return inFolder(t, "S1Q_TEST_GEMMA", "Gemma 4's tokenizer", name)
}

func inFolder(t testing.TB, variable, content, name string) string {
	t.Helper()
	folder := os.Getenv(variable)
	if folder == "" {
		t.Skipf("skipped: %s does not name the folder with %s", variable, content)
	}
	return filepath.Join(folder, name)
}

// Vocabularies are the names that Tokenizer takes.
var Vocabularies = []string{"tiny", "real"}

// GemmaVocabularies are two more.
var GemmaVocabularies = []string{"small gemma", "real gemma"}

// Tokenizer is the folder of the test checkpoint's tokenizer, of Qwen3.5's, or of one of Gemma 4's kind.
func Tokenizer(t testing.TB, vocabulary string) fs.FS {
	t.Helper()
	switch vocabulary {
	case "real":
		return os.DirFS(Outside(t, "models/tokenizer"))
	case "small gemma":
		return os.DirFS(Path("chat/gemma"))
	case "real gemma":
		return os.DirFS(Gemma(t, "."))
	}
	return os.DirFS(Path("tiny/base"))
}

// Read returns a file's content.
func Read(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// Lines decodes a JSON Lines file under tests/testdata, which must not be empty.
func Lines[T any](t testing.TB, name string) []T {
	t.Helper()
	var values []T
	for line := range bytes.SplitSeq(bytes.TrimSpace(Read(t, Path(name))), []byte("\n")) {
		var value T
		if err := json.Unmarshal(line, &value); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		values = append(values, value)
	}
	return values
}
