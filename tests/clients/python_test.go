//go:build clients

package clients

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/s1q/s1q/tests/harness"
)

// runLong runs a program that may outlast the harness's patience.
func runLong(t *testing.T, environment []string, program string, args ...string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), program, args...)
	command.Env = append(os.Environ(), environment...)
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, output)
	}
}

func TestPythonPackage(t *testing.T) {
	t.Parallel()
	environment := []string{"PYTHONPATH=" + harness.Path("messages/python"), "S1Q_TEST_BINARY=" + harness.Binary(t)}
	for _, part := range []string{"client", "pictures", "http", "browser"} {
		t.Run(part, func(t *testing.T) {
			t.Parallel()
			runLong(t, environment, "python3", harness.Path("messages/python/tests/"+part+"_test.py"))
		})
	}
}

func TestPythonPackageInstalls(t *testing.T) {
	t.Parallel()
	clone, wheels := t.TempDir(), t.TempDir()
	source := filepath.Join(clone, "messages", "python")
	if err := os.CopyFS(source, os.DirFS(harness.Path("messages/python"))); err != nil {
		t.Fatal(err)
	}
	runLong(t, nil, "sh", "-c", `cd "$0" && git init && git add . && git -c user.name=test -c user.email=test@example.com commit -m copy`, clone)
	runLong(t, nil, "python3", "-m", "pip", "wheel", "--no-deps", "--wheel-dir", wheels, source)
	wheel := must(filepath.Glob(filepath.Join(wheels, "s1q-*-py3-none-any.whl")))(t)[0]

	s := startServer(t, nil)
	const ask = `import s1q, importlib.resources as r
assert r.files("s1q").joinpath("py.typed").is_file() and r.files("s1q").joinpath("browser/read.js").is_file()
with s1q.Client() as client:
    assert 0 < client.decide(s1q.Job("Saved", {"done": s1q.Noul(None)}), timeout=60)["done"].noul < 1`
	for _, from := range []string{wheel, "git+file://" + clone + "#subdirectory=messages/python"} {
		empty := t.TempDir()
		python := filepath.Join(empty, "bin", "python")
		runLong(t, nil, "python3", "-m", "venv", "--without-pip", empty)
		runLong(t, nil, "python3", "-m", "pip", "--python", python, "install", from)
		runLong(t, []string{"S1Q_NATS=" + s.natsURL}, python, "-I", "-c", ask)
	}
}
