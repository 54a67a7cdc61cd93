package jobfile

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/s1q/s1q/messages"
)

// Output is a file of results, one a line in the order of their jobs, which is all that resuming
// needs: its lines are the first jobs' results.
//
// A resumed run that replaces a line writes to a copy, which takes the file's place once it has as
// many lines. Until then the results are the copy's lines and the rest of the file's, and whoever
// opens or closes the file joins them. So kill -9 loses none, and none is held in memory.
type Output struct {
	path   string
	file   *lockedFile
	lines  int      // that earlier runs wrote whole
	size   int64    // of those
	models []string // that gave them

	written int   // lines of this run, counting those that it kept
	passed  int64 // bytes of the earlier lines that they stand for
	copy    *lockedFile
	cut     bool // nothing follows the whole lines
}

// AsideEnding marks a file that is to replace the one without it.
const AsideEnding = ".resuming"

// ErrOutputExists keeps results from being overwritten.
var ErrOutputExists = errors.New("is not empty")

type lockedFile struct {
	*os.File
	lock *flock.Flock
}

func (f *lockedFile) Close() error { return errors.Join(f.File.Close(), f.lock.Close()) }

func openLocked(path string, flag int, mode os.FileMode) (*lockedFile, error) {
	opened, err := os.OpenFile(path, flag|os.O_RDWR|os.O_APPEND, mode)
	if err != nil {
		return nil, err
	}
	file := &lockedFile{opened, flock.New(path)}
	if info, err := opened.Stat(); err != nil || !info.Mode().IsRegular() {
		return file, nil //nolint:nilerr // many runs may write to one terminal
	}
	if locked, err := file.lock.TryLock(); err == nil && !locked {
		return nil, errors.Join(fmt.Errorf("another run is writing to %s", path), file.Close())
	}
	return file, nil
}

// OpenOutput opens or creates a file of results. Unless resume is set, it must be empty.
func OpenOutput(path string, resume bool) (*Output, error) {
	file, err := openLocked(path, os.O_CREATE, 0o600) // results repeat the options, which are read off screens
	if err != nil {
		return nil, err
	}
	o := &Output{path: path, file: file}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		o.path = target
	}
	switch info, statErr := file.Stat(); {
	case statErr != nil:
		err = statErr
	case info.Size() == 0:
		o.cut = true
		_ = os.Remove(o.path + AsideEnding) // the copy of a file that was removed
	case !resume:
		err = fmt.Errorf("%s %w", path, ErrOutputExists)
	default:
		if err = o.survey(); err == nil {
			err = o.recover()
		}
	}
	if err != nil {
		return nil, errors.Join(err, o.file.Close())
	}
	return o, nil
}

// wholeLines calls use for each line of a file until it returns false, and returns what follows the last.
func wholeLines(file *lockedFile, use func(line []byte) bool) (rest []byte, err error) {
	lines := bufio.NewReaderSize(io.NewSectionReader(file, 0, 1<<62), bufferBytes)
	for {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return line, nil
		} else if err != nil || !use(line) {
			return nil, err
		}
	}
}

func (o *Output) survey() error {
	o.lines, o.size, o.models = 0, 0, nil
	rest, err := wholeLines(o.file, func(line []byte) bool {
		o.lines, o.size = o.lines+1, o.size+int64(len(line))
		var model string
		if named, isAnswer := bytes.CutPrefix(line, []byte(`{"model":`)); isAnswer && json.NewDecoder(bytes.NewReader(named)).Decode(&model) == nil {
			if model = withoutAdapter(model); model != "" && !slices.Contains(o.models, model) {
				o.models = append(o.models, model)
			}
		}
		return true
	})
	if err == nil && !beginsResult(rest) {
		err = fmt.Errorf("line %d of %s is not a result", o.lines+1, o.path)
	}
	return err
}

// beginsResult guards against truncating some other file that was named by mistake.
func beginsResult(text []byte) bool {
	for _, opening := range []string{`{"model":"`, `{"detail":"`} {
		shared := min(len(text), len(opening))
		if string(text[:shared]) == opening[:shared] {
			return !json.Valid(text) || bytes.Contains(text, []byte(`"x_s1q":{`))
		}
	}
	return false
}

// recover joins the copy that a killed run left.
func (o *Output) recover() (err error) {
	if o.copy, err = openLocked(o.path+AsideEnding, 0, 0); errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var lines int
	var size int64
	_, err = wholeLines(o.copy, func(line []byte) bool { lines, size = lines+1, size+int64(len(line)); return true })
	_, skipErr := wholeLines(o.file, func(line []byte) bool {
		if lines--; lines >= 0 {
			o.passed += int64(len(line))
		}
		return lines > 0
	})
	if err = errors.Join(err, skipErr); err != nil {
		return errors.Join(err, o.copy.Close())
	}
	if err = o.copy.Truncate(size); err == nil {
		err = o.join()
	}
	if o.passed = 0; err != nil {
		return err
	}
	return o.survey()
}

// join completes the copy with the earlier lines that it has not reached, and makes it the file.
func (o *Output) join() error {
	joined := o.copy
	o.copy = nil
	_, err := io.Copy(joined, io.NewSectionReader(o.file, o.passed, o.size-o.passed))
	if err = errors.Join(err, joined.Sync()); err == nil {
		err = os.Rename(o.path+AsideEnding, o.path)
	}
	if err != nil {
		return errors.Join(err, joined.Close())
	}
	former := o.file
	o.file, o.cut = joined, true
	return former.Close()
}

// earlier returns a function that gives the lines of earlier runs in turn, and then nil. It must
// be called for each line before that is written.
func (o *Output) earlier() func() ([]byte, error) {
	lines := bufio.NewReaderSize(io.NewSectionReader(o.file, 0, o.size), bufferBytes)
	left := o.lines
	return func() ([]byte, error) {
		if left--; left < 0 {
			return nil, nil
		}
		return lines.ReadBytes('\n')
	}
}

// put writes the next line, in place of an earlier one unless that is nil.
func (o *Output) put(line, earlier []byte) (err error) {
	if earlier == nil {
		_, err = o.Write(line)
		return err
	}
	if o.copy == nil && !bytes.Equal(line, earlier) {
		err = o.startCopy()
	}
	if o.copy != nil && err == nil {
		_, err = o.copy.Write(line)
	}
	if err != nil {
		if o.copy != nil { // it may end in half a line, which the next run mends
			err, o.copy = errors.Join(err, o.copy.Close()), nil
		}
		return err
	}
	if o.written, o.passed = o.written+1, o.passed+int64(len(earlier)); o.copy != nil && !o.Behind() {
		return o.join()
	}
	return nil
}

func (o *Output) startCopy() error {
	info, err := o.file.Stat()
	if err == nil {
		o.copy, err = openLocked(o.path+AsideEnding, os.O_CREATE|os.O_TRUNC, info.Mode().Perm())
	}
	if err == nil {
		_, err = io.Copy(o.copy, io.NewSectionReader(o.file, 0, o.passed))
	}
	return err
}

// Write adds a line after the whole ones.
func (o *Output) Write(line []byte) (int, error) {
	if !o.cut {
		if err := o.file.Truncate(o.size); err != nil {
			return 0, err
		}
		o.cut = true
	}
	return o.file.Write(line)
}

// Behind reports whether the file has results of earlier runs that this one has not come to.
func (o *Output) Behind() bool { return o.written < o.lines }

// Clear drops the results of earlier runs.
func (o *Output) Clear() error {
	first, err := o.earlier()()
	if err == nil && !beginsResult(first) {
		return fmt.Errorf("%s holds something other than results", o.path)
	}
	o.lines, o.size, o.models, o.cut = 0, 0, nil, true
	return errors.Join(err, o.file.Truncate(0))
}

// Touch sets the file's time to now.
func (o *Output) Touch() error { return os.Chtimes(o.path, time.Time{}, time.Now()) }

// Close keeps the earlier results that the run did not come to.
func (o *Output) Close() (err error) {
	if o.copy != nil {
		err = o.join()
	}
	return errors.Join(err, o.file.Close())
}

// withoutAdapter leaves out which of a model's two adapters answered.
func withoutAdapter(model string) string {
	return strings.TrimSuffix(strings.TrimSuffix(model, ":text"), ":multimodal")
}

// ErrOtherModel keeps one file from passing two models' answers off as one's.
var ErrOtherModel = errors.New("another model answers now")

// checkModel refuses a result whose model is new to a file that has earlier answers.
func (o *Output) checkModel(result *messages.Result) error {
	if model := withoutAdapter(result.Model); model != "" && len(o.models) > 0 && !slices.Contains(o.models, model) {
		return fmt.Errorf("cannot resume: %s holds the answers of %s, and %w, %s", o.path, strings.Join(o.models, " and "), ErrOtherModel, model)
	}
	return nil
}
