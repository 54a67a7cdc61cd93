//go:build ops

// Package install installs the last commit as users do, and runs it away from any checkout.
package install

import (
	"bytes"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/s1q/s1q/tests/harness"
)

const kernels = "libs1q_cuda.so"

func TestEveryWayOfInstallingServesAJobAndThePage(t *testing.T) {
	// The spaces are on purpose.
	clone, home := filepath.Join(t.TempDir(), "the clone"), filepath.Join(t.TempDir(), "the home")
	unpacked, goBin := t.TempDir(), t.TempDir()
	run(t, ".", "git", "clone", "--quiet", "--depth", "1", "file://"+harness.Path(), clone)
	withKernels := borrowKernels(t, clone)

	installed := installAsTheManualSays(t, clone, home)
	private := []string{"ops/deploy/compose/.env", "configs/private.yaml", "docs/examples/private.jsonl", "messages/python/s1q/private.py"}
	run(t, clone, "touch", private...)
	run(t, clone, "make", "dist", "NVCC=")
	run(t, unpacked, "tar", "-xzf", only(t, clone, "dist/s1q-*.tar.gz"), "--strip-components=1")
	run(t, clone, "ops/release.sh", "dist", "any", "wheel")
	// tests/clients installs and uses a wheel.
	if files := run(t, clone, "python3", "-m", "zipfile", "--list", only(t, clone, "dist/s1q-*.whl")); strings.Contains(files, "private") {
		t.Errorf("the wheel has a file of the builder's own:\n%s", files)
	}
	for _, path := range private {
		if _, err := os.Stat(filepath.Join(unpacked, path)); err == nil {
			t.Errorf("the archive has the builder's own %s", path)
		}
	}
	if bytes.Contains(harness.Must(os.ReadFile(filepath.Join(unpacked, "s1q"))), []byte(clone)) {
		t.Error("the archive's binary names the builder's folder")
	}
	harness.CheckLinks(t, unpacked)
	run(t, clone, "env", "GOBIN="+goBin, "go", "install", ".")
	harness.Check(os.RemoveAll(clone))

	job := harness.Must(os.ReadFile(filepath.Join(unpacked, "docs/examples/job.json")))
	for _, way := range []struct {
		name, binary               string
		hasKernels, needsTokenizer bool
	}{
		{"make install", installed, withKernels, true},
		{"the archive", filepath.Join(unpacked, "s1q"), withKernels, true},
		{"go install", filepath.Join(goBin, "s1q"), false, false},
	} {
		t.Run(way.name, func(t *testing.T) {
			empty, address := t.TempDir(), harness.FreeAddress(t)
			server := harness.StartProgram(t, "env", "-i", "-C", empty, "HOME="+t.TempDir(), way.binary,
				"serve", "--model", "demo", "--http", address, "--listen", harness.FreeAddress(t), "--queue-partitions", "1")
			server.WaitLog("the gateway is ready")
			if _, result := harness.Request(t, http.MethodPost, "http://"+address+"/v1/systemone", nil, job); !strings.Contains(result, `"choice":"billing"`) {
				t.Errorf("the job got %s", result)
			}
			if status, page := harness.Get(t, "http://"+address); status != http.StatusOK || !strings.Contains(page, "<form") {
				t.Errorf("the page is %d %.200s", status, page)
			}
			if shown := run(t, empty, "env", "-i", "HOME="+t.TempDir(), way.binary, "demo"); !strings.Contains(shown, "Goal reached") {
				t.Errorf("the demo missed its goal:\n%s", shown)
			}
			if left, _ := os.ReadDir(empty); len(left) > 0 {
				t.Errorf("it left %v in its folder", left)
			}
			log := server.Stderr()
			if found := !strings.Contains(log, kernels+" is in neither"); found != way.hasKernels {
				t.Errorf("found the kernel library: %t, want %t", found, way.hasKernels)
			}
			if way.needsTokenizer && !strings.Contains(log, `"tokenizer":"library"`) {
				t.Error("the tokenizer library was left out")
			}
		})
	}
}

// installAsTheManualSays returns the s1q that is then first on the path.
func installAsTheManualSays(t *testing.T, clone, home string) string {
	page := harness.Must(os.ReadFile(filepath.Join(clone, "docs/start.md")))
	commands := regexp.MustCompile("(?s)```sh\n(make install.*?)```").FindSubmatch(page)
	if commands == nil {
		t.Fatal("docs/start.md does not say how to install")
	}
	// The compilers keep their caches and settings, although the home is new.
	kept := []string{"HOME=" + home, "NVCC=", "XDG_CACHE_HOME=" + harness.Must(os.UserCacheDir())}
	for _, name := range []string{"GOCACHE", "GOMODCACHE", "GOENV"} {
		kept = append(kept, name+"="+strings.TrimSpace(run(t, ".", "go", "env", name)))
	}
	shown := run(t, clone, "env", slices.Concat(kept, []string{"sh", "-ec", string(commands[1]) + "command -v s1q"})...)
	lines := strings.Split(strings.TrimSpace(shown), "\n")
	found := lines[len(lines)-1]
	if !strings.HasPrefix(found, home) {
		t.Fatalf("the path has %s first", found)
	}
	return found
}

func only(t *testing.T, folder, pattern string) string {
	t.Helper()
	found := harness.Must(filepath.Glob(filepath.Join(folder, pattern)))
	if len(found) != 1 {
		t.Fatalf("%s matches %v", pattern, found)
	}
	return found[0]
}

// borrowKernels spares the clone minutes of compiling them again.
func borrowKernels(t *testing.T, clone string) bool {
	t.Helper()
	library := harness.Path("bin", kernels)
	if _, err := os.Stat(library); err != nil {
		t.Log("the kernels are not built, so this does not show that they are installed and found")
		return false
	}
	run(t, clone, "install", "-D", "-t", "bin", library)
	return true
}

func run(t *testing.T, folder, program string, args ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), program, args...)
	// The flags of the make that runs this test would reach the clone's.
	command.Dir, command.Env = folder, append(os.Environ(), "MAKEFLAGS=")
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, output)
	}
	return string(output)
}
