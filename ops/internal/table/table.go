// Package table makes a job of each row of a table, and writes the table again with the answers.
// It reads and writes CSV, TSV, Parquet and flat JSON lines, a row at a time.
package table

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"iter"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/s1q/s1q/ops/internal/jobfile"
)

// row has a cell for each column that was known when it was read.
type row struct {
	line   int // or its number, in a format without lines
	cells  []cell
	fault  string // why it can be no job
	native any    // as its format holds it, where cells would lose something
}

func (r row) cell(column int) cell {
	if column < 0 || column >= len(r.cells) {
		return cell{}
	}
	return r.cells[column]
}

// source reads one file, as often as it is asked to.
type source interface {
	// header is complete once rows has been read to the end.
	header() []string
	rows() iter.Seq2[row, error]
}

// table is a file that has been read through once, so that what would stop a run is known before it starts.
type table struct {
	source
	file    jobfile.File
	count   int
	columns []column
}

// column is what that reading found.
type column struct {
	name             string
	kind             kind // that all its cells fit
	filled, pictures int
	decimalComma     bool
}

// open finds a header by the names that it must have.
func open(ctx context.Context, file jobfile.File, names []string, maxBytes int) (*table, error) {
	t := &table{file: file}
	var err error
	if t.source, err = sourceOf(file, names, maxBytes); err != nil {
		return nil, fmt.Errorf("%s: %w", file.Name, err)
	}
	for r, err := range t.read(ctx) {
		if err != nil {
			return nil, err
		}
		t.count++
		t.survey(r)
	}
	t.survey(row{})
	return t, nil
}

func (t *table) read(ctx context.Context) iter.Seq2[row, error] {
	return func(yield func(row, error) bool) {
		for r, err := range t.rows() {
			if err != nil {
				err = fmt.Errorf("%s: %w", t.file.Name, err)
			} else {
				err = ctx.Err()
			}
			if !yield(r, err) || err != nil {
				return
			}
		}
	}
}

func (t *table) survey(r row) {
	for _, name := range t.header()[len(t.columns):] {
		t.columns = append(t.columns, column{name: name})
	}
	for i, c := range r.cells {
		seen := &t.columns[i]
		if seen.kind = seen.kind.with(c.narrowest()); c.isBlank() {
			continue
		}
		if seen.filled++; c.picture() != "" {
			seen.pictures++
		}
		seen.decimalComma = seen.decimalComma || c.kind == untyped && len(c.text) < longestNumber && withDecimalComma.MatchString(c.text)
	}
}

func sourceOf(file jobfile.File, names []string, maxBytes int) (source, error) {
	input, err := file.Open()
	if err != nil {
		return nil, err
	}
	defer input.Close()
	start, err := io.ReadAll(io.LimitReader(input, 4))
	if err != nil {
		return nil, err
	} else if string(start) == "PAR1" {
		return &parquetFile{file: file}, nil
	}
	const longestHead = 256 << 10
	text, err := jobfile.OpenText(io.MultiReader(bytes.NewReader(start), input))
	if err != nil {
		return nil, err
	}
	head, err := io.ReadAll(io.LimitReader(text, longestHead))
	if err != nil {
		return nil, err
	} else if jobfile.StartsWithObject(head) || jsonName.MatchString(file.Name) && bytes.Contains(head, []byte("{")) {
		return &jsonLines{file: file, maxBytes: maxBytes, places: map[string]int{}}, nil
	}
	return findHeader(file, head, names)
}

// plain is the form in which names are compared: as people type them, "Due Date" is "due_date".
func plain(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) || r == '_' || r == '-' {
			return -1
		}
		return unicode.ToLower(r)
	}, norm.NFC.String(name))
}

// matches returns the places of the names that are this one exactly or, without any, in its plain form.
func matches(names []string, name string) (places []int) {
	for _, form := range []func(string) string{func(text string) string { return text }, plain} {
		wanted := form(name)
		for i := range names {
			if form(names[i]) == wanted && wanted != "" {
				places = append(places, i)
			}
		}
		if places != nil {
			break
		}
	}
	return places
}

// find returns the place of a column.
func (t *table) find(name string) (int, error) {
	switch places := matches(t.header(), name); len(places) {
	case 0:
		return 0, fmt.Errorf("%s: %w", t.file.Name, noColumn(name, t.header()))
	case 1:
		return places[0], nil
	default:
		return 0, fmt.Errorf("%s: columns %d and %d are both called %.48q; rename one", t.file.Name, places[0]+1, places[1]+1, name)
	}
}

func noColumn(name string, header []string) error {
	return fmt.Errorf("no column is called %.48q; the columns are %s", name, listed(header))
}

func listed(names []string) string {
	const shown = 20
	var quoted []string
	for _, name := range names[:min(shown, len(names))] {
		quoted = append(quoted, fmt.Sprintf("%.48q", name))
	}
	if len(names) > shown {
		quoted = append(quoted, fmt.Sprintf("and %d more", len(names)-shown))
	}
	return strings.Join(quoted, ", ")
}

// distinct names the columns for a format in which each needs a name of its own.
func distinct(names []string) []string {
	var out []string
	for i, name := range names {
		if name == "" {
			name = "column_" + strconv.Itoa(i+1)
		}
		for slices.Contains(out, name) || name != names[i] && slices.Contains(names, name) {
			name += "_" + strconv.Itoa(i+1)
		}
		out = append(out, name)
	}
	return out
}
