package messages

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

var (
	errInvalidUTF8 = errors.New("a string is not valid UTF-8")
	errNotFinite   = errors.New("a number is NaN or infinite")
	errJSONEnds    = errors.New("the JSON ends too early")
)

// jsonScanner is ours because encoding/json mends invalid UTF-8 without a word, and is many times
// slower on a screenshot: see TestWhereEncodingJSONFallsShort and BenchmarkScanJSON. Its successor,
// jsontext, needs a GOEXPERIMENT, which every importer of this package would have to set.
type jsonScanner struct {
	body    []byte
	at      int
	scratch []byte
}

func newJSONScanner(body []byte) *jsonScanner {
	const byteOrderMark = "\uFEFF"
	s := &jsonScanner{body: body}
	s.take(byteOrderMark)
	return s
}

func (s *jsonScanner) offset() int { return s.at }

// take consumes text if it comes next.
func (s *jsonScanner) take(text string) bool {
	end := s.at + len(text)
	if end > len(s.body) || string(s.body[s.at:end]) != text {
		return false
	}
	s.at = end
	return true
}

// peek passes white space and returns the next byte, or 0 at the end.
func (s *jsonScanner) peek() byte {
	for ; s.at < len(s.body); s.at++ {
		if c := s.body[s.at]; c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			return c
		}
	}
	return 0
}

func (s *jsonScanner) expected(what string) error {
	if s.at >= len(s.body) {
		return errJSONEnds
	}
	found, _ := utf8.DecodeRune(s.body[s.at:])
	return fmt.Errorf("not valid JSON: found %q instead of %s", found, what)
}

func (s *jsonScanner) end() error {
	if s.peek(); s.at < len(s.body) {
		return s.expected("the end")
	}
	return nil
}

func (s *jsonScanner) value() (token, error) {
	c := s.peek()
	start := s.at
	switch {
	case c == '"':
		text, err := s.string()
		return token{shape: shapeString, data: text, transient: len(s.scratch) > 0}, err
	case s.take("{"):
		return token{shape: shapeObject}, nil
	case s.take("["):
		return token{shape: shapeArray}, nil
	case s.take("null"):
		return token{}, nil
	case s.take("true"), s.take("false"):
		return token{shape: shapeBool, data: s.body[start:s.at]}, nil
	case s.take("NaN"), s.take("Infinity"), s.take("-Infinity"):
		return token{}, errNotFinite
	case c == '-' || isDigit(c):
		return s.number()
	default:
		return token{}, s.expected("a value")
	}
}

func (s *jsonScanner) more(container token, read int) (bool, error) {
	closing := "]"
	if container.shape == shapeObject {
		closing = "}"
	}
	s.peek()
	switch {
	case s.take(closing):
		return false, nil
	case read == 0, s.take(","):
		return true, nil
	default:
		return false, s.expected("',' or '" + closing + "'")
	}
}

func (s *jsonScanner) key() ([]byte, error) {
	if s.peek() != '"' {
		return nil, s.expected("a key in double quotes")
	}
	key, err := s.string()
	if err != nil {
		return nil, err
	}
	if s.peek(); !s.take(":") {
		return nil, s.expected("':'")
	}
	return key, nil
}

func (s *jsonScanner) digits() bool {
	start := s.at
	for s.at < len(s.body) && isDigit(s.body[s.at]) {
		s.at++
	}
	return s.at > start
}

func (s *jsonScanner) number() (token, error) {
	start := s.at
	s.take("-")
	wellFormed := s.take("0") || s.digits()
	integerEnd := s.at
	if wellFormed && s.take(".") {
		wellFormed = s.digits()
	}
	if wellFormed && (s.take("e") || s.take("E")) {
		if !s.take("+") {
			s.take("-")
		}
		wellFormed = s.digits()
	}
	if !wellFormed {
		return token{}, s.expected("a digit")
	}
	text := s.body[start:s.at]
	if s.at == integerEnd {
		if string(text) == "-0" {
			text = text[1:]
		}
		return token{shape: shapeInteger, data: text}, nil
	}
	x, err := strconv.ParseFloat(string(text), 64)
	if err != nil {
		return token{}, errNotFinite
	}
	s.scratch = appendFloat(s.scratch[:0], x)
	return token{shape: shapeFloat, data: s.scratch}, nil
}

// string reads a string at its opening quote. One without escapes is not copied.
func (s *jsonScanner) string() ([]byte, error) {
	s.at++
	s.scratch = s.scratch[:0]
	for {
		run := s.body[s.at : s.at+plainPrefix(s.body[s.at:])]
		if !utf8.Valid(run) {
			return nil, errInvalidUTF8
		}
		s.at += len(run)
		closed := s.take(`"`)
		if closed && len(s.scratch) == 0 {
			return run, nil
		}
		s.scratch = append(s.scratch, run...)
		if closed {
			return s.scratch, nil
		}
		if err := s.escape(); err != nil {
			return nil, err
		}
	}
}

// plainPrefix counts the bytes before the first quote, backslash or control
// character. It tests eight at a time.
func plainPrefix(text []byte) int {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	rest := text
	for len(rest) >= 8 {
		word := binary.LittleEndian.Uint64(rest)
		// Subtracting sets the high bit of an ASCII byte that was smaller.
		borrows := (word - ones*' ') | ((word ^ ones*'"') - ones) | ((word ^ ones*'\\') - ones)
		if borrows&^word&highBits != 0 {
			break
		}
		rest = rest[8:]
	}
	for len(rest) > 0 && rest[0] >= ' ' && rest[0] != '"' && rest[0] != '\\' {
		rest = rest[1:]
	}
	return len(text) - len(rest)
}

// escape appends the character of one escape sequence to scratch.
func (s *jsonScanner) escape() error {
	if s.take(`\u`) {
		return s.unicodeEscape()
	}
	if !s.take(`\`) {
		return s.expected("an escape or the string's closing quote")
	}
	if s.at < len(s.body) {
		if i := bytes.IndexByte(escapeLetters, s.body[s.at]); i >= 0 {
			s.scratch = append(s.scratch, escapedBytes[i])
			s.at++
			return nil
		}
	}
	return s.expected("an escape letter")
}

// unicodeEscape reads half a surrogate pair as U+FFFD. Cutting a JavaScript string leaves such halves.
func (s *jsonScanner) unicodeEscape() error {
	r, err := s.codeUnit()
	if err != nil {
		return err
	}
	if after := s.at; utf16.IsSurrogate(r) && s.take(`\u`) {
		low, err := s.codeUnit()
		if r = utf16.DecodeRune(r, low); err != nil || r == utf8.RuneError {
			s.at = after // the next escape is a character of its own
		}
	}
	s.scratch = utf8.AppendRune(s.scratch, r) // which writes a surrogate as U+FFFD
	return nil
}

func (s *jsonScanner) codeUnit() (rune, error) {
	if s.at+4 > len(s.body) {
		return 0, errJSONEnds
	}
	unit, err := strconv.ParseUint(string(s.body[s.at:s.at+4]), 16, 16)
	if err != nil {
		return 0, s.expected("four hexadecimal digits")
	}
	s.at += 4
	return rune(unit), nil
}
