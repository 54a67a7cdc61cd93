package jobfile

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"
)

// splitter finds where jobs begin and end by following brackets and quotes. It
// judges nothing else, and a JSON decoder would stop for good at the first fault.
type splitter struct {
	input    *bufio.Reader
	maxBytes int
	err      error // other than the end of the input

	line    int
	offset  int64
	afterCR bool
	started bool // something other than white space has been read
	inArray bool // the whole file is an array of jobs

	body []byte
	over bool // body is incomplete
}

const byteOrderMark = "\uFEFF"

// next returns an entry's first line and its text, which is nil if it is too long.
func (s *splitter) next() (line int, body []byte, found bool) {
	first, found := s.skipSeparators()
	if !found {
		return 0, nil, false
	}
	line, s.body, s.over = s.line, s.body[:0], false
	if first == '{' {
		s.readObject()
	} else {
		s.readLine()
	}
	if s.over {
		return line, nil, true
	}
	return line, bytes.Clone(bytes.TrimRight(s.body, " \t\r\n")), true
}

// peek returns the next count bytes, or fewer at the end.
func (s *splitter) peek(count int) []byte {
	ahead, err := s.input.Peek(count)
	if err != nil && !errors.Is(err, io.EOF) {
		s.err = err
	}
	return ahead
}

// read consumes a byte and adds it to the body.
func (s *splitter) read() (c byte, ok bool) {
	c, err := s.input.ReadByte()
	if err != nil {
		if !errors.Is(err, io.EOF) {
			s.err = err
		}
		return 0, false
	}
	if c == '\r' || c == '\n' && !s.afterCR {
		s.line++
	}
	s.afterCR = c == '\r'
	s.offset++
	if len(s.body) < s.maxBytes {
		s.body = append(s.body, c)
	} else if !isSpace(c) {
		s.over = true
	}
	return c, true
}

func isLineEnd(c byte) bool { return c == '\n' || c == '\r' }
func isSpace(c byte) bool   { return c == ' ' || c == '\t' || isLineEnd(c) }

// skipSeparators returns the first byte of the next entry without consuming it.
func (s *splitter) skipSeparators() (first byte, found bool) {
	for {
		ahead := s.peek(1)
		if len(ahead) == 0 {
			return 0, false
		}
		switch c := ahead[0]; {
		case isSpace(c), c == ',':
		case c == byteOrderMark[0] && string(s.peek(3)) == byteOrderMark: // joined files have one each
			s.read()
			s.read()
		case c == '[' && !s.started && s.opensArrayOfJobs():
			s.started, s.inArray = true, true
		case c == ']' && s.inArray:
			s.inArray = false
		default:
			s.started = true
			return c, true
		}
		s.read()
	}
}

func (s *splitter) opensArrayOfJobs() bool {
	ahead := s.peekUntil(func(c byte) bool { return !isSpace(c) })
	return ahead[len(ahead)-1] == '{'
}

// peekUntil returns the next byte and those after it, up to the first that stops
// it or as many as can be seen. It waits for no more input than that.
func (s *splitter) peekUntil(stop func(byte) bool) []byte {
	for count := 2; ; count++ {
		if ahead := s.peek(count); len(ahead) < count || count == bufferBytes || stop(ahead[count-1]) {
			return ahead
		}
	}
}

func (s *splitter) readLine() {
	for c, ok := s.read(); ok && !isLineEnd(c); {
		c, ok = s.read()
	}
}

// readObject reads to the closing bracket or, if there is none, to the next job.
func (s *splitter) readObject() {
	firstLine := s.line
	var open []byte // brackets
	var last byte   // the last one that is not white space
	for c, ok := s.read(); ok; c, ok = s.read() {
		if c == '"' {
			onFirstLine := s.line == firstLine
			if last, c = c, s.readString(); c != '"' && onFirstLine {
				return // one job a line, and this one was cut short
			}
		}
		switch c {
		case '{', '[':
			if open = append(open, c); len(open) > s.maxBytes {
				s.readLine()
				return
			}
		case '}', ']':
			if open = open[:len(open)-1]; len(open) == 0 {
				return
			}
		}
		if !isSpace(c) {
			last = c
		} else if isLineEnd(c) && s.jobStartsHere(last, open[len(open)-1]) {
			return
		}
	}
}

// readString reads past a closing quote or, in a broken string, a line's end, and returns that byte.
func (s *splitter) readString() byte {
	escaped := false
	for {
		c, ok := s.read()
		if !ok || isLineEnd(c) || c == '"' && !escaped {
			return c
		}
		escaped = c == '\\' && !escaped
	}
}

// jobStartsHere decides, at the start of a line inside an unfinished job, whether that job was cut
// short. A brace in the first column says so, unless it fits as the next value and its line is not
// a job by itself.
func (s *splitter) jobStartsHere(last, container byte) bool {
	if string(s.peek(1)) != "{" {
		return false
	}
	if valueFits := strings.IndexByte(":[", last) >= 0 || last == ',' && container == '['; !valueFits {
		return true
	}
	line := s.peekUntil(isLineEnd)
	return len(line) == bufferBytes || bytes.Contains(line, []byte(`"questions"`))
}
