package messages

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"
)

// token is a scalar, or the opening of an object or array.
type token struct {
	shape shape
	// data is a string's or a binary's bytes, or the JSON spelling of any other
	// scalar. The next token may overwrite a number, a boolean or a transient string.
	data      []byte
	transient bool
	size      int // members of a container, where the encoding announces them
	width     int // bytes of the body
}

// scanner reads the tokens of one encoding.
type scanner interface {
	value() (token, error)
	// more reports whether the container has a member after the first `read`.
	more(container token, read int) (bool, error)
	key() ([]byte, error)
	offset() int
	// end checks that nothing follows the outermost value.
	end() error
}

// decoder walks a body once and builds no tree, so memory stays in proportion
// to the text that is kept. After the first fault every value reads as null and
// every container as empty, which lets callers check for it once, with finish.
type decoder struct {
	scanner    scanner
	limits     Limits
	imageBytes int // the part of the body that does not count as text
	depth      int
	path       []string // the keys that lead to the current value
	keys       []string // the first keys of every open object
	fault      *Error
	rewrite    func(text string) string // if set, spell passes each string value through it
	warnings
}

// unlimited is for input that is not a job. Its nesting only protects the stack.
var unlimited = Limits{TextBytes: math.MaxInt, Nesting: 10000}

func newDecoder(body []byte, encoding Encoding, limits Limits) *decoder {
	if encoding == MessagePack {
		return &decoder{scanner: newMsgpackScanner(body), limits: limits}
	}
	return &decoder{scanner: newJSONScanner(body), limits: limits}
}

// fail records a fault at the current path, unless there already is one.
func (d *decoder) fail(code Code, format string, args ...any) {
	if d.fault == nil {
		d.fault = &Error{Code: code, Detail: d.field() + ": " + fmt.Sprintf(format, args...)}
	}
}

// field spells the current path.
func (d *decoder) field() string {
	const shownSteps = 6
	steps := make([]string, 0, shownSteps)
	for _, key := range d.path[:min(len(d.path), shownSteps)] {
		steps = append(steps, fieldName(key))
	}
	if len(steps) == 0 {
		steps = append(steps, "body")
	}
	return strings.Join(steps, ".")
}

// accept reports whether a step of the scanner succeeded.
func (d *decoder) accept(err error) bool {
	if err != nil {
		d.fail(CodeMalformed, "%v (at byte %d)", err, d.scanner.offset())
	}
	return err == nil
}

func (d *decoder) withinTextLimit() bool {
	if d.scanner.offset()-d.imageBytes > d.limits.TextBytes {
		d.fail(CodeTooLarge, "the job's text is over the limit of %d bytes (limits.text_body)", d.limits.TextBytes)
	}
	return d.fault == nil
}

// finish returns the first fault, once the outermost value has been read.
func (d *decoder) finish() error {
	if d.fault == nil && d.accept(d.scanner.end()) && d.withinTextLimit() {
		return nil
	}
	return d.fault
}

// next reads a token. The caller must go on to read or skip a container's members.
func (d *decoder) next() token {
	if d.fault != nil {
		return token{}
	}
	start := d.scanner.offset()
	t, err := d.scanner.value()
	if !d.accept(err) {
		return token{}
	}
	t.width = d.scanner.offset() - start
	return t
}

// members calls read once for each member of an object or array.
func (d *decoder) members(container token, read func(index int)) {
	if d.depth++; d.depth > d.limits.Nesting {
		d.fail(CodeMalformed, "nested more than %d levels deep (limits.nesting)", d.limits.Nesting)
	}
	for i := 0; d.withinTextLimit(); i++ {
		more, err := d.scanner.more(container, i)
		if !d.accept(err) || !more {
			break
		}
		read(i)
	}
	d.depth--
}

// fields calls read with each key of an object; read must consume the value.
func (d *decoder) fields(object token, read func(key string)) {
	const fewKeys = 16 // up to here, a search is quicker than a map
	first := len(d.keys)
	var laterKeys map[string]bool
	d.members(object, func(index int) {
		raw, err := d.scanner.key()
		if !d.accept(err) {
			return
		}
		key := string(raw)
		switch {
		case slices.Contains(d.keys[first:], key) || laterKeys[key]:
			d.fail(CodeMalformed, "the key %s is repeated", quote(key))
			return
		case index < fewKeys:
			d.keys = append(d.keys, key)
		case laterKeys == nil:
			laterKeys = map[string]bool{key: true}
		default:
			laterKeys[key] = true
		}
		d.path = append(d.path, key)
		read(key)
		d.path = d.path[:len(d.path)-1]
	})
	d.keys = d.keys[:first]
}

// opensObject passes over any other value, and rejects it unless it is null.
func (d *decoder) opensObject(t token, reject func(string, ...any), rule string, args ...any) bool {
	if t.shape == shapeObject {
		return true
	}
	if t.shape != shapeNull {
		reject(rule+", not %s", append(args, t.shape)...)
	}
	d.skip(t)
	return false
}

// skip checks the value that t begins, and drops it.
func (d *decoder) skip(t token) {
	switch t.shape {
	case shapeObject:
		d.fields(t, func(string) { d.skip(d.next()) })
	case shapeArray:
		d.members(t, func(int) { d.skip(d.next()) })
	default:
	}
}

// value reads the value that t begins.
func (d *decoder) value(t token) Value {
	switch {
	case !d.withinTextLimit(), t.shape == shapeNull:
		return Value{}
	case t.shape == shapeString:
		return String(string(t.data))
	default:
		return Value{shape: t.shape, text: string(d.spell(nil, t))}
	}
}

const misplacedBinary = "binary data is only allowed where a picture may stand; send text as a MessagePack string"

// spell appends the value that t begins, as Python's json.dumps writes it.
func (d *decoder) spell(out []byte, t token) []byte {
	switch t.shape {
	case shapeNull:
		return append(out, "null"...)
	case shapeString:
		if !d.withinTextLimit() {
			return out
		}
		if d.rewrite != nil {
			return appendQuoted(out, d.rewrite(string(t.data)))
		}
		return appendQuoted(out, t.data)
	case shapeBinary:
		d.fail(CodeInvalid, misplacedBinary)
		return out
	case shapeArray:
		out = append(out, '[')
		d.members(t, func(int) { out = append(d.spell(out, d.next()), ", "...) })
		return closeWith(out, ']')
	case shapeObject:
		out = append(out, '{')
		d.fields(t, func(key string) {
			out = append(appendQuoted(out, key), ": "...)
			out = append(d.spell(out, d.next()), ", "...)
		})
		return closeWith(out, '}')
	default:
		return append(out, t.data...)
	}
}

// closeWith ends a container whose members were each followed by a separator.
func closeWith(out []byte, bracket byte) []byte {
	return append(bytes.TrimSuffix(out, []byte(", ")), bracket)
}
