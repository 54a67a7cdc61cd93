// Package harness runs s1q as its users do: the real binary, as processes on loopback, which end
// with the test. It is not a public API.
package harness

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"
)

// Binary returns the path of s1q: that in S1Q_TEST_BINARY, or else a build of this checkout.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := binary()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

var binary = sync.OnceValues(func() (string, error) {
	if given := os.Getenv("S1Q_TEST_BINARY"); given != "" {
		return filepath.Abs(given)
	}
	// Test packages share one file, so that only the first pays for the link.
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = os.TempDir()
	}
	folder := filepath.Join(cache, "s1q", "test-binaries", fmt.Sprintf("%.6x", sha256.Sum256([]byte(Path()))))
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(folder, "lock"))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	path := filepath.Join(folder, "s1q")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path, ".")
	build.Dir = Path()
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building s1q: %w\n%s", err, output)
	}
	return path, touchSources()
})

// touchSources makes go test's cache depend on the binary's sources, which the tests do not import.
func touchSources() error {
	return filepath.WalkDir(Path(), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != Path() && strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		if strings.HasSuffix(path, ".go") {
			_, _ = os.Stat(path) // the call is what counts
		}
		return nil
	})
}

// Path returns the absolute path of a file in the checkout, which must hold the working folder.
func Path(elements ...string) string {
	return filepath.Join(append([]string{root()}, elements...)...)
}

var root = sync.OnceValue(func() string {
	start, _ := os.Getwd() // without one, paths stay relative
	for folder := start; folder != filepath.Dir(folder); folder = filepath.Dir(folder) {
		if _, err := os.Stat(filepath.Join(folder, "go.mod")); err == nil {
			return folder
		}
	}
	return start
})

// TinyModel returns the flags that load the small test checkpoint on the CPU.
func TinyModel() []string {
	return []string{"--device", "cpu", "--model", Path("tests/testdata/tiny/base"), "--adapter", Path("tests/testdata/tiny/adapters")}
}
