package cli

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// runPull runs the command against a local hub that has acme/tiny and refuses everything else.
func runPull(t *testing.T, cache string, args ...string) (output string, err error) {
	revision := strings.Repeat("a", 40)
	pages := map[string]string{
		"/api/models/acme/tiny/revision/main": `{"sha": "` + revision + `"}`,
		"/api/models/acme/tiny/tree/" + revision: fmt.Sprintf(
			`[{"type": "file", "path": "model.safetensors", "size": 7, "lfs": {"oid": "%x"}}]`, sha256.Sum256([]byte("weights"))),
		"/acme/tiny/resolve/" + revision + "/model.safetensors": "weights",
	}
	return pullFrom(t, pages, cache, args...)
}

func pullFrom(t *testing.T, pages map[string]string, cache string, args ...string) (output string, err error) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if pages[r.URL.Path] == "" {
			w.WriteHeader(http.StatusForbidden)
		}
		_, _ = w.Write([]byte(pages[r.URL.Path]))
	}))
	defer server.Close()
	for name, value := range map[string]string{
		"HF_ENDPOINT": server.URL, "HF_HUB_CACHE": cache, "HF_TOKEN": "made-up", "HF_HUB_OFFLINE": "",
	} {
		t.Setenv(name, value)
	}
	var printed bytes.Buffer
	root := (&app{}).rootCommand()
	root.SetOut(&printed)
	root.SetArgs(append([]string{"pull"}, args...))
	err = root.ExecuteContext(t.Context())
	return printed.String(), err
}

func TestPullPrintsTheFolder(t *testing.T) {
	cache := t.TempDir()
	want := fmt.Sprintf(`{"weights":"acme/tiny@%[1]s","model":"%[2]s/models--acme--tiny/snapshots/%[1]s"}`+"\n", strings.Repeat("a", 40), cache)
	if got, err := runPull(t, cache, "acme/tiny"); err != nil || got != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}

func TestPullOfTheDefaultModelReportsARefusal(t *testing.T) {
	output, err := runPull(t, t.TempDir())
	if err == nil || !strings.Contains(err.Error(), "403 Forbidden") || output != "" {
		t.Errorf("printed %q, and returned %v", output, err)
	}
}

func TestPullOfWhatIsNotOnTheHubIsAWrongCall(t *testing.T) {
	for _, name := range []string{"demo", "nonsense", t.TempDir()} {
		_, err := runPull(t, t.TempDir(), name)
		if _, wrong := errors.AsType[wrongCallError](err); !wrong {
			t.Errorf("%s: %v", name, err)
		}
	}
}
