package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/s1q/s1q/ops/internal/jobfile"
	"github.com/s1q/s1q/ops/internal/recording"
	"github.com/s1q/s1q/ops/internal/table"
)

// inputFlags say how a command's files become jobs.
type inputFlags struct {
	image string

	questions, episode string
	state, labels      []string
	labelled           bool
}

const tablesHelp = `With --questions and --state, a FILE is a table: CSV, TSV, Parquet or flat JSON lines. Each row is
asked those questions. See docs/tables.md.`

func (f *inputFlags) addTo(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&f.image, "image", "", "a PNG, JPEG or WebP `file` to use as the state of every job")
	flags.StringVar(&f.questions, "questions", "", "a JSON `file` of the questions to ask about each row of a table")
	flags.StringSliceVar(&f.state, "state", nil, "the table's `columns` that the model sees, with commas between; one may name picture files")
	flags.StringVar(&f.episode, "episode", "", "the table's `column` that names each row's episode")
}

// addLabelsTo is for a command that reads the right answers too.
func (f *inputFlags) addLabelsTo(command *cobra.Command) {
	f.labelled = true
	command.Flags().StringArrayVar(&f.labels, "label", nil, "the table's `column` of right answers, if it is not named as the question; with several questions, QUESTION=COLUMN")
}

func (f *inputFlags) check() error {
	switch isTable := f.questions != ""; {
	case isTable && len(f.state) == 0:
		return wrongCall("--questions needs --state, the table's column to ask about")
	case !isTable && (f.state != nil || f.episode != "" || f.labels != nil):
		return wrongCall("--state, --episode and --label name a table's columns, and need --questions, the file of questions to ask about each row")
	case isTable && f.image != "":
		return wrongCall("--image does not go with a table; name a column of picture files in --state")
	}
	return nil
}

// input is a run that can read a command's files.
type input struct {
	jobfile.Run
	tables *table.Input // nil for files of jobs
}

// openInput is for a command that writes no results.
func (a *app) openInput(command *cobra.Command, paths []string, flags inputFlags) (jobfile.Run, error) {
	in, err := a.readInput(command, paths, flags)
	if err != nil {
		return jobfile.Run{}, err
	}
	return in.Run, nil
}

// readInput finds what is wrong with the files as a whole, before any model is loaded.
func (a *app) readInput(command *cobra.Command, paths []string, flags inputFlags) (in *input, err error) {
	if err := flags.check(); err != nil {
		return nil, err
	}
	in = &input{Run: jobfile.Run{Limits: a.limits()}}
	if in.Files, err = findJobFiles(paths, command.InOrStdin()); err != nil {
		return nil, err
	} else if flags.questions != "" {
		return in, in.openTables(command.Context(), flags)
	}
	if in.Screenshot, err = readScreenshot(flags.image, in.Limits.ImageBytes); err == nil {
		err = in.CheckFiles(command.Context())
	}
	if err == nil && flags.labelled {
		err = in.ReadFeedback(command.Context())
	}
	return in, err
}

func (in *input) openTables(ctx context.Context, flags inputFlags) error {
	options := table.Options{Episode: flags.episode, Labelled: flags.labelled, Labels: flags.labels, Limits: in.Limits}
	for _, name := range flags.state {
		options.State = append(options.State, strings.TrimSpace(name))
	}
	file, err := findJobFile(flags.questions)
	if err != nil {
		return fmt.Errorf("--questions: %w", err)
	}
	if options.Questions, err = table.ReadQuestions(file, in.Limits); err != nil {
		return wrongCall("--questions: %w", err)
	}
	if in.tables, err = table.Open(ctx, in.Files, options); err == nil {
		in.Files = in.tables.Files()
	}
	return err
}

// findJobFiles puts a recording's earlier parts before it, unless they are named too.
func findJobFiles(paths []string, stdin io.Reader) (files []jobfile.File, err error) {
	for _, path := range paths {
		if path == "-" {
			files = append(files, jobfile.Stream("standard input", stdin))
			continue
		}
		file, err := findJobFile(path)
		var parts []string
		if err == nil && file.Size > 0 {
			parts, err = recording.EarlierParts(path)
		}
		if err != nil {
			return nil, err
		}
		for _, part := range parts {
			if slices.ContainsFunc(paths, func(named string) bool { return sameFile(named, part) }) {
				continue
			}
			earlier, err := findJobFile(part)
			if err != nil {
				return nil, err
			}
			files = append(files, earlier)
		}
		files = append(files, file)
	}
	return files, nil
}

func findJobFile(path string) (jobfile.File, error) {
	file := jobfile.File{Name: path, Open: func() (io.ReadCloser, error) { return os.Open(path) }}
	switch info, err := os.Stat(path); {
	case err != nil:
		return file, wrongCall("cannot read %s: %w", path, errors.Unwrap(err))
	case info.IsDir():
		return file, wrongCall("%s is a folder; name the files of jobs in it", path)
	case !info.Mode().IsRegular():
	case isPicture(path):
		return file, wrongCall("%s is a picture; give it with --image, beside a file of questions", path)
	default:
		if file.Folder, file.Size = filepath.Dir(path), info.Size(); file.Size > 0 {
			file.Open = func() (io.ReadCloser, error) { return openStart(path, info.Size()) }
		}
	}
	return file, nil
}

// openStart leaves out what is added to a file later. A gateway records the jobs that are sent from its own
// recording too, so that would have no end.
func openStart(path string, size int64) (io.ReadCloser, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return struct {
		*io.SectionReader
		io.Closer
	}{io.NewSectionReader(file, 0, size), file}, nil
}

func sameFile(a, b string) bool {
	first, err := os.Stat(a)
	second, otherErr := os.Stat(b)
	return err == nil && otherErr == nil && os.SameFile(first, second)
}

// isPicture leaves a file that cannot be read to whoever reads the jobs, which will say why.
func isPicture(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, 32))
	return strings.HasPrefix(http.DetectContentType(start), "image/")
}

func readScreenshot(path string, limit int) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, wrongCall("--image: %w", err)
	}
	defer file.Close()
	image, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	switch {
	case err != nil:
		return nil, wrongCall("--image: %w", err)
	case len(image) == 0:
		return nil, wrongCall("--image: %s is empty", path)
	case len(image) > limit:
		return nil, wrongCall("--image: %s is over limits.image_body, %d bytes", path, limit)
	}
	return image, nil
}
