package recording

import (
	"bytes"
	"errors"
	"fmt"
	"os"

	"github.com/gofrs/flock"
)

const headerStart = `{"type":"header","format":"s1-trace/1"`

type lockedFile struct {
	*os.File
	lock *flock.Flock
}

func (f lockedFile) Close() error { return errors.Join(f.File.Close(), f.lock.Close()) }

// OpenPrivate opens a file that will hold users' screens. Only its owner can read a new one, or
// one that everyone could. A file that was shared with a group alone was shared on purpose.
func OpenPrivate(path string, flag int) (*os.File, error) {
	file, err := os.OpenFile(path, flag, 0o600)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && info.Mode().IsRegular() && info.Mode().Perm()&0o007 != 0 {
		err = file.Chmod(0o600)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// openTrace goes on with an earlier recording, so that a gateway can restart.
func openTrace(path string) (_ lockedFile, size int64, err error) {
	opened, err := OpenPrivate(path, os.O_RDWR|os.O_CREATE|os.O_APPEND)
	if err != nil {
		return lockedFile{}, 0, err
	}
	file := lockedFile{opened, flock.New(path)}
	if locked, err := file.lock.TryLock(); err == nil && !locked {
		return lockedFile{}, 0, errors.Join(fmt.Errorf("another gateway is recording to %s", path), file.Close())
	}
	if size, err = keepWholeLines(opened); err != nil {
		return lockedFile{}, 0, errors.Join(err, file.Close())
	}
	return file, size, nil
}

// keepWholeLines removes a last line that a crash or a full disk cut short, and returns the size that is left.
func keepWholeLines(file *os.File) (int64, error) {
	info, err := file.Stat()
	if err != nil || info.Size() == 0 {
		return 0, err
	}
	block := make([]byte, 64<<10)
	start := block[:min(int64(len(headerStart)), info.Size())]
	if _, err := file.ReadAt(start, 0); err != nil {
		return 0, err
	} else if !bytes.HasPrefix([]byte(headerStart), start) {
		return 0, fmt.Errorf("%s holds something other than a gateway's recording", file.Name())
	}
	for end := info.Size(); end > 0; end -= int64(len(block)) {
		from := max(0, end-int64(len(block)))
		if _, err := file.ReadAt(block[:end-from], from); err != nil {
			return 0, err
		}
		if at := bytes.LastIndexByte(block[:end-from], '\n'); at >= 0 {
			return from + int64(at) + 1, file.Truncate(from + int64(at) + 1)
		}
	}
	return 0, file.Truncate(0)
}
