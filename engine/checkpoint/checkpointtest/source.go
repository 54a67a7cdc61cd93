package checkpointtest

import (
	"bytes"
	"encoding/binary"
	"io"
	"io/fs"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"testing/fstest"

	"github.com/s1q/s1q/engine/device"
)

// poolLength is a prime above the largest vocabulary, so that a tensor which cycles through a pool
// never repeats a row.
const poolLength = 262139

type tensor struct {
	shape  []int
	values distribution
}

// source keeps one pool of values for each distribution. A tensor is its pool, repeated, from a
// random start.
type source struct {
	random *rand.Rand
	pools  map[distribution][]byte
}

func newSource(seed uint64) *source {
	return &source{rand.New(rand.NewPCG(seed, 0)), map[distribution][]byte{}}
}

func (s *source) pool(values distribution) []byte {
	if s.pools[values] == nil {
		pool := make([]byte, 0, poolLength*values.dtype.Size())
		for range poolLength {
			if value := values.draw(s.random); values.dtype == device.F32 {
				pool = binary.LittleEndian.AppendUint32(pool, math.Float32bits(value))
			} else {
				pool = binary.LittleEndian.AppendUint16(pool, device.ToBF16(value))
			}
		}
		s.pools[values] = pool
	}
	return s.pools[values]
}

func (s *source) safetensors(tensors map[string]tensor) largeFile {
	header := object{"__metadata__": object{"format": "pt"}}
	var body largeFile
	var end int64
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		shape, dtype := tensors[name].shape, tensors[name].values.dtype
		start := end
		end += int64(device.Tensor{Shape: shape}.Len()) * int64(dtype.Size())
		header[name] = object{"dtype": dtype, "shape": shape, "data_offsets": []int64{start, end}}
		body = append(body, stretch{start, end, s.pool(tensors[name].values), s.random.Int64N(poolLength) * int64(dtype.Size())})
	}
	text := toJSON(header)
	text = append(text, bytes.Repeat([]byte(" "), -len(text)&7)...) // aligns the data
	head := append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...)
	for i := range body {
		body[i].start += int64(len(head))
		body[i].end += int64(len(head))
	}
	return append(largeFile{{end: int64(len(head)), pool: head}}, body...)
}

// stretch fills a file's bytes from start to end by cycling through a pool from phase on.
type stretch struct {
	start, end int64
	pool       []byte
	phase      int64
}

// largeFile is stretches that follow one another.
type largeFile []stretch

func (f largeFile) ReadAt(into []byte, offset int64) (int, error) {
	read := 0
	for read < len(into) {
		i := sort.Search(len(f), func(i int) bool { return f[i].end > offset })
		if i == len(f) {
			return read, io.EOF
		}
		window := f[i].pool[(f[i].phase+offset-f[i].start)%int64(len(f[i].pool)):]
		copied := copy(into[read:], window[:min(int64(len(window)), f[i].end-offset)])
		read += copied
		offset += int64(copied)
	}
	return read, nil
}

// folder is a file system in which large files stand behind empty entries.
type folder struct {
	entries fstest.MapFS
	large   map[string]largeFile
}

func newFolder() folder {
	return folder{fstest.MapFS{}, map[string]largeFile{}}
}

func (f folder) add(name string, data []byte) {
	f.entries[name] = &fstest.MapFile{Data: data, Mode: 0o644}
}

// addAll takes the files at the top of another folder.
func (f folder) addAll(from fs.FS) {
	entries, err := fs.ReadDir(from, ".")
	for i := 0; err == nil && i < len(entries); i++ {
		var data []byte
		data, err = fs.ReadFile(from, entries[i].Name())
		f.add(entries[i].Name(), data)
	}
	if err != nil {
		panic(err)
	}
}

func (f folder) addLarge(name string, file largeFile) {
	f.add(name, nil)
	f.large[name] = file
}

func (f folder) Open(name string) (fs.File, error) {
	file, isLarge := f.large[name]
	if !isLarge {
		return f.entries.Open(name)
	}
	info, err := f.entries.Stat(name)
	return openFile{io.NewSectionReader(file, 0, file[len(file)-1].end), info}, err
}

// openFile is its own fs.FileInfo.
type openFile struct {
	*io.SectionReader
	fs.FileInfo
}

func (f openFile) Size() int64                { return f.SectionReader.Size() }
func (f openFile) Stat() (fs.FileInfo, error) { return f, nil }
func (f openFile) Close() error               { return nil }
