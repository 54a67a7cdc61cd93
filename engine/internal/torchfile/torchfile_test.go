package torchfile

import (
	"archive/zip"
	"bytes"
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/inputtest"
)

// The files are those that tests/reference/torch_files.py has torch.save write.
func saved(t testing.TB, name string) []byte {
	return inputtest.Read(t, inputtest.Path("torch/"+name+".pt"))
}

func TestPlainDataAndViews(t *testing.T) {
	dict, err := Read(os.DirFS(inputtest.Path("torch")), "plain.pt")
	if err != nil {
		t.Fatal(err)
	}
	for key, want := range map[string]any{
		"text": "é😀", "yes": true, "no": false, "none": nil, "float": -2.5,
		"byte": int64(200), "short": int64(35000), "negative": int64(-5), "long": int64(-1 << 40),
	} {
		if got, present := dict[key]; !present || got != want {
			t.Errorf("%s is %#v, not %#v", key, got, want)
		}
	}
	for key, want := range map[string]struct {
		shape  []int
		values []float32
	}{
		"grid":   {[]int{3, 4}, []float32{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}},
		"turned": {[]int{4, 3}, []float32{0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11}},
		"corner": {[]int{2, 2}, []float32{6, 7, 10, 11}},
		"scalar": {nil, []float32{5}},
		"half":   {[]int{4}, []float32{0, 1, 2, 3}},
		"again":  {[]int{4}, []float32{0, 1, 2, 3}},
	} {
		var tensor device.Tensor
		if err := dict.Get(key, &tensor); err != nil {
			t.Fatal(err)
		}
		if got, err := tensor.Floats(); err != nil || !slices.Equal(got, want.values) || !slices.Equal(tensor.Shape, want.shape) {
			t.Errorf("%s is %v of the shape %v, %v", key, got, tensor.Shape, err)
		}
	}
	for key, into := range map[string]any{"repeated": new(device.Tensor), "huge": new(int64), "text": new(float64), "grid": new(Dict)} {
		if err := dict.Get(key, into); err == nil || !strings.Contains(err.Error(), key) {
			t.Errorf("%s as %T: %v", key, into, err)
		}
	}
}

// zipOf holds a pickle and one storage, compressed.
func zipOf(t testing.TB, pickle, storage []byte) []byte {
	var file bytes.Buffer
	w := zip.NewWriter(&file)
	for name, content := range map[string][]byte{"head/data.pkl": pickle, "head/data/0": storage} {
		entry, err := w.Create(name)
		if err == nil {
			_, err = entry.Write(content)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func TestAllElseIsRefused(t *testing.T) {
	whole := saved(t, "kev")
	for want, content := range map[string][]byte{
		`"argparse.Namespace"`: saved(t, "object"),
		`"__builtin__.print"`:  saved(t, "function"),
		`"torch.LongStorage"`:  saved(t, "integers"),
		"no dict":              saved(t, "list"),
		"protocol 4":           saved(t, "protocol-4"),
		"not the zip":          saved(t, "legacy"),
		"truncated":            whole[:len(whole)-30],
		"checksum":             bytes.Replace(whole, []byte("lab/base"), []byte("lab/bass"), 1),
		"the limit is":         zipOf(t, make([]byte, largestPickle+1), nil),
		"damaged":              zipOf(t, []byte("\x80\x02X\xff\xff\xff\xff"), nil),
	} {
		if _, err := parse(content); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// readTensors asks for every tensor in a dict and in its dicts.
func readTensors(t *testing.T, dict Dict, depth int) {
	for key, value := range dict {
		var read device.Tensor
		if inner, isDict := value.(Dict); isDict && depth > 0 {
			readTensors(t, inner, depth-1)
		} else if _, isTensor := value.(tensor); isTensor && dict.Get(key, &read) == nil {
			if _, err := read.Floats(); err != nil {
				t.Errorf("%q was accepted, but: %v", key, err)
			}
		}
	}
}

// FuzzHead takes each input both as a file and as the pickle in one, since a change seldom gets past a zip's checksum.
func FuzzHead(f *testing.F) {
	paths, _ := filepath.Glob(inputtest.Path("torch/*.pt"))
	for _, path := range paths {
		content := inputtest.Read(f, path)
		f.Add(content)
		if zipped, err := zip.NewReader(bytes.NewReader(content), int64(len(content))); err == nil {
			pickle, _ := (&archive{zipped, filepath.Dir(zipped.File[0].Name)}).read("data.pkl", largestPickle)
			f.Add(pickle)
		}
	}
	storage := zipOf(f, nil, make([]byte, 48))
	zipped, err := zip.NewReader(bytes.NewReader(storage), int64(len(storage)))
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		asFile, fileErr := parse(content)
		value, pickleErr := unpickle(content, &archive{zipped, "head"})
		if fileErr == nil && asFile == nil || pickleErr != nil && value != nil {
			t.Errorf("got %v and %v, with %v", asFile, value, cmp.Or(fileErr, pickleErr))
		}
		asPickle, _ := value.(Dict)
		readTensors(t, asFile, 1)
		readTensors(t, asPickle, 1)
	})
}
