package messages

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"
)

func byLibrary(body []byte) (json.Token, error) {
	return json.NewDecoder(bytes.NewReader(body)).Token()
}

// A failure of the first check is good news: the scanner can go.
func TestWhereEncodingJSONFallsShort(t *testing.T) {
	latin1 := []byte("\"caf\xe9\"")
	if text, err := byLibrary(latin1); err != nil || text != "caf\uFFFD" {
		t.Errorf("the library now gives %q, %v", text, err)
	}
	if _, err := newJSONScanner(latin1).value(); !errors.Is(err, errInvalidUTF8) {
		t.Errorf("ours gives %v", err)
	}
}

func BenchmarkScanJSON(b *testing.B) {
	screenshot := []byte(`"` + strings.Repeat("iVBORw0K", 1<<17) + `"`)
	b.Run("ours", func(b *testing.B) {
		for b.Loop() {
			_, _ = newJSONScanner(screenshot).value()
		}
	})
	b.Run("library", func(b *testing.B) {
		for b.Loop() {
			_, _ = byLibrary(screenshot)
		}
	})
}
