package table

import (
	"cmp"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/ops/internal/jobfile"
)

type writer interface {
	write(row) error
	close() error
}

// Layout is the shape of the output: the input's columns, two for each question, and one for errors.
type Layout struct {
	input   *Input
	columns []column
	ending  string // that names its format
}

// Layout takes the format from a path's ending, or else from the input. The names are flags of the
// form QUESTION=NAME.
func (in *Input) Layout(path string, names []string) (*Layout, error) {
	l := &Layout{input: in, columns: slices.Clone(in.columns), ending: strings.ToLower(filepath.Ext(path))}
	if slices.Contains([]string{".xlsx", ".xls", ".ods", ".gz", ".zip", ".zst", ".feather", ".arrow"}, l.ending) {
		return nil, fmt.Errorf("--output: s1q writes no %s files; end the name in .csv, .tsv, .parquet or .jsonl", l.ending)
	}
	given, err := in.options.Questions.assign("answer", names)
	if err != nil {
		return nil, err
	}
	for i, question := range in.options.Questions.list {
		name := cmp.Or(given[i], question.Key)
		if given[i] == "" && in.options.Labelled && l.has(name) {
			name += "_answer"
		}
		answers := column{name: name, kind: text}
		if question.Type == messages.TypeNoul {
			answers.kind = boolean
		}
		for _, c := range []column{answers, {name: name + "_probability", kind: float}} {
			if l.has(c.name) {
				return nil, fmt.Errorf("the table has a column %.48q already; give the answer another name, as in --answer %s", c.name, l.advice(question.Key))
			}
			l.columns = append(l.columns, c)
		}
	}
	errors := "error"
	for l.has(errors) {
		errors = l.columns[len(in.columns)].name + "_" + errors
	}
	l.columns = append(l.columns, column{name: errors, kind: text})
	return l, nil
}

func (l *Layout) has(name string) bool {
	return slices.ContainsFunc(l.columns, func(c column) bool { return plain(c.name) == plain(name) })
}

func (l *Layout) advice(key string) string {
	name := "predicted_" + key
	for l.has(name) {
		name = "new_" + name
	}
	if len(l.input.options.Questions.list) > 1 {
		return key + "=" + name
	}
	return name
}

func (l *Layout) isParquet() bool { return l.ending == ".parquet" || l.ending == ".pq" }

func (l *Layout) newWriter(out io.Writer) (writer, error) {
	from := l.input.tables[0].source
	_, fromJSON := from.(*jsonLines)
	var d dialect
	if text, isText := from.(*delimited); isText {
		d = text.dialect
	}
	switch {
	case l.isParquet():
		return newParquetWriter(out, l.input.commonParquet(), l.namedColumns())
	case l.ending == ".tsv", l.ending == ".tab":
		d.delimiter = '\t'
	case l.ending == ".csv" && d.delimiter != ';', d.delimiter == noDelimiter:
		d.delimiter = ','
	case slices.Contains([]string{".jsonl", ".ndjson", ".json"}, l.ending), fromJSON:
		return &jsonLinesWriter{out, l.namedColumns()}, nil
	}
	return newDelimitedWriter(out, d, l.columns)
}

func (l *Layout) namedColumns() []column {
	columns := slices.Clone(l.columns)
	var names []string
	for _, c := range columns {
		names = append(names, c.name)
	}
	for i, name := range distinct(names) {
		columns[i].name = name
	}
	return columns
}

// commonParquet returns the first table, if all are Parquet files with its types.
func (in *Input) commonParquet() (first *parquetFile) {
	for _, t := range in.tables {
		file, isParquet := t.source.(*parquetFile)
		if first = cmp.Or(first, file); !isParquet || !sameTypes(first.fields, file.fields) {
			return nil
		}
	}
	return first
}

// Writer writes the rows of the input with their answers.
type Writer struct {
	layout *Layout
	out    io.Writer
	writer writer // nil before the first row, so that a run which cannot start writes nothing
}

// NewWriter returns one that must be closed.
func (l *Layout) NewWriter(out io.Writer) *Writer { return &Writer{layout: l, out: out} }

// Write takes the entries of the input's Files, in order.
func (w *Writer) Write(entry jobfile.Entry, result *messages.Result) (err error) {
	if w.writer == nil {
		if w.writer, err = w.layout.newWriter(w.out); err != nil {
			w.writer = nil
			return err
		}
	}
	in, r := w.layout.input, entry.Row.Cells.(row)
	cells := make([]cell, len(in.columns), len(w.layout.columns))
	copy(cells, r.cells)
	for i := range in.options.Questions.list {
		cells = append(cells, answerCells(&in.options.Questions.list[i], result)...)
	}
	failure := cell{kind: null}
	if result.Error != nil {
		failure = cell{text, result.Error.Error()}
	}
	if r.cells = append(cells, failure); w.layout.isParquet() && w.writer.(*parquetWriter).copied == 0 {
		r.native = nil
	}
	return w.writer.write(r)
}

// Close ends the table, and leaves the io.Writer open.
func (w *Writer) Close() error {
	if w.writer == nil {
		return nil
	}
	return w.writer.close()
}

// answerCells are the likeliest option, and its probability.
func answerCells(question *messages.Question, result *messages.Result) []cell {
	answer := result.Answer(question.Key)
	switch {
	case answer == nil || result.Error != nil:
		return []cell{{kind: null}, {kind: null}}
	case question.Type == messages.TypeNoul:
		return []cell{{boolean, fmt.Sprint(answer.Noul >= 0.5)}, floatCell(max(answer.Noul, 1-answer.Noul), 64)}
	}
	best := slices.MaxFunc(answer.Probabilities, func(a, b messages.Probability) int { return cmp.Compare(a.Value, b.Value) })
	chosen := best.Key
	if place := slices.IndexFunc(question.Options, func(o messages.Option) bool { return o.Key == best.Key }); place >= 0 && question.Type == messages.TypeScore {
		chosen = question.Options[place].Text()
	}
	return []cell{{text, chosen}, floatCell(best.Value, 64)}
}
