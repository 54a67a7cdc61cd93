package table

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"regexp"
	"unicode/utf8"

	"github.com/s1q/s1q/ops/internal/jobfile"
)

// jsonLines is a file of objects, laid out in any way that jobs may be. Its columns are their keys.
type jsonLines struct {
	file     jobfile.File
	maxBytes int
	names    []string
	places   map[string]int
}

var jsonName = regexp.MustCompile(`(?i)\.(jsonl?|ndjson)(\.gz)?$`)

// mostColumns bounds the memory for rows that each have keys of their own.
const mostColumns = 4096

func (j *jsonLines) header() []string { return j.names }

func (j *jsonLines) rows() iter.Seq2[row, error] {
	return func(yield func(row, error) bool) {
		input, err := j.file.Open()
		if err != nil {
			yield(row{}, err)
			return
		}
		defer input.Close()
		for entry, err := range jobfile.Split("it", input, j.maxBytes) {
			r := j.rowOf(entry)
			if len(j.names) > mostColumns {
				err = fmt.Errorf("line %d: the rows have more than %d different keys", entry.Line, mostColumns)
			}
			if !yield(r, err) {
				return
			}
		}
	}
}

func (j *jsonLines) rowOf(entry jobfile.Entry) row {
	r := row{line: entry.Line}
	if bytes.Contains(entry.Body, []byte("NaN")) || bytes.Contains(entry.Body, []byte("Infinity")) {
		entry.Body = pythonNumber.ReplaceAllFunc(entry.Body, asStandardJSON)
	}
	fields, isObject := jobfile.Fields(entry.Body)
	switch {
	case entry.Body == nil:
		r.fault = fmt.Sprintf("the row is over the limit of %d bytes", j.maxBytes)
	case !utf8.Valid(entry.Body):
		r.fault = "the row is not UTF-8"
	case !isObject:
		r.fault = "the row is not a JSON object"
		if err := json.Unmarshal(entry.Body, new(json.RawMessage)); err != nil {
			r.fault += ": " + err.Error()
		}
	}
	for key, value := range fields {
		place, known := j.places[key]
		if !known {
			place = len(j.names)
			j.places[key], j.names = place, append(j.names, key)
		}
		r.cells = append(r.cells, make([]cell, max(0, place+1-len(r.cells)))...)
		if r.cells[place].kind != absent {
			r.fault = fmt.Sprintf("the key %.48q is given twice", key)
		}
		r.cells[place] = cellOfJSON(value)
	}
	return r
}

// pythonNumber finds what Python writes for a data frame's gaps and infinities. It matches strings too, to pass over them.
var pythonNumber = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|NaN|-?Infinity`)

func asStandardJSON(token []byte) []byte {
	switch {
	case token[0] == '"':
		return token
	case string(token) == "NaN":
		return []byte("null")
	default:
		return quoted(string(token))
	}
}

func cellOfJSON(value json.RawMessage) cell {
	switch value[0] {
	case 'n':
		return cell{kind: null}
	case 't', 'f':
		return cell{boolean, string(value)}
	case '"':
		c := cell{kind: text}
		_ = json.Unmarshal(value, &c.text) // the row is valid
		return c
	case '{', '[':
		var compact bytes.Buffer
		_ = json.Compact(&compact, value)
		return cell{nested, compact.String()}
	}
	if bytes.ContainsAny(value, ".eE") {
		return cell{float, string(value)}
	}
	return cell{integer, string(value)}
}

type jsonLinesWriter struct {
	out     io.Writer
	columns []column
}

func (w *jsonLinesWriter) write(r row) error {
	line := []byte{'{'}
	for i, c := range r.cells {
		if c.kind != absent {
			line = appendField(line, w.columns[i].name, c.asJSON(w.columns[i].kind))
		}
	}
	_, err := w.out.Write(jobfile.Printable(append(line, "}\n"...)))
	return err
}

func (w *jsonLinesWriter) close() error { return nil }
