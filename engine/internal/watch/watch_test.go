package watch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"
)

type rig struct {
	*testing.T
	Folder[string]
	root       string
	duringLoad func()
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, root: t.TempDir(), duringLoad: func() {}}
	r.Folder = Folder[string]{FS: os.DirFS(r.root), Files: []string{"file"}, Load: func(_ string, folder fs.FS) (string, error) {
		text, err := fs.ReadFile(folder, "file")
		if r.duringLoad(); string(text) == "bad" {
			err = errors.New("refused")
		}
		return string(text), err
	}}
	return r
}

// write keeps one date, as a copy of files from an archive may.
func (r *rig) write(name, text string) {
	draft, file := filepath.Join(r.root, "draft"), filepath.Join(r.root, name, "file")
	r.must(errors.Join(os.MkdirAll(filepath.Dir(file), 0o750), os.WriteFile(draft, []byte(text), 0o600),
		os.Chtimes(draft, time.Unix(1, 0), time.Unix(1, 0)), os.Rename(draft, file)))
}

// expect polls once, and compares the events and then what is loaded.
func (r *rig) expect(want string) {
	r.Helper()
	events, err := r.Poll()
	r.must(err)
	if got := fmt.Sprint(events, r.Loaded()); got != want {
		r.Errorf("got %s, want %s", got, want)
	}
}

func TestAChangeCountsOnceItHasSettled(t *testing.T) {
	r := newRig(t)
	r.write("a", "1")
	r.write(".hidden", "2")
	r.must(os.WriteFile(filepath.Join(r.root, "README"), nil, 0o600))
	r.expect("[{a false <nil>}] [1]")
	r.write("a", "22")
	r.expect("[] [1]")
	r.write("a", "333")
	r.expect("[] [1]")
	r.duringLoad = func() { r.write("a", "4444") }
	r.expect("[] [1]")
	r.duringLoad = func() {}
	r.expect("[] [1]")
	r.expect("[{a false <nil>}] [4444]")

	r.must(os.Rename(filepath.Join(r.root, "a"), filepath.Join(r.root, ".old")))
	r.expect("[] [4444]")
	r.must(os.Symlink(".hidden", filepath.Join(r.root, "a")))
	r.expect("[] [4444]")
	r.expect("[{a false <nil>}] [2]")
	r.must(os.Remove(filepath.Join(r.root, "a")))
	r.expect("[] [2]")
	r.expect("[{a true <nil>}] []")
}

func TestAFileOfTheSameSizeAndDateIsAChange(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells such files apart")
	}
	r := newRig(t)
	r.write("a", "1")
	r.expect("[{a false <nil>}] [1]")
	r.write("a", "2")
	r.expect("[] [1]")
	r.expect("[{a false <nil>}] [2]")
}

func TestAFailureKeepsWhatWasLoadedAndIsToldOnce(t *testing.T) {
	r, loads := newRig(t), 0
	r.write("a", "1")
	r.expect("[{a false <nil>}] [1]")
	r.write("a", "bad")
	r.duringLoad = func() { loads++ }
	r.expect("[] [1]")
	r.expect("[{a false refused}] [1]")
	for range retryPolls {
		r.expect("[] [1]")
	}
	r.must(os.RemoveAll(r.root))
	if _, err := r.Poll(); err == nil || loads != 2 || len(r.Loaded()) != 1 || len(r.Failed()) != 1 {
		t.Errorf("after %d loads, a missing folder gave %v and left %v", loads, err, r.Loaded())
	}
}

func TestANewSubfolderWaitsWhileAnyOfItsFilesGrows(t *testing.T) {
	r := newRig(t)
	r.expect("[] []")
	r.write("a", "1")
	for size := range 3 {
		r.must(os.WriteFile(filepath.Join(r.root, "a", "optimizer.pt"), make([]byte, size), 0o600))
		r.expect("[] []")
	}
	r.expect("[{a false <nil>}] [1]")
}

func TestANewSubfolderWaitsForACopyThatHasStalled(t *testing.T) {
	for _, part := range []string{".s1q.json.Xa3bQ9", "multimodal/adapter_model.safetensors.1f2e3d4c.partial", ".cache/huggingface/download/x.0a1b.incomplete"} {
		r := newRig(t)
		r.write("a", "1")
		for _, file := range []string{".gitattributes", ".DS_Store", part} {
			r.must(os.MkdirAll(filepath.Dir(filepath.Join(r.root, "a", file)), 0o750))
			r.must(os.WriteFile(filepath.Join(r.root, "a", file), nil, 0o600))
		}
		r.expect("[{a false a/" + part + " belongs to a copy that has not ended; if the folder is whole, remove that file}] []")
		r.expect("[] []")
		r.must(os.Remove(filepath.Join(r.root, "a", part)))
		r.expect("[] []")
		r.expect("[{a false <nil>}] [1]")
	}
}
