package jobfile

import (
	"context"
	"io"
	"iter"

	"github.com/s1q/s1q/messages"
)

// File is an input of a run. It is opened when its turn comes.
type File struct {
	Name string
	// Folder is where the names of picture files start from. Empty means the working folder.
	Folder string
	Open   func() (io.ReadCloser, error)
	// Size is that of a file that can be read again, and 0 for a stream.
	Size int64
	// Table is nil for a file of jobs.
	Table *Table
}

// Table gives the jobs of a file whose rows are none by themselves.
type Table struct {
	Rows    int
	Entries func(context.Context) iter.Seq2[Entry, error]
}

// Stream returns a File that can be read once.
func Stream(name string, input io.Reader) File {
	return File{Name: name, Open: func() (io.ReadCloser, error) { return io.NopCloser(input), nil }}
}

// Entry returns the job that was made of a table's row. A fault, unless it is empty, is its result.
func (f File) Entry(line int, body []byte, fault string) Entry {
	e := Entry{File: f.Name, Line: line, Body: body, folder: f.Folder}
	if fault != "" {
		e.fault = messages.Errorf(messages.CodeInvalid, "%s", fault)
	}
	return e
}

// OpenUntil reads through a pipe, as a read from a terminal or from another program cannot be interrupted.
func (f File) OpenUntil(ctx context.Context) io.ReadCloser {
	reader, writer := io.Pipe()
	release := context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	go func() {
		defer release()
		input, err := f.Open()
		if err == nil {
			defer input.Close()
			_, err = io.Copy(writer, input)
		}
		writer.CloseWithError(err)
	}()
	return reader
}

// Entries yields the jobs of the Files, each taken out of its row.
func (r *Run) Entries(ctx context.Context) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for _, file := range r.Files {
			entries := r.jobsOf(ctx, file)
			if file.Table != nil {
				entries = file.Table.Entries(ctx)
			}
			for entry, err := range entries {
				if !yield(entry, err) {
					return
				}
			}
		}
	}
}

// Count returns how many entries there are, or 0 if that cannot be known beforehand.
func (r *Run) Count(ctx context.Context) (count int) {
	for _, file := range r.Files {
		if file.Table != nil {
			count += file.Table.Rows
			continue
		} else if file.Size == 0 {
			return 0
		}
		for _, err := range r.jobsOf(ctx, file) {
			if count++; err != nil {
				return 0
			}
		}
	}
	return count
}

// CheckFiles returns the error with which a file would start, for those that can be read again.
func (r *Run) CheckFiles(ctx context.Context) error {
	for _, file := range r.Files {
		if file.Size == 0 || file.Table != nil {
			continue
		}
		for _, err := range r.linesOf(ctx, file) {
			if err != nil {
				return err
			}
			break
		}
	}
	return nil
}

func (r *Run) linesOf(ctx context.Context, file File) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		input := file.OpenUntil(ctx)
		defer input.Close()
		Read(file.Name, input, max(r.Limits.TextBytes, r.Limits.ImageBytes))(yield)
	}
}

func (r *Run) jobsOf(ctx context.Context, file File) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		rows, jobs := rowReader{feedback: r.feedback}, 0
		for entry, err := range r.linesOf(ctx, file) {
			if entry.folder = file.Folder; err == nil && !rows.unwrap(&entry) {
				if err = r.feedback.check(entry, file); err == nil {
					continue
				}
			}
			if jobs++; !yield(entry, err) {
				return
			}
		}
		// One of a recording's files may hold only feedback.
		if jobs == 0 && len(r.Files) == 1 {
			yield(Entry{File: file.Name, Line: 1, Body: []byte{}}, nil)
		}
	}
}

// EpisodeName returns a name as it is, or its hash if a subject cannot hold it.
func EpisodeName(given string) string {
	if messages.ValidName(given) {
		return given
	}
	return HashedName(given)
}

// HashedName turns any text into the name of an episode.
func HashedName(text string) string { return "h" + messages.Digest([]byte(text))[:16] }
