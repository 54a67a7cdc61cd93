package table

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/ops/internal/jobfile"
)

// ResultsPath names the file beside a table of answers that has its whole results.
func ResultsPath(path string) string { return path + ".results" }

// Output is a table of answers in a file. Only its results are resumed: the table is written anew
// from them and the input, and replaces the earlier one once it has as many rows.
type Output struct {
	Results *jobfile.Output

	path   string
	file   *os.File
	aside  bool // the file is not at the path yet
	writer *Writer
}

// Create opens the table and its results. Unless resume is set, the table must be new or empty.
func (l *Layout) Create(path string, resume bool) (o *Output, err error) {
	results := ResultsPath(path)
	mode, err := checkEarlier(path, results, resume)
	if err != nil {
		return nil, err
	}
	o = &Output{path: path}
	if o.Results, err = jobfile.OpenOutput(results, true); err != nil {
		return nil, err
	}
	if !resume {
		err = o.Results.Clear() // their table was removed, so as to start again
	}
	if target, notThere := filepath.EvalSymlinks(path); notThere == nil {
		o.path = target
	}
	name := o.path
	if o.aside = o.Results.Behind(); o.aside {
		name += jobfile.AsideEnding
	} else {
		_ = os.Remove(name + jobfile.AsideEnding) // which a killed run may have left
	}
	if err == nil {
		o.file, err = os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	}
	if err != nil {
		return nil, errors.Join(err, o.Results.Close())
	}
	o.writer = l.NewWriter(o.file)
	return o, nil
}

// checkEarlier refuses to replace a table that holds more than its input and its results could give again.
func checkEarlier(path, resultsPath string, resume bool) (mode os.FileMode, err error) {
	const lag = 5 * time.Second // of a row behind its result
	table, err := os.Stat(path)
	if errors.Is(err, os.ErrNotExist) {
		return 0o600, nil
	} else if err != nil {
		return 0, err
	}
	results, err := os.Stat(resultsPath)
	switch hasResults := err == nil && results.Size() > 0; {
	case table.Size() == 0 && (resume || !hasResults):
	case !resume:
		return 0, fmt.Errorf("%s %w", path, jobfile.ErrOutputExists)
	case !hasResults:
		return 0, fmt.Errorf("%s cannot be resumed without %s, which was written beside it", path, resultsPath)
	case table.ModTime().Sub(results.ModTime()) > lag:
		return 0, fmt.Errorf("%s was changed after s1q wrote it, and resuming would undo that; correct rows in the input, and rename this file", path)
	}
	return table.Mode().Perm(), nil
}

// Write takes a row whose result has been written to Results.
func (o *Output) Write(entry jobfile.Entry, result *messages.Result) error {
	err := o.writer.Write(entry, result)
	if err == nil && !o.writer.layout.isParquet() { // which cannot be read before it is closed
		err = o.replace()
	}
	return err
}

func (o *Output) replace() error {
	if !o.aside || o.Results.Behind() {
		return nil
	}
	o.aside = false
	return errors.Join(o.Results.Touch(), os.Rename(o.file.Name(), o.path))
}

// Close leaves the earlier table in place if the run did not get as far.
func (o *Output) Close() error {
	err := errors.Join(o.writer.Close(), o.file.Close())
	if err == nil {
		err = o.replace()
	}
	if o.aside {
		err = errors.Join(err, os.Remove(o.file.Name()))
	} else {
		err = errors.Join(err, o.Results.Touch())
	}
	return errors.Join(err, o.Results.Close())
}
