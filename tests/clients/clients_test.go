// Package clients tests the binary from outside, through every way of sending it a job.
// The tests that need Node.js, Python or much time have the build tag clients.
package clients

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/tests/harness"
)

const shortJob = `{"state":"Saved","questions":{"done":{"type":"noul"}}}`

var screenshotPath = harness.Path("tests/testdata/screens/checkout-333x777.png")

// server is s1q serve, by default with the tiny model.
type server struct {
	*harness.Service
	natsURL string
}

func startServer(t *testing.T, environment []string, flags ...string) server {
	t.Helper()
	return startServerWith(t, slices.Concat(environment, harness.TinyModel(), flags)...)
}

var demoModel = []string{"--model", "demo"}

// startServerWith leaves the model to its arguments.
func startServerWith(t *testing.T, args ...string) server {
	t.Helper()
	address := harness.FreeAddress(t)
	serve := []string{"serve", "--listen", address, "--store", t.TempDir(), "--queue-partitions", "4"}
	return server{harness.StartService(t, slices.Concat(args, serve)...), "nats://" + address}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func writeFile(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func resultLines(t *testing.T, output string) []*messages.Result {
	t.Helper()
	var results []*messages.Result
	for line := range strings.Lines(output) {
		results = append(results, must(messages.DecodeResult([]byte(line), messages.JSON))(t))
	}
	return results
}

func post(url string, body []byte) (*messages.Result, error) {
	response, err := http.Post(url+"/v1/systemone", "application/json", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	return messages.DecodeResult(text, messages.JSON)
}

// tinyLine returns the line with this name from a file in tests/testdata/tiny.
func tinyLine(t *testing.T, file, name string) []byte {
	t.Helper()
	for line := range bytes.Lines(must(os.ReadFile(harness.Path("tests/testdata/tiny", file)))(t)) {
		if bytes.Contains(line, []byte(`name":"`+name+`"`)) {
			return bytes.TrimSpace(line)
		}
	}
	t.Fatalf("%s has no %s", file, name)
	return nil
}
