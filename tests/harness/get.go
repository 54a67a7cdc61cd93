package harness

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"testing"
)

// Get returns the status and the body at a URL that must be listening.
func Get(t testing.TB, url string) (status int, body string) {
	t.Helper()
	return Request(t, http.MethodGet, url, nil, nil)
}

// Request is Get for any request.
func Request(t testing.TB, method, url string, header http.Header, content []byte) (status int, body string) {
	t.Helper()
	request := Must(http.NewRequest(method, url, bytes.NewReader(content)))
	maps.Copy(request.Header, header)
	response, err := (&http.Client{Timeout: Patience}).Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(text)
}
