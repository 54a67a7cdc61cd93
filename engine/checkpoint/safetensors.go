package checkpoint

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"

	"github.com/s1q/s1q/engine/device"
)

const (
	headerLengthBytes = 8
	largestHeader     = 100 << 20 // the format's own limit
)

// openFiles keeps files open for as long as their tensors may be read.
type openFiles []fs.File

func (f *openFiles) close() error {
	var err error
	for _, file := range *f {
		err = errors.Join(err, file.Close())
	}
	*f = nil
	return err
}

// safetensors opens one file and returns its tensors, sorted by name. It reads only the header.
// They may have the types that devices read, and the others given.
func (f *openFiles) safetensors(fsys fs.FS, name string, otherTypes ...device.DType) ([]device.Tensor, error) {
	file, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	*f = append(*f, file)
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	reader, ok := file.(io.ReaderAt)
	if !ok || info.IsDir() {
		return nil, fmt.Errorf("%q is not a file that can be read at any offset", name)
	}
	tensors, err := parseSafetensors(io.NewSectionReader(reader, 0, info.Size()), append(otherTypes, device.BF16, device.F16, device.F32))
	if err != nil {
		return nil, fmt.Errorf("%q: %w", name, err)
	}
	return tensors, nil
}

func parseSafetensors(file *io.SectionReader, types []device.DType) ([]device.Tensor, error) {
	var length uint64
	if file.Size() < headerLengthBytes {
		return nil, fmt.Errorf("the file is truncated: it has %d bytes", file.Size())
	}
	if err := binary.Read(file, binary.LittleEndian, &length); err != nil {
		return nil, err
	}
	if length > largestHeader {
		return nil, errors.New("not a safetensors file (a Git LFS pointer, perhaps)")
	}
	start := headerLengthBytes + int64(length)
	if start > file.Size() {
		return nil, fmt.Errorf("the file is truncated: it has %d bytes, and its header alone needs %d", file.Size(), start)
	}
	var header map[string]json.RawMessage
	if err := json.NewDecoder(io.LimitReader(file, int64(length))).Decode(&header); err != nil {
		return nil, fmt.Errorf("bad safetensors header: %w", err)
	}
	delete(header, "__metadata__")

	data := io.NewSectionReader(file, start, file.Size()-start)
	tensors := make([]device.Tensor, 0, len(header))
	for _, name := range slices.Sorted(maps.Keys(header)) {
		tensor, err := parseTensor(name, header[name], data, types)
		if err != nil {
			return nil, fmt.Errorf("tensor %q: %w", name, err)
		}
		tensors = append(tensors, tensor)
	}
	return tensors, nil
}

func parseTensor(name string, text []byte, data *io.SectionReader, types []device.DType) (device.Tensor, error) {
	var entry struct {
		DType   device.DType `json:"dtype"`
		Shape   []int        `json:"shape"`
		Offsets [2]int64     `json:"data_offsets"`
	}
	if err := json.Unmarshal(text, &entry); err != nil {
		return device.Tensor{}, err
	}
	if !slices.Contains(types, entry.DType) {
		return device.Tensor{}, fmt.Errorf("its type is %q, but s1q reads only %s", entry.DType, types)
	}
	from, to := entry.Offsets[0], entry.Offsets[1]
	if to > data.Size() {
		return device.Tensor{}, fmt.Errorf("the file is truncated: the tensor ends %d bytes past its end", to-data.Size())
	}
	bytes := float64(entry.DType.Size()) // exact at any real size, and cannot wrap around
	if entry.DType == storedFP8 {
		bytes = 1
	}
	for _, size := range entry.Shape {
		bytes *= float64(size)
	}
	if from < 0 || to < from || bytes != float64(to-from) {
		return device.Tensor{}, fmt.Errorf("bytes %d to %d do not hold a %s tensor of shape %v", from, to, entry.DType, entry.Shape)
	}
	return device.Tensor{Name: name, DType: entry.DType, Shape: entry.Shape, Data: io.NewSectionReader(data, from, to-from)}, nil
}
