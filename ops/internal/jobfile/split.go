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

	line     int
	lastLine int // that of the last byte other than white space
	afterCR  bool
	started  bool // something other than white space has been read
	isArray  bool // the file began as an array of jobs
	inArray  bool // and its closing bracket is still to come

	body    []byte
	over    bool // body is incomplete
	jobs    int  // how often jobWord has come in the entry
	matched int  // bytes of jobWord just read
}

const (
	byteOrderMark = "\uFEFF"
	jobWord       = `"questions"` // every job has it once
)

// next returns an entry's first line and its text, which is nil if it is too long.
func (s *splitter) next() (line int, body []byte, found bool) {
	first, found := s.skipSeparators()
	if !found {
		return 0, nil, false
	}
	line, s.body, s.over, s.jobs = s.line, s.body[:0], false, 0
	switch {
	case first == '{':
		s.readObject()
	case s.isArray:
		s.readElement()
	default:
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
	if !isSpace(c) {
		s.lastLine = s.line
	}
	if c != jobWord[s.matched] {
		s.matched = 0
	}
	if c == jobWord[s.matched] {
		if s.matched++; s.matched == len(jobWord) {
			s.jobs, s.matched = s.jobs+1, 0
		}
	}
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
		case c == '[' && !s.inArray && (s.isArray || !s.started && s.opensArrayOfJobs()):
			s.started, s.isArray, s.inArray = true, true, true
		case c == ']' && s.inArray:
			s.inArray = false
		default:
			s.started = true
			return c, true
		}
		s.read()
	}
}

// opensArrayOfJobs is false for a first line such as [1, 2], which is one bad job.
func (s *splitter) opensArrayOfJobs() bool {
	ahead := s.peekUntil(func(c byte) bool { return c == '{' || isLineEnd(c) })
	return !bytes.HasSuffix(bytes.TrimSpace(ahead), []byte("]"))
}

// objectIsNext looks past white space.
func (s *splitter) objectIsNext() bool {
	ahead := s.peek(1)
	if len(ahead) == 1 && isSpace(ahead[0]) {
		ahead = s.peekUntil(func(c byte) bool { return !isSpace(c) })
	}
	return bytes.HasSuffix(ahead, []byte("{"))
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

// readElement reads an element of the array that is no object, and so no job. It never passes a line's end.
func (s *splitter) readElement() {
	for depth := 0; ; {
		c, ok := s.read()
		if c == '"' {
			c = s.readString()
		}
		switch c {
		case '[', '{':
			depth++
		case ']', '}':
			depth--
		}
		ahead := s.peek(1)
		if !ok || isLineEnd(c) || len(ahead) == 0 || depth <= 0 && strings.IndexByte(",]{", ahead[0]) >= 0 {
			return
		}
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
		case ',':
			if s.inArray && open[len(open)-1] == '{' && s.objectIsNext() {
				return // a key is due, so this job lacks a bracket and that is the next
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
	return len(line) == bufferBytes || bytes.Contains(line, []byte(jobWord))
}
