// Package template runs Jinja templates as Transformers does.
//
// It is an interpreter of its own for three reasons. A prompt must equal Python's to the byte. A
// template is a program from a stranger, so its work must be bounded. And each byte of its output
// must be known as the template's or a sender's, since only the first may be a control token.
//
// Compile turns a template into closures. Inside them an error is a panic, which Render recovers.
//
// It lacks the statements include, import, from, extends, block and autoescape; the functions cycler,
// joiner and lipsum; the filters attr, center, filesizeformat, forceescape, groupby, pprint, random, slice,
// striptags, urlencode, urlize, wordwrap and xmlattr; the rarer methods of strings; and arithmetic from 2⁵³ up.
package template

import (
	"errors"
	"fmt"
	"strings"
)

const longestSource = 256 << 10

// Template is safe for concurrent use.
type Template struct {
	body  statement
	given map[string]bool // the names that it reads without having set them
}

// Variables hold nil, bools, ints, float64s, strings, which count as the template's own, and this package's values.
type Variables = map[string]any

// Compile refuses a template that is malformed, or that asks for another file.
func Compile(source string) (_ *Template, err error) {
	if len(source) > longestSource {
		return nil, fmt.Errorf("it has %d bytes, and a template may have %d", len(source), longestSource)
	}
	// Jinja reads any line ending as a line feed, and drops the last one.
	source = strings.TrimSuffix(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source), "\n")
	p := &parser{source: source, rest: source, line: 1, given: map[string]bool{}}
	defer catch(&err, &p.line)
	body, _ := p.block()
	return &Template{body, p.given}, nil
}

// Reads reports whether the template asks for a variable.
func (t *Template) Reads(name string) bool { return t.given[name] }

// Render allows more work and a longer text for each of the sender's bytes among the variables. The
// same variables always give the same text, or the same error.
func (t *Template) Render(variables Variables, sentBytes int) (_ Text, err error) {
	sentBytes = min(sentBytes, mostSentBytes)
	r := &Run{work: mostWork + workPerSentByte*sentBytes, largest: largestText + textPerSentByte*sentBytes}
	defer catch(&err, &r.line)
	return r.Render(t, variables), nil
}

// Work is counted, in units of about a nanosecond, so that a busy machine refuses what an idle one does.
const (
	mostWork, workPerSentByte    = 100 << 20, 512
	largestText, textPerSentByte = 1 << 20, 16
	mostSentBytes                = 2 << 20 // that earn more

	stepWork    = 32  // of a token in a tag, or an item of a list
	deepest     = 256 // of macros within macros
	deepestData = 1000
)

// The errors of a template that passes a bound.
var (
	ErrTooLarge = errors.New("it makes a text or a list that is far longer than what it was given")
	ErrTooLong  = errors.New("it does not end within the work that a template may take")
	ErrTooDeep  = errors.New("its macros or its lists nest too deep")
)

// ErrUnsupported is in the error of a template that names a filter or a test that s1q does not have.
var ErrUnsupported = errors.New("s1q does not have")

// Run is one rendering.
type Run struct {
	work, largest int
	depth, line   int
	anyDepth      bool // of data, which its caller has bounded
}

// Render runs a template within the bounds of the one that is running.
func (r *Run) Render(t *Template, variables Variables) Text {
	line, out := r.line, r.builder()
	t.body(&scope{Run: r, given: variables}, out)
	r.line = line
	return out.text()
}

func (r *Run) spend(work int) {
	if r.work -= work; r.work < 0 {
		panic(failure{ErrTooLong})
	}
}

// allow takes a size as a float, since a product of sizes can overflow.
func (r *Run) allow(size float64) {
	if size > float64(r.largest) {
		panic(failure{ErrTooLarge})
	}
}

func (r *Run) visit(depth int) {
	if r.spend(stepWork); depth > deepestData && !r.anyDepth {
		panic(failure{ErrTooDeep})
	}
}

type failure struct{ error }

func failed(format string, arguments ...any) failure {
	return failure{fmt.Errorf(format, arguments...)}
}

func catch(err *error, line *int) {
	switch cause := recover().(type) {
	case nil:
	case failure:
		*err = fmt.Errorf("line %d: %w", *line, cause.error)
	default:
		panic(cause)
	}
}

// scope holds the names that are set in a template, a turn of a loop or a call of a macro.
type scope struct {
	*Run
	outer    *scope
	given    Variables // only in the outermost
	bindings []binding
}

type binding struct {
	name  string
	value any
	// source is that of an argument's name, which can be a sender's key.
	source Source
}

func (s *scope) inner() *scope { return &scope{Run: s.Run, outer: s} }

func (s *scope) set(name string, value any) {
	s.spend(len(s.bindings))
	for i := range s.bindings {
		if s.bindings[i].name == name {
			s.bindings[i].value = value
			return
		}
	}
	s.bindings = append(s.bindings, binding{name: name, value: value})
}

func (s *scope) get(name string) any {
	for ; s != nil; s = s.outer {
		s.spend(len(s.bindings))
		for _, b := range s.bindings {
			if b.name == name {
				return b.value
			}
		}
		if value, given := s.given[name]; given {
			return adopt(value)
		}
	}
	if global, known := globals[name]; known {
		return global
	}
	return undefined(name)
}
