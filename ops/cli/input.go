package cli

import (
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/s1q/s1q/ops/internal/jobfile"
	"github.com/s1q/s1q/ops/internal/recording"
)

// inputFlags say how a command's files become jobs.
type inputFlags struct {
	image    string
	labelled bool
}

func (f *inputFlags) addTo(command *cobra.Command) {
	command.Flags().StringVar(&f.image, "image", "", "a PNG, JPEG or WebP `file` to use as the state of every job")
}

// addLabelsTo is for a command that reads the right answers too.
func (f *inputFlags) addLabelsTo(*cobra.Command) { f.labelled = true }

// openInput returns a run that can read the files.
func (a *app) openInput(command *cobra.Command, paths []string, flags inputFlags) (run jobfile.Run, err error) {
	run.Limits = a.limits()
	if run.Files, err = findJobFiles(paths, command.InOrStdin()); err == nil {
		run.Screenshot, err = readScreenshot(flags.image, run.Limits.ImageBytes)
	}
	if err == nil && flags.labelled {
		err = run.ReadFeedback(command.Context())
	}
	return run, err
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
		file.Folder, file.Size = filepath.Dir(path), info.Size()
	}
	return file, nil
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

// runOver is openInput for a command that has no inputFlags yet.
func (a *app) runOver(command *cobra.Command, paths []string, image string) (jobfile.Run, int64, error) {
	run, err := a.openInput(command, paths, inputFlags{image: image})
	return run, 0, err
}
