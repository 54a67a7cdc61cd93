package messages

import (
	"bytes"
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"

	"github.com/vmihailenco/msgpack/v5"
)

// writer writes one encoding. Objects and arrays take a function that writes
// their members; in an object, each value follows a call of key.
type writer interface {
	object(members func())
	array(members func())
	key(key string) writer
	value(v Value)
	integer(n int)
	float(x float64)
	boolean(truth bool)
	image(file []byte)
	bytes() []byte
}

func newWriter(encoding Encoding) writer {
	if encoding == MessagePack {
		w := &msgpackWriter{}
		w.encoder = msgpack.NewEncoder(&w.out)
		return w
	}
	return &jsonWriter{out: make([]byte, 0, 512)}
}

// jsonWriter writes JSON on one line.
type jsonWriter struct {
	out        []byte
	needsComma bool
}

func (w *jsonWriter) bytes() []byte { return w.out }

// begin returns the output, ready for a value to be appended.
func (w *jsonWriter) begin() []byte {
	if w.needsComma {
		w.out = append(w.out, ',')
	}
	w.needsComma = true
	return w.out
}

func (w *jsonWriter) container(opening, closing byte, members func()) {
	w.out = append(w.begin(), opening)
	w.needsComma = false
	members()
	w.out = append(w.out, closing)
	w.needsComma = true
}

func (w *jsonWriter) object(members func()) { w.container('{', '}', members) }
func (w *jsonWriter) array(members func())  { w.container('[', ']', members) }
func (w *jsonWriter) integer(n int)         { w.out = strconv.AppendInt(w.begin(), int64(n), 10) }
func (w *jsonWriter) float(x float64)       { w.out = appendFloat(w.begin(), x) }
func (w *jsonWriter) boolean(truth bool)    { w.out = strconv.AppendBool(w.begin(), truth) }

func (w *jsonWriter) key(key string) writer {
	w.out = append(appendQuoted(w.begin(), key), ':')
	w.needsComma = false
	return w
}

func (w *jsonWriter) value(v Value) {
	switch v.shape {
	case shapeNull:
		w.out = append(w.begin(), "null"...)
	case shapeString:
		w.out = appendQuoted(w.begin(), v.text)
	default:
		w.out = append(w.begin(), v.text...)
	}
}

func (w *jsonWriter) image(file []byte) {
	mediaType, _, _ := strings.Cut(http.DetectContentType(file), ";")
	w.out = append(w.begin(), `"data:`+mediaType+";base64,"...)
	w.out = append(base64.StdEncoding.AppendEncode(w.out, file), '"')
}

// msgpackWriter writes MessagePack. It drops the encoder's errors, which could
// only come from the buffer, and that has none.
type msgpackWriter struct {
	out     bytes.Buffer
	encoder *msgpack.Encoder
	written int  // keys and values in the innermost open container
	lossy   bool // an integer did not fit in 64 bits
}

func (w *msgpackWriter) bytes() []byte { return w.out.Bytes() }

func (w *msgpackWriter) begin() *msgpack.Encoder {
	w.written++
	return w.encoder
}

// container writes the members, then moves their header, which needs their
// number, in front of them.
func (w *msgpackWriter) container(members func(), header func(written int) error) {
	outer, start := w.written, w.out.Len()
	w.written = 0
	members()
	end := w.out.Len()
	_ = header(w.written)
	w.written = outer + 1

	var saved [5]byte
	out := w.out.Bytes()
	size := copy(saved[:], out[end:])
	copy(out[start+size:], out[start:end])
	copy(out[start:], saved[:size])
}

func (w *msgpackWriter) object(members func()) {
	w.container(members, func(written int) error { return w.encoder.EncodeMapLen(written / 2) })
}

func (w *msgpackWriter) array(members func()) { w.container(members, w.encoder.EncodeArrayLen) }
func (w *msgpackWriter) integer(n int)        { _ = w.begin().EncodeInt(int64(n)) }
func (w *msgpackWriter) float(x float64)      { _ = w.begin().EncodeFloat64(x) }
func (w *msgpackWriter) boolean(truth bool)   { _ = w.begin().EncodeBool(truth) }
func (w *msgpackWriter) image(file []byte)    { _ = w.begin().EncodeBytes(file) }

func (w *msgpackWriter) key(key string) writer {
	_ = w.begin().EncodeString(key)
	return w
}

func (w *msgpackWriter) value(v Value) {
	if v.shape == shapeString {
		_ = w.begin().EncodeString(v.text)
		return
	}
	if v.IsNull() {
		_ = w.begin().EncodeNil()
		return
	}
	start := w.out.Len()
	w.lossy = false
	d := newDecoder([]byte(v.text), JSON, unlimited)
	w.transcode(d, d.next())
	if w.lossy {
		// As a string, the value still gives the same prompt.
		w.out.Truncate(start)
		_ = w.encoder.EncodeString(v.text)
	}
}

func (w *msgpackWriter) transcode(d *decoder, t token) {
	switch t.shape {
	case shapeObject:
		w.object(func() {
			d.fields(t, func(key string) {
				w.key(key)
				w.transcode(d, d.next())
			})
		})
	case shapeArray:
		w.array(func() { d.members(t, func(int) { w.transcode(d, d.next()) }) })
	case shapeBool:
		w.boolean(string(t.data) == "true")
	case shapeFloat:
		w.float(d.float(t))
	case shapeInteger:
		w.spelledInteger(string(t.data))
	default:
		w.value(d.value(t))
	}
}

func (w *msgpackWriter) spelledInteger(digits string) {
	if n, err := strconv.ParseInt(digits, 10, 64); err == nil {
		_ = w.begin().EncodeInt(n)
		return
	}
	n, err := strconv.ParseUint(digits, 10, 64)
	w.lossy = w.lossy || err != nil
	_ = w.begin().EncodeUint(n)
}
