package messages

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
)

// Value is a state, a goal or a label: null, a string, or an object or array
// with its keys in order. The zero Value is null. Values can be compared with ==.
type Value struct {
	shape shape
	text  string
}

// String returns text as a Value.
func String(text string) Value { return Value{shape: shapeString, text: text} }

// ValueOf returns what encoding/json makes of v. The fields of a struct and the
// keys of a json.RawMessage keep their order; the keys of a map are sorted.
func ValueOf(v any) (Value, error) {
	encoded, err := json.Marshal(v)
	if err != nil {
		return Value{}, fmt.Errorf("make a value: %w", err)
	}
	d := newDecoder(encoded, JSON, unlimited)
	value := d.value(d.next())
	return value, d.finish()
}

// IsNull reports whether the value is null.
func (v Value) IsNull() bool { return v.shape == shapeNull }

// Text returns the value as a prompt shows it: a string as it is, null as "",
// and anything else as Python's json.dumps(v, ensure_ascii=False) spells it.
func (v Value) Text() string { return v.text }

// MarshalJSON returns the value as JSON, with its keys in order.
func (v Value) MarshalJSON() ([]byte, error) {
	var w jsonWriter
	w.value(v)
	return w.bytes(), nil
}

// withStrings returns the value with every string in it rewritten. Keys stay as they are.
func (v Value) withStrings(rewrite func(text string) string) Value {
	switch v.shape {
	case shapeString:
		return String(rewrite(v.text))
	case shapeArray, shapeObject:
		d := newDecoder([]byte(v.text), JSON, unlimited)
		d.rewrite = rewrite
		return d.value(d.next())
	default:
		return v
	}
}

// shape is the type of a value on the wire.
type shape uint8

const (
	shapeNull shape = iota
	shapeBool
	shapeInteger
	shapeFloat
	shapeString
	shapeBinary
	shapeArray
	shapeObject
)

func (s shape) String() string {
	return [...]string{"null", "a boolean", "a number", "a number", "a string", "binary data", "an array", "an object"}[s]
}

// describes reports whether a state, a goal or a label may have this shape.
func (s shape) describes() bool {
	return s == shapeNull || s == shapeString || s == shapeArray || s == shapeObject
}

// appendQuoted escapes only what Python does: quotes, backslashes and U+0000 to U+001F.
func appendQuoted[T string | []byte](out []byte, text T) []byte {
	const hexDigits = "0123456789abcdef"
	out = append(out, '"')
	start := 0
	for i := range len(text) {
		c := text[i]
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		out = append(append(out, text[start:i]...), '\\')
		start = i + 1
		if at := bytes.IndexByte(escapedBytes, c); at >= 0 {
			out = append(out, escapeLetters[at])
		} else {
			out = append(out, 'u', '0', '0', hexDigits[c>>4], hexDigits[c&15])
		}
	}
	return append(append(out, text[start:]...), '"')
}

// The bytes that JSON can escape with one letter, and those letters.
var (
	escapedBytes  = []byte("\n\"\\\t\r\b\f/")
	escapeLetters = []byte(`n"\trbf/`)
)

// appendFloat spells a finite number as Python's repr does.
func appendFloat(out []byte, x float64) []byte {
	if size := math.Abs(x); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.AppendFloat(out, x, 'e', -1, 64)
	}
	out = strconv.AppendFloat(out, x, 'f', -1, 64)
	if x == math.Trunc(x) {
		out = append(out, ".0"...)
	}
	return out
}

func isFinite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
