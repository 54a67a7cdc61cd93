package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/s1q/s1q/ops/internal/jobfile"
	"github.com/s1q/s1q/ops/internal/table"
)

// openOutput gives a run the place for its results: the --output file, or else out unless that is nil.
func (in *input) openOutput(ctx context.Context, flags jobFlags, out io.Writer) (closeOutput func() error, err error) {
	for _, file := range append([]jobfile.File{{Name: flags.questions}}, in.Files...) {
		if sameFile(file.Name, flags.output) && isRegular(flags.output) {
			return nil, wrongCall("--output would overwrite %s", file.Name)
		}
	}
	switch {
	case flags.output == "" && out == nil:
		return func() error { return nil }, nil
	case in.tables != nil:
		return in.openTable(ctx, flags, out)
	case flags.output == "":
		in.Output = out
		return func() error { return nil }, nil
	}
	output, err := jobfile.OpenOutput(flags.output, flags.resume)
	if err != nil {
		return nil, outputError(err)
	}
	in.Output = output
	return output.Close, nil
}

func (in *input) openTable(ctx context.Context, flags jobFlags, out io.Writer) (closeOutput func() error, err error) {
	layout, err := in.tables.Layout(flags.output, flags.answers)
	if err != nil {
		return nil, wrongCallError{err}
	}
	if flags.output == "" {
		if isTerminal(out) {
			out = printingWriter{out}
		}
		writer := layout.NewWriter(out)
		in.Show = writer.Write
		return writer.Close, nil
	}
	if _, absent := os.Stat(flags.output); absent == nil && !isRegular(flags.output) {
		return nil, wrongCall("--output: %s is not a file; without --output, the table goes to standard output", flags.output)
	}
	output, err := layout.Create(flags.output, flags.resume)
	if err != nil {
		return nil, outputError(err)
	}
	in.Output, in.Show = output.Results, output.Write
	if err := in.AllowCorrections(ctx); err != nil {
		return nil, errors.Join(err, output.Close())
	}
	return output.Close, nil
}

func outputError(err error) error {
	if errors.Is(err, jobfile.ErrOutputExists) {
		return wrongCall("--output: %w; add --resume to go on from it, or remove it", err)
	}
	return wrongCall("--output: %w", err)
}

func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// resultsOf returns the file with the results of a run, which for a table lies beside its output.
func resultsOf(output string) string {
	if beside := table.ResultsPath(output); isRegular(beside) {
		return beside
	}
	return output
}

// printingWriter keeps a table's cells from driving a terminal.
type printingWriter struct{ terminal io.Writer }

func (w printingWriter) Write(text []byte) (int, error) {
	_, err := io.WriteString(w.terminal, printable(strings.NewReplacer("\r\n", "\n", "\uFEFF", "").Replace(string(text))))
	return len(text), err
}
