package table

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strconv"

	"github.com/parquet-go/parquet-go"

	"github.com/s1q/s1q/ops/internal/jobfile"
)

type parquetFile struct {
	file   jobfile.File // which opens as an io.ReaderAt
	fields []parquet.Field
	names  []string
	pandas string // its note of which column is a data frame's index

	arrow        *arrowSchema // or nil
	float16Paths [][]string
}

func (p *parquetFile) header() []string { return p.names }

func (p *parquetFile) rows() iter.Seq2[row, error] {
	return func(yield func(row, error) bool) {
		input, err := p.file.Open()
		if err != nil {
			yield(row{}, err)
			return
		}
		defer input.Close()
		var file *parquet.File
		err = guarded(func() (err error) {
			file, err = parquet.OpenFile(input.(io.ReaderAt), p.file.Size, parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
			return err
		})
		if err == nil {
			err = p.readAll(file, func(r row) bool { return yield(r, nil) })
		}
		if err != nil {
			yield(row{}, fmt.Errorf("this Parquet file is cut short or damaged: %w", err))
		}
	}
}

// guarded turns the panics with which the library meets some damage into errors.
func guarded(do func() error) (err error) {
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("%v", failure)
		}
	}()
	return do()
}

func (p *parquetFile) readAll(file *parquet.File, yield func(row) bool) error {
	if p.fields == nil {
		if err := guarded(func() error { p.readTypes(file); return nil }); err != nil {
			return err
		}
		p.pandas, _ = file.Lookup("pandas")
		for _, field := range p.fields {
			p.names = append(p.names, field.Name())
		}
	}
	number := 0
	for _, group := range file.RowGroups() {
		if more, err := p.readGroup(group, func(r row) bool { number++; r.line = number; return yield(r) }); !more || err != nil {
			return err
		}
	}
	if int64(number) != file.NumRows() {
		return fmt.Errorf("%d of its %d rows could be read", number, file.NumRows())
	}
	return nil
}

func (p *parquetFile) readGroup(group parquet.RowGroup, yield func(row) bool) (more bool, err error) {
	reader := group.Rows()
	defer reader.Close()
	for buffer := make([]parquet.Row, 32); err == nil; {
		var rows []row
		err = guarded(func() error {
			count, err := reader.ReadRows(buffer)
			for _, values := range buffer[:count] {
				rows = append(rows, row{cells: parquetCells(p.fields, values), native: values.Clone()})
			}
			return err
		})
		if slices.ContainsFunc(rows, func(r row) bool { return !yield(r) }) {
			return false, nil
		}
	}
	if errors.Is(err, io.EOF) {
		return true, nil
	}
	return false, err
}

// orderedGroup keeps its fields in order, which parquet.Group sorts by name.
type orderedGroup struct {
	parquet.Group
	fields []parquet.Field
}

func (g orderedGroup) Fields() []parquet.Field { return g.fields }

// parquetWriter holds one row group at a time.
type parquetWriter struct {
	writer  *parquet.GenericWriter[any]
	columns []column
	copied  int // columns, which come from a Parquet file and keep their types
	leaves  int // of those
	held    int // about how many bytes
}

func newParquetWriter(out io.Writer, from *parquetFile, columns []column) (*parquetWriter, error) {
	w := &parquetWriter{columns: columns}
	root := orderedGroup{Group: parquet.Group{}}
	options := []parquet.WriterOption{parquet.Compression(&parquet.Snappy), parquet.DefaultEncodingFor(parquet.ByteArray, &parquet.Plain), parquet.DataPageVersion(1)}
	if from != nil {
		root.fields, w.copied = slices.Clone(from.fields), len(from.fields)
		if from.pandas != "" {
			options = append(options, parquet.KeyValueMetadata("pandas", from.pandas))
		}
		if from.arrow != nil {
			_ = guarded(func() error { // a damaged one is left out
				options = append(options, parquet.KeyValueMetadata(arrowKey, from.arrow.with(columns[w.copied:])))
				return nil
			})
		}
		for _, path := range from.float16Paths { // the library would find their least and greatest as bytes
			options = append(options, parquet.SkipPageBounds(path...), parquet.SkipPageStatistics(path...))
		}
	}
	for _, field := range root.fields {
		w.leaves += leavesOf(field)
	}
	for _, c := range columns[w.copied:] {
		root.fields = append(root.fields, parquet.Group{c.name: parquet.Optional(leafFor(c.kind))}.Fields()[0])
	}
	for _, field := range root.fields {
		root.Group[field.Name()] = field
	}
	return w, guarded(func() error {
		w.writer = parquet.NewGenericWriter[any](out, append(options, parquet.NewSchema("schema", root))...)
		return nil
	})
}

func leafFor(k kind) parquet.Node {
	switch k {
	case boolean:
		return parquet.Leaf(parquet.BooleanType)
	case integer, longInteger:
		return parquet.Int(64)
	case float:
		return parquet.Leaf(parquet.DoubleType)
	default:
		return parquet.String()
	}
}

// valueFor takes a cell that fits the kind.
func valueFor(c cell, k kind) parquet.Value {
	switch {
	case c.kind <= null, c.text == "" && k != text:
		return parquet.NullValue()
	case k == boolean:
		return parquet.BooleanValue(c.text == "true")
	case k == integer, k == longInteger:
		number, _ := strconv.ParseInt(c.text, 10, 64)
		return parquet.Int64Value(number)
	case k == float:
		number, _ := strconv.ParseFloat(c.text, 64)
		return parquet.DoubleValue(number)
	default:
		return parquet.ByteArrayValue([]byte(c.spelled()))
	}
}

func (w *parquetWriter) write(r row) error {
	const groupBytes, perCell = 8 << 20, 8
	values, _ := r.native.(parquet.Row)
	for i, c := range r.cells {
		if w.held += perCell + len(c.text); i < w.copied {
			continue
		}
		value, defined := valueFor(c, cmp.Or(w.columns[i].kind, text)), 1
		if value.IsNull() {
			defined = 0
		}
		values = append(values, value.Level(0, defined, w.leaves+i-w.copied))
	}
	return guarded(func() error {
		if _, err := w.writer.WriteRows([]parquet.Row{values}); err != nil || w.held < groupBytes {
			return err
		}
		w.held = 0
		return w.writer.Flush()
	})
}

func (w *parquetWriter) close() error { return guarded(w.writer.Close) }
