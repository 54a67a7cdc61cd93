package hub

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/s1q/s1q/configs"
)

const (
	revision    = "0123456789abcdef0123456789abcdef01234567"
	weightsPath = "/acme/base/resolve/" + revision + "/model.safetensors"
)

// fault answers one request for the weights wrongly.
type fault func(w http.ResponseWriter, r *http.Request, weights []byte)

// localHub serves a model on loopback. Each request for the weights uses up one of its faults.
type localHub struct {
	*Client
	model configs.Model
	files map[string][]byte // by URL path

	mutex  sync.Mutex
	faults []fault
	ranges []string // of the requests for the weights
}

func newLocalHub(t *testing.T, faults ...fault) *localHub {
	h := &localHub{files: map[string][]byte{}, faults: faults}
	weights := make([]byte, 100_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(weights)
	adapters := h.repository("acme/tuned", map[string][]byte{"text/adapter config.json": []byte(`{"r": 16}`)})
	h.model = configs.Model{
		Name:     "tuned",
		Base:     h.repository("acme/base", map[string][]byte{"config.json": []byte("{}"), "model.safetensors": weights}),
		Adapters: &adapters,
	}
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	h.Client = &Client{Endpoint: server.URL, Cache: t.TempDir(), Patience: time.Minute, FirstRetry: time.Millisecond}
	return h
}

func (h *localHub) repository(id string, files map[string][]byte) configs.Repository {
	repository := configs.Repository{ID: id, Revision: revision}
	for path, content := range files {
		h.files["/"+id+"/resolve/"+revision+"/"+path] = content
		repository.Files = append(repository.Files,
			configs.File{Path: path, Size: int64(len(content)), Digest: fmt.Sprintf("%x", sha256.Sum256(content))})
	}
	return repository
}

func (h *localHub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	content, ok := h.files[r.URL.Path]
	if !ok {
		http.NotFound(w, r)
		return
	}
	h.answerTo(r)(w, r, content)
}

func (h *localHub) answerTo(r *http.Request) fault {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if r.URL.Path != weightsPath {
		return serve
	}
	h.ranges = append(h.ranges, r.Header.Get("Range"))
	if len(h.faults) == 0 {
		return serve
	}
	next := h.faults[0]
	h.faults = h.faults[1:]
	return next
}

func serve(w http.ResponseWriter, r *http.Request, content []byte) {
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}

func status(code int) fault {
	return func(w http.ResponseWriter, _ *http.Request, _ []byte) { w.WriteHeader(code) }
}

// sendOnly starts a right answer, and stops after some of its bytes.
func sendOnly(count int) fault {
	return func(w http.ResponseWriter, r *http.Request, weights []byte) {
		whole := httptest.NewRecorder()
		serve(whole, r, weights)
		w.Header().Set("Content-Length", whole.Header().Get("Content-Length"))
		w.WriteHeader(whole.Code)
		_, _ = w.Write(whole.Body.Bytes()[:count])
		w.(http.Flusher).Flush()
	}
}

func hangAfter(count int) fault {
	return func(w http.ResponseWriter, r *http.Request, weights []byte) {
		sendOnly(count)(w, r, weights)
		<-r.Context().Done()
	}
}

func ignoringRange(answer fault) fault {
	return func(w http.ResponseWriter, r *http.Request, weights []byte) {
		r.Header.Del("Range")
		answer(w, r, weights)
	}
}

func corrupted(answer fault) fault {
	return func(w http.ResponseWriter, r *http.Request, weights []byte) {
		answer(w, r, append([]byte{^weights[0]}, weights[1:]...))
	}
}

func (h *localHub) pull(ctx context.Context) error {
	_, err := h.Pull(ctx, h.model, func(int64, int64) {})
	return err
}

// expectPull pulls, and checks the progress, the files, and that Find finds them.
func (h *localHub) expectPull(t *testing.T) Folders {
	t.Helper()
	var done, total int64
	folders, err := h.Pull(t.Context(), h.model, func(now, of int64) { done, total = now, of })
	if err != nil || done != total || total == 0 {
		t.Errorf("pulled %d of %d bytes: %v", done, total, err)
	}
	if found, err := h.Find(h.model); err != nil || found != folders {
		t.Errorf("found %v, not %v: %v", found, folders, err)
	}
	for _, e := range h.entries(h.model) {
		got, err := os.ReadFile(filepath.Join(h.snapshotFolder(e.repository), e.Path))
		if err != nil || !bytes.Equal(got, h.files["/"+e.repository.ID+"/resolve/"+revision+"/"+e.Path]) {
			t.Errorf("%s differs: %v", e, err)
		}
	}
	return folders
}

func (h *localHub) expectRanges(t *testing.T, want ...string) {
	t.Helper()
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if !slices.Equal(h.ranges, want) {
		t.Errorf("asked for the ranges %q, want %q", h.ranges, want)
	}
}

func expectError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}
