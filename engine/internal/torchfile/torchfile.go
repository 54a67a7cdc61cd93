// Package torchfile reads a small dict that torch.save wrote, as data. Nothing in the file is run.
//
// The file is a zip. FOLDER/data.pkl is a pickle of the dict, and FOLDER/data/KEY holds the values
// of each storage, of which a tensor is a strided view.
package torchfile

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"

	"github.com/s1q/s1q/engine/device"
)

const (
	largestFile   = 64 << 20 // the head of Kev's 27B has 10 MiB
	largestPickle = 1 << 20
	mostAxes      = 8
)

var storageTypes = map[name]device.DType{
	"torch.FloatStorage": device.F32, "torch.HalfStorage": device.F16, "torch.BFloat16Storage": device.BF16,
}

// Dict is a Python dict, less the keys that are not strings.
type Dict map[string]any

// Read reads a file that holds a dict.
func Read(folder fs.FS, file string) (Dict, error) {
	opened, err := folder.Open(file)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	content, err := io.ReadAll(io.LimitReader(opened, largestFile+1))
	var dict Dict
	if err == nil {
		dict, err = parse(content)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return dict, nil
}

func parse(content []byte) (Dict, error) {
	if len(content) > largestFile {
		return nil, fmt.Errorf("it has more than %d MiB", largestFile>>20)
	}
	zipped, err := zip.NewReader(bytes.NewReader(content), int64(len(content)))
	if err != nil {
		return nil, errors.New("it is not the zip that torch.save writes (a truncated one, or a Git LFS pointer, perhaps)")
	}
	at := slices.IndexFunc(zipped.File, func(f *zip.File) bool { return path.Base(f.Name) == "data.pkl" })
	if at < 0 {
		return nil, errors.New("it is a zip without data.pkl, so torch.save did not write it")
	}
	files := &archive{zipped, path.Dir(zipped.File[at].Name)}
	if order, err := files.read("byteorder", 16); err == nil && string(order) != "little" {
		return nil, fmt.Errorf("its byte order is %q", order)
	}
	program, err := files.read("data.pkl", largestPickle)
	if err != nil {
		return nil, err
	}
	value, err := unpickle(program, files)
	dict, isDict := value.(Dict)
	if err == nil && !isDict {
		err = errors.New("it holds no dict")
	}
	return dict, err
}

type archive struct {
	zipped *zip.Reader
	folder string
}

func (a *archive) read(file string, limit uint64) ([]byte, error) {
	whole := path.Join(a.folder, file)
	at := slices.IndexFunc(a.zipped.File, func(f *zip.File) bool { return f.Name == whole })
	if at < 0 {
		return nil, fmt.Errorf("the zip lacks %.80q", file)
	}
	if size := a.zipped.File[at].UncompressedSize64; size > limit {
		return nil, fmt.Errorf("%.80q has %d bytes, and the limit is %d", file, size, limit)
	}
	entry, err := a.zipped.File[at].Open() // which gives no more than the size that it declares
	var content []byte
	if err == nil {
		defer entry.Close()
		content, err = io.ReadAll(entry)
	}
	if err != nil {
		return nil, fmt.Errorf("%.80q: %w", file, err)
	}
	return content, nil
}

// Get sets a *string, *bool, *int64, *float64, *Dict or *device.Tensor, unless the key is absent or None.
func (d Dict) Get(key string, into any) (err error) {
	value := d[key]
	if value == nil {
		return nil
	}
	var fits bool
	switch into := into.(type) {
	case *string:
		*into, fits = value.(string)
	case *bool:
		*into, fits = value.(bool)
	case *int64:
		*into, fits = value.(int64)
	case *float64:
		if whole, isWhole := value.(int64); isWhole {
			value = float64(whole)
		}
		*into, fits = value.(float64)
	case *Dict:
		*into, fits = value.(Dict)
	case *device.Tensor:
		var view tensor
		if view, fits = value.(tensor); fits {
			*into, err = view.read(key)
		}
	}
	if !fits {
		err = errors.New("it has the wrong type")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	return nil
}

// tensor is a view whose numbers have not been checked.
type tensor struct {
	archive        *archive
	storage        storage
	offset         int64
	shape, strides tuple
}

var errOutside = errors.New("the tensor does not lie within its storage")

// read copies the values out, row by row. They may not outnumber the storage's.
func (t tensor) read(key string) (device.Tensor, error) {
	data, err := t.archive.read("data/"+t.storage.key, largestFile)
	if err != nil {
		return device.Tensor{}, err
	}
	read := device.Tensor{Name: key, DType: storageTypes[t.storage.kind]}
	if read.DType == "" || len(t.shape) != len(t.strides) || len(t.shape) > mostAxes {
		return device.Tensor{}, errDamaged
	}
	size := int64(read.DType.Size())
	count := int64(len(data)) / size
	if count != t.storage.count || t.offset < 0 || t.offset >= count {
		return device.Tensor{}, errOutside
	}
	strides, length, last := make([]int64, len(t.shape)), int64(1), t.offset
	for axis := range t.shape {
		extent, _ := t.shape[axis].(int64)
		stride, isWhole := t.strides[axis].(int64)
		if !isWhole || extent < 1 || extent > count/length || stride < 0 || stride > count {
			return device.Tensor{}, errOutside
		}
		read.Shape, strides[axis] = append(read.Shape, int(extent)), stride
		length, last = length*extent, last+(extent-1)*stride
	}
	if last >= count {
		return device.Tensor{}, errOutside
	}
	values := make([]byte, 0, length*size)
	for index := range length {
		at := t.offset
		for axis, extent := range slices.Backward(read.Shape) {
			at, index = at+index%int64(extent)*strides[axis], index/int64(extent)
		}
		values = append(values, data[at*size:][:size]...)
	}
	read.Data = bytes.NewReader(values)
	return read, nil
}
