package table

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/s1q/s1q/ops/internal/jobfile"
)

// dialect is how a file of CSV or TSV was saved.
type dialect struct {
	delimiter     rune
	byteOrderMark bool
	crlf          bool
}

const (
	byteOrderMark = "\uFEFF"
	noDelimiter   = '\x1f' // for a table of one column, in which a comma is text
)

// delimited is a file of CSV or TSV.
type delimited struct {
	dialect
	file       jobfile.File
	names      []string
	headerLine int
	widest     int  // that a row may be: past the header only if most rows end in a delimiter
	crOnly     bool // as old Macs end lines
	padded     bool // a space follows each delimiter
	lazy       bool // some cell has a quote inside, and none around it
	unquoted   bool // quotes are text like any other, as in most TSV
}

var lineEnd = regexp.MustCompile("\r\n|\r|\n")

// findHeader takes for the header the widest of the first lines that have the most of the names.
// What stands above it is a title.
func findHeader(file jobfile.File, head []byte, names []string) (*delimited, error) {
	const mostTitleLines = 50
	end := string(lineEnd.Find(head))
	d := &delimited{file: file, crOnly: end == "\r"}
	d.byteOrderMark, d.crlf = bytes.HasPrefix(head, []byte(byteOrderMark)), end == "\r\n"
	lines := lineEnd.Split(strings.TrimPrefix(string(head), byteOrderMark), mostTitleLines+1)
	var best [2]int
	for number, line := range lines[:min(len(lines), mostTitleLines)] {
		// A name may go on in the next line.
		for _, more := range lines[number+1 : min(number+4, len(lines))] {
			if strings.Count(line, `"`)%2 == 1 {
				line += "\n" + more
			}
		}
		for _, delimiter := range []rune{noDelimiter, ',', ';', '\t', '|'} {
			trial := delimited{dialect: dialect{delimiter: delimiter}, lazy: true, padded: delimiter != '\t' && strings.Count(line, string(delimiter)+" ") > strings.Count(line, string(delimiter))/2}
			record, _ := trial.reader(strings.NewReader(line)).Read() // an empty line has no cells
			score := scoreHeader(record, names)
			if score[0] == 0 && best[1] > 1 {
				continue // without the names, the first line of several cells is the best guess
			}
			if slices.Compare(score[:], best[:]) > 0 {
				best, d.delimiter, d.padded, d.names, d.headerLine = score, delimiter, trial.padded, record, number+1
			}
		}
	}
	if d.names == nil {
		return nil, errors.New("it is empty")
	} else if slices.ContainsFunc(d.names, isNotText) {
		return nil, notText(d.headerLine)
	}
	for _, name := range names {
		if matches(d.names, name) == nil {
			return nil, noColumn(name, d.names)
		}
	}
	return d, d.survey()
}

// scoreHeader counts the names that a line has, and its cells that hold anything.
func scoreHeader(record, names []string) (score [2]int) {
	for _, name := range names {
		score[0] += min(1, len(matches(record, name)))
	}
	for _, text := range record {
		score[1] += min(1, len(strings.TrimSpace(text)))
	}
	return score
}

func isNotText(text string) bool { return !utf8.ValidString(text) }

func notText(line int) error {
	return fmt.Errorf(`line %d is not UTF-8; save the table as "CSV UTF-8"`, line)
}

func (d *delimited) header() []string { return d.names }

func (d *delimited) reader(input io.Reader) *csv.Reader {
	reader := csv.NewReader(input)
	reader.Comma, reader.FieldsPerRecord, reader.LazyQuotes, reader.TrimLeadingSpace = d.delimiter, -1, d.lazy, d.padded
	return reader
}

// survey reads strictly once, since a lenient reader lets an open quote swallow the rows after it.
func (d *delimited) survey() error {
	var lazy bool
	widths := map[int]int{} // how many rows have each
	for r, err := range d.records() {
		broken, isBroken := errors.AsType[*csv.ParseError](err)
		switch {
		case err == nil:
			if r.line > d.headerLine && slices.ContainsFunc(r.texts, isFilled) {
				widths[len(r.texts)]++
			}
		case !isBroken:
			return err
		case errors.Is(err, csv.ErrBareQuote):
			lazy = true
		case d.delimiter == '\t':
			d.unquoted = true
			return d.survey()
		default:
			return fmt.Errorf(`line %d: a cell starts with a quote and does not end with one; inside quotes, write a quote as ""`, broken.StartLine+d.headerLine-1)
		}
	}
	d.lazy, d.widest = lazy, len(d.names)
	for _, width := range slices.Sorted(maps.Keys(widths)) {
		if width > d.widest && widths[width] > widths[d.widest] {
			d.widest = width
		}
	}
	return nil
}

type record struct {
	line  int
	texts []string
}

// records yields the header, and all that follows it. It can go on after a *csv.ParseError.
func (d *delimited) records() iter.Seq2[record, error] {
	return func(yield func(record, error) bool) {
		input, err := d.file.Open()
		if err != nil {
			yield(record{}, err)
			return
		}
		defer input.Close()
		lines, err := d.fromHeader(input)
		if err != nil {
			yield(record{}, err)
			return
		}
		reader := d.reader(lines)
		for r := (record{line: d.headerLine - 1}); ; {
			if d.unquoted {
				r.texts, err = splitLine(lines)
				r.line++
			} else if r.texts, err = reader.Read(); err == nil {
				r.line, _ = reader.FieldPos(0)
				r.line += d.headerLine - 1
			}
			if errors.Is(err, io.EOF) || !yield(r, err) {
				return
			}
		}
	}
}

func (d *delimited) fromHeader(input io.Reader) (*bufio.Reader, error) {
	lines, err := jobfile.OpenText(input)
	if err != nil {
		return nil, err
	}
	if d.crOnly {
		lines = bufio.NewReader(crAsLF{lines})
	}
	if d.byteOrderMark {
		_, err = lines.Discard(len(byteOrderMark))
	}
	for line := 1; line < d.headerLine && err == nil; line++ {
		_, err = lines.ReadString('\n')
	}
	return lines, err
}

func splitLine(lines *bufio.Reader) ([]string, error) {
	line, err := lines.ReadString('\n')
	if line == "" || err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return strings.Split(strings.TrimRight(line, "\r\n"), "\t"), nil
}

type crAsLF struct{ io.Reader }

func (r crAsLF) Read(out []byte) (int, error) {
	count, err := r.Reader.Read(out)
	copy(out, bytes.ReplaceAll(out[:count], []byte("\r"), []byte("\n")))
	return count, err
}

// rows leaves out empty ones, and the header wherever joined files repeat it.
func (d *delimited) rows() iter.Seq2[row, error] {
	return func(yield func(row, error) bool) {
		for r, err := range d.records() {
			if err == nil && slices.ContainsFunc(r.texts, isNotText) {
				err = notText(r.line)
			}
			if err != nil {
				yield(row{}, err)
				return
			}
			r.texts[0] = strings.TrimPrefix(r.texts[0], byteOrderMark)
			isHeader := r.line == d.headerLine || len(d.names) > 1 && slices.Equal(r.texts, d.names)
			if !isHeader && slices.ContainsFunc(r.texts, isFilled) && !yield(d.rowOf(r), nil) {
				return
			}
		}
	}
}

func isFilled(text string) bool { return strings.Trim(text, " \t\r\n\u00a0\x1a") != "" }

func (d *delimited) rowOf(r record) row {
	width := len(d.names)
	out := row{line: r.line, cells: make([]cell, width)}
	if len(r.texts) > d.widest || len(r.texts) > width && slices.ContainsFunc(r.texts[width:], isFilled) {
		out.fault = fmt.Sprintf("the row has %d cells and the header %d; put quotes around a cell that holds %q", len(r.texts), width, string(d.delimiter))
		r.texts[width-1] = strings.Join(r.texts[width-1:], string(d.delimiter))
	}
	for i := range out.cells {
		if out.cells[i].kind = untyped; i < len(r.texts) {
			out.cells[i].text = withoutApostrophe(r.texts[i])
		}
	}
	return out
}

// delimitedWriter writes a row at once, so that the file can be watched as it grows.
type delimitedWriter struct {
	csv          *csv.Writer
	decimalComma bool
}

func newDelimitedWriter(out io.Writer, d dialect, columns []column) (*delimitedWriter, error) {
	if d.byteOrderMark {
		if _, err := io.WriteString(out, byteOrderMark); err != nil {
			return nil, err
		}
	}
	w := &delimitedWriter{csv: csv.NewWriter(out)}
	w.csv.Comma, w.csv.UseCRLF = cmp.Or(d.delimiter, ','), d.crlf
	var header []cell
	for _, c := range columns {
		header = append(header, cell{text, c.name})
		w.decimalComma = w.decimalComma || c.decimalComma && d.delimiter == ';'
	}
	return w, w.write(row{cells: header})
}

func (w *delimitedWriter) write(r row) error {
	texts := make([]string, len(r.cells))
	for i, c := range r.cells {
		if texts[i] = inert(c.spelled()); c.kind == float && w.decimalComma {
			texts[i] = strings.Replace(c.text, ".", ",", 1)
		}
	}
	_ = w.csv.Write(texts) // Error tells of it
	w.csv.Flush()
	return w.csv.Error()
}

func (w *delimitedWriter) close() error { return nil }

// signedNumber is an amount as people write it, with its separators and perhaps a currency or a percent sign.
var signedNumber = regexp.MustCompile(`^(?:[-+]\p{Sc}?[\d.,]*|-\d{1,3}(?:[ \x{a0}\x{202f}']\d{3})+(?:[.,]\d+)?)(?:[eE][-+]?\d+)?\s?[%\p{Sc}]?\s*$`)

// inert puts an apostrophe before text that a spreadsheet would run as a formula.
func inert(text string) string {
	start := strings.TrimLeft(text, " \t\r\n")
	if start == "" || !strings.ContainsRune("=+-@", rune(start[0])) || signedNumber.MatchString(start) {
		return text
	}
	return "'" + text
}

// withoutApostrophe undoes inert, so that an output gives the jobs of its input.
func withoutApostrophe(text string) string {
	if rest, has := strings.CutPrefix(text, "'"); has && inert(rest) == text {
		return rest
	}
	return text
}
