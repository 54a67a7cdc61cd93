package hub

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/s1q/s1q/configs"
)

// configObjectID is what `git hash-object` prints for "{}".
const configObjectID = "9e26dfeeb6e641a33dae4961196235bdb965b21b"

func listingHub(t *testing.T, configPath string) *localHub {
	h := newLocalHub(t)
	weights := h.model.Base.Files[slices.IndexFunc(h.model.Base.Files, func(f configs.File) bool { return f.Size > 2 })]
	h.files["/api/models/acme/base/revision/main"] = []byte(`{"sha": "` + revision + `"}`)
	h.files["/api/models/acme/base/tree/"+revision] = fmt.Appendf(nil, `[
		{"type": "file", "path": %q, "size": 2, "oid": %q},
		{"type": "file", "path": "model.safetensors", "size": %d, "oid": %[2]q, "lfs": {"oid": %[4]q}},
		{"type": "file", "path": "model.onnx", "size": 1, "oid": %[2]q}]`,
		configPath, configObjectID, weights.Size, weights.Digest)
	return h
}

func TestAModelThatIsNotPinnedIsVerifiedByTheHubsDigests(t *testing.T) {
	h := listingHub(t, "config.json")
	model, err := h.Describe(t.Context(), "acme/base")
	if err != nil || model.Weights() != "acme/base@"+revision || len(model.Base.Files) != 2 {
		t.Fatalf("got %+v, %v", model, err)
	}
	if _, err := h.FindNamed("acme/base"); !errors.Is(err, ErrNotPulled) {
		t.Errorf("before the pull: %v", err)
	}
	h.model = model
	folders := h.expectPull(t)
	for _, name := range []string{"acme/base", "acme/base@main", "acme/base@" + revision} {
		if found, err := h.FindNamed(name); err != nil || found != folders.Base {
			t.Errorf("%s: found %q, %v", name, found, err)
		}
	}
}

func TestAnExpiredTokenKeepsNoPublicModelAway(t *testing.T) {
	h := listingHub(t, "config.json")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" || strings.Contains(r.URL.Path, "private") {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		h.ServeHTTP(w, r)
	}))
	defer server.Close()
	afresh := func() *Client {
		h.Client = &Client{Endpoint: server.URL, Token: "expired", Cache: t.TempDir(), Patience: time.Minute}
		return h.Client
	}
	if _, err := afresh().Describe(t.Context(), "acme/base"); err != nil {
		t.Error(err)
	}
	afresh()
	h.expectPull(t) // as of a pinned model, which needs no listing
	_, err := afresh().Describe(t.Context(), "acme/private")
	expectError(t, err, "401", "hf auth login")
}

func TestAGatedRepositorySaysSo(t *testing.T) {
	entry := func(path, oid, lfs string) string {
		return fmt.Sprintf(`{"type": "file", "path": %q, "size": 2, "oid": %q, "lfs": {"oid": %q}}`, path, oid, lfs)
	}
	hidden, weights := strings.Repeat("*", 64), entry("model.safetensors", configObjectID, strings.Repeat("a", 64))
	for _, listing := range []string{
		entry("model.safetensors", configObjectID, hidden),
		weights + "," + entry("text/adapter_model.safetensors", configObjectID, hidden),
		weights + "," + entry("config.json", hidden[:40], ""),
	} {
		h := listingHub(t, "config.json")
		h.files["/api/models/acme/base/tree/"+revision] = []byte("[" + listing + "]")
		_, err := h.Describe(t.Context(), "acme/base")
		expectError(t, err, "gated", "accept its terms", "set HF_TOKEN")
	}
}

func TestEveryPageOfAListingIsRead(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the token left the endpoint") }))
	defer other.Close()
	pages := map[string]struct{ file, link string }{
		"":    {"model-1.safetensors", `</first>; rel="first", <?cursor=b,1>; title="x"; rel="prev next"`},
		"b,1": {"model-2.safetensors", `<` + other.URL + `/api/tree?cursor=c>; rel=next`},
		"c":   {"head.pt", `<?cursor=b,1>; rel="prev"`},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.URL.Path, "/tree/") {
			fmt.Fprintf(w, `{"sha": %q}`, revision)
			return
		}
		page := pages[r.URL.Query().Get("cursor")]
		w.Header().Set("Link", page.link)
		fmt.Fprintf(w, `[{"type": "file", "path": %q, "size": 2, "oid": %q}]`, page.file, configObjectID)
	}))
	defer server.Close()
	client := Client{Endpoint: server.URL, Token: "made-up", Patience: time.Minute}
	if model, err := client.Describe(t.Context(), "acme/base"); err != nil || len(model.Base.Files) != len(pages) {
		t.Errorf("got %+v, %v", model, err)
	}
}

func TestAModelWithoutItsWeights(t *testing.T) {
	h := newLocalHub(t)
	whole := h.model
	h.model = WithoutWeights(whole)
	h.expectPull(t)
	h.expectRanges(t)
	if _, err := h.Find(whole); !errors.Is(err, ErrNotPulled) {
		t.Errorf("the whole model: %v", err)
	}
}

func TestDescribeRefusesBadNamesAndListings(t *testing.T) {
	h := listingHub(t, "../config.json")
	for _, name := range []string{"", "base", "../base", "acme/base/more", "acme/base@../../x"} {
		if _, err := h.Describe(t.Context(), name); !errors.Is(err, ErrBadName) {
			t.Errorf("%q: %v", name, err)
		}
	}
	_, err := h.Describe(t.Context(), "acme/base")
	expectError(t, err, `lists the file "../config.json"`)
	_, err = h.Describe(t.Context(), "acme/base@v2")
	expectError(t, err, "acme/base@v2", "404")
}

func TestTheRealHub(t *testing.T) {
	if os.Getenv("S1Q_TEST_HUB") == "" {
		t.Skip("skipped: S1Q_TEST_HUB=1 allows a download of 270 MB from the Hugging Face hub")
	}
	client := FromEnvironment()
	client.Cache = t.TempDir()
	model, err := client.Describe(t.Context(), "HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac")
	pinned := configs.File{Path: "model.safetensors", Size: 269060552, Digest: "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c"}
	if err != nil || !slices.Contains(model.Base.Files, pinned) {
		t.Fatalf("got %+v, %v", model, err)
	}

	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	_, err = client.Pull(ctx, model, func(done, total int64) {
		if done > total/2 {
			interrupt()
		}
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("the interrupted pull: %v", err)
	}
	var furthest int64
	restarted := false
	folders, err := client.Pull(t.Context(), model, func(done, _ int64) {
		restarted = restarted || done < furthest-pinned.Size/4
		furthest = max(furthest, done)
	})
	if err != nil || restarted {
		t.Fatalf("the second pull (restarted: %v): %v", restarted, err)
	}

	if found, err := client.Find(model); err != nil || found != folders {
		t.Errorf("found %v, not %v: %v", found, folders, err)
	}
}
