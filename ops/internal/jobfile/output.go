package jobfile

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/s1q/s1q/messages"
)

// Output is a file of results, one a line in the order of their jobs, which is
// all that resuming needs: its lines are the first jobs' results.
type Output struct {
	file    *os.File
	earlier *bufio.Reader // nil once every earlier result has been read
	lines   int
	size    int64 // of those lines
}

// ErrOutputExists keeps results from being overwritten.
var ErrOutputExists = errors.New("is not empty")

// OpenOutput opens or creates a file of results. Unless resume is set, it must be empty.
func OpenOutput(path string, resume bool) (*Output, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && info.Size() > 0 && !resume {
		err = fmt.Errorf("%s %w", path, ErrOutputExists)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	output := &Output{file: file}
	if info.Size() > 0 {
		output.earlier = bufio.NewReader(file)
	}
	return output, nil
}

// earlierResult returns the next result of an earlier run, or nil after the last. It then removes
// a final line that was only partly written.
func (o *Output) earlierResult() (*messages.Result, error) {
	if o.earlier == nil {
		return nil, nil
	}
	line, err := o.earlier.ReadBytes('\n')
	if errors.Is(err, io.EOF) && beginsResult(line) {
		o.earlier = nil
		return nil, o.file.Truncate(o.size)
	} else if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	o.lines++
	o.size += int64(len(line))
	result, err := messages.DecodeResult(line, messages.JSON)
	if err != nil {
		return nil, fmt.Errorf("line %d of %s: %w", o.lines, o.file.Name(), err)
	}
	return result, nil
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

func (o *Output) Write(lines []byte) (int, error) { return o.file.Write(lines) }

// Close closes the file.
func (o *Output) Close() error { return o.file.Close() }
