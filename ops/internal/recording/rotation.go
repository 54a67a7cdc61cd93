package recording

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// A recording is the file that the user named, and before it the parts that it has been renamed to:
// traffic.000001.jsonl, traffic.000002.jsonl and so on for traffic.jsonl.

// Bounds say when a recording rotates.
type Bounds struct {
	Bytes int64 // of one file
	Files int   // that are kept, the current one included. Zero keeps all
}

type part struct {
	number int
	path   string
}

func partPath(path string, number int) string {
	ending := filepath.Ext(path)
	return fmt.Sprintf("%s.%06d%s", strings.TrimSuffix(path, ending), number, ending)
}

// findParts returns them oldest first, with those that were gzipped since.
func findParts(path string) ([]part, error) {
	folder, name := filepath.Split(path)
	ending := filepath.Ext(name)
	pattern, err := regexp.Compile("^" + regexp.QuoteMeta(strings.TrimSuffix(name, ending)) + `\.(\d{6,9})` + regexp.QuoteMeta(ending) + `(?:\.gz)?$`)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(cmp.Or(folder, "."))
	var parts []part
	for _, entry := range entries {
		if match := pattern.FindStringSubmatch(entry.Name()); match != nil {
			number, _ := strconv.Atoi(match[1]) // it is digits
			parts = append(parts, part{number, folder + entry.Name()})
		}
	}
	slices.SortStableFunc(parts, func(a, b part) int { return a.number - b.number })
	return slices.CompactFunc(parts, func(a, b part) bool { return a.number == b.number }), err
}

// EarlierParts returns the files that go before this one, oldest first, if it is a gateway's recording.
func EarlierParts(path string) (paths []string, err error) {
	if !isRecording(path) {
		return nil, nil
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return nil, err
	}
	parts, err := findParts(path)
	for _, p := range parts {
		paths = append(paths, p.path)
	}
	return paths, err
}

func isRecording(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, int64(len(headerStart))))
	return string(start) == headerStart
}

// place is where a line is. The current file has the number that it will be renamed with.
type place struct {
	part   int
	offset int64
}

// files is written by one goroutine, and may be opened by others.
type files struct {
	path   string // empty for a pipe or a device, which does not rotate
	mode   os.FileMode
	bounds Bounds
	header []byte
	free   func(folder string) int64 // bytes

	current io.WriteCloser
	size    int64

	renaming sync.RWMutex
	number   int // of the current file
}

func openFiles(path string, bounds Bounds) (*files, error) {
	file, size, err := openTrace(path)
	if err != nil {
		return nil, err
	}
	f := &files{bounds: bounds, free: freeBytes, current: file, size: size, number: 1}
	info, err := file.Stat()
	if err == nil && info.Mode().IsRegular() {
		f.mode = info.Mode().Perm()
		f.path, err = filepath.EvalSymlinks(path)
	}
	var parts []part
	if err == nil && f.path != "" {
		parts, err = findParts(f.path)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	if len(parts) > 0 {
		f.number = parts[len(parts)-1].number + 1
	}
	return f, nil
}

func (f *files) close() { _ = f.current.Close() } // nothing is buffered

func (f *files) begin() error { return f.append(f.header) }

func (f *files) append(line []byte) error {
	count, err := f.current.Write(line)
	f.size += int64(count)
	return err
}

// write gives a line that is larger than a whole file one to itself.
func (f *files) write(line []byte) (place, error) {
	if f.path != "" && f.size+int64(len(line)) > f.bounds.Bytes && f.size > int64(len(f.header)) {
		if err := f.rotate(); err != nil {
			return place{}, err
		}
	}
	at := place{f.number, f.size}
	return at, f.append(line)
}

// errDiskFull keeps a recording from filling a disk that the broker's store may be on.
var errDiskFull = errors.New("the disk has less than twice record_bytes free; move the older files away, or set record_files")

func (f *files) rotate() error {
	if f.bounds.Files == 0 && f.free(filepath.Dir(f.path))/2 < f.bounds.Bytes {
		return errDiskFull
	}
	f.renaming.Lock()
	defer f.renaming.Unlock()
	// The user may have moved the file away.
	if err := os.Rename(f.path, partPath(f.path, f.number)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	f.number++
	file, size, err := openTrace(f.path)
	if err != nil {
		return err
	}
	f.close()
	f.current, f.size = file, size
	return errors.Join(file.Chmod(f.mode), f.begin(), f.prune())
}

func (f *files) prune() error {
	if f.bounds.Files == 0 {
		return nil
	}
	parts, err := findParts(f.path)
	for _, old := range parts[:max(0, len(parts)+1-f.bounds.Files)] {
		if isRecording(old.path) || strings.HasSuffix(old.path, ".gz") {
			err = errors.Join(err, os.Remove(old.path))
		}
	}
	return err
}

// open returns a file by its number, whether or not it has been renamed yet.
func (f *files) open(number int) (*os.File, error) {
	f.renaming.RLock()
	defer f.renaming.RUnlock()
	if f.path == "" {
		return nil, os.ErrNotExist
	} else if number == f.number {
		return os.Open(f.path)
	}
	return os.Open(partPath(f.path, number))
}
