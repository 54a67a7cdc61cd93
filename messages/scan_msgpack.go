package messages

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

var errMsgpackEnds = errors.New("the MessagePack ends too early")

// msgpackScanner has the library read headers and numbers, and slices strings
// out of the body itself, so that no announced length is ever allocated.
type msgpackScanner struct {
	body    []byte
	reader  *bytes.Reader
	decoder *msgpack.Decoder
	scratch []byte
}

func newMsgpackScanner(body []byte) *msgpackScanner {
	reader := bytes.NewReader(body)
	return &msgpackScanner{body: body, reader: reader, decoder: msgpack.NewDecoder(reader)}
}

func (s *msgpackScanner) offset() int { return len(s.body) - s.reader.Len() }

func (s *msgpackScanner) end() error {
	if s.reader.Len() > 0 {
		return errors.New("more data follows the MessagePack value")
	}
	return nil
}

func (s *msgpackScanner) more(container token, read int) (bool, error) {
	return read < container.size, nil
}

func (s *msgpackScanner) key() ([]byte, error) {
	t, err := s.value()
	if err == nil && t.shape != shapeString && t.shape != shapeInteger {
		err = fmt.Errorf("a key is %s, not a string or an integer", t.shape)
	}
	return t.data, err
}

func (s *msgpackScanner) value() (token, error) {
	t, err := s.read()
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errMsgpackEnds
	}
	return t, err
}

func (s *msgpackScanner) read() (token, error) {
	code, err := s.decoder.PeekCode()
	switch {
	case err != nil:
		return token{}, err
	case msgpcode.IsString(code):
		return s.bytes(shapeString)
	case msgpcode.IsBin(code):
		return s.bytes(shapeBinary)
	case msgpcode.IsFixedMap(code), code == msgpcode.Map16, code == msgpcode.Map32:
		return s.header(shapeObject, s.decoder.DecodeMapLen)
	case msgpcode.IsFixedArray(code), code == msgpcode.Array16, code == msgpcode.Array32:
		return s.header(shapeArray, s.decoder.DecodeArrayLen)
	case code == msgpcode.Nil:
		return token{}, s.decoder.DecodeNil()
	default:
		return s.scalar(code)
	}
}

// header reads a length, and refuses one that the rest of the body cannot hold.
func (s *msgpackScanner) header(of shape, length func() (int, error)) (token, error) {
	size, err := length()
	if err == nil && (size < 0 || size > s.reader.Len()) {
		err = fmt.Errorf("%w: %s claims a length of %d, and %d bytes remain", errMsgpackEnds, of, size, s.reader.Len())
	}
	return token{shape: of, size: size}, err
}

func (s *msgpackScanner) bytes(of shape) (token, error) {
	t, err := s.header(of, s.decoder.DecodeBytesLen)
	if err != nil {
		return t, err
	}
	end := s.offset() + t.size
	t.data = s.body[s.offset():end:end]
	if of == shapeString && !utf8.Valid(t.data) {
		if t.data = mendSurrogates(t.data); !utf8.Valid(t.data) {
			return t, errInvalidUTF8
		}
	}
	_, err = s.reader.Seek(int64(end), io.SeekStart)
	return t, err
}

// mendSurrogates reads the surrogates that JavaScript's encoders write as three bytes each, just as
// JSON's escapes are read: a pair is its character, and a half is U+FFFD.
func mendSurrogates(text []byte) []byte {
	const width = 3
	surrogate := func(text []byte) rune {
		if len(text) < width || text[0] != 0xed || text[1]&0xe0 != 0xa0 || text[2]&0xc0 != 0x80 {
			return 0
		}
		return 0xd000 | rune(text[1]&0x3f)<<6 | rune(text[2]&0x3f)
	}
	mended := make([]byte, 0, len(text))
	for len(text) > 0 {
		first := surrogate(text)
		if first == 0 {
			mended, text = append(mended, text[0]), text[1:]
			continue
		}
		text = text[width:]
		r := utf16.DecodeRune(first, surrogate(text))
		if r != utf8.RuneError {
			text = text[width:]
		}
		mended = utf8.AppendRune(mended, r)
	}
	return mended
}

func (s *msgpackScanner) scalar(code byte) (token, error) {
	switch {
	case code == msgpcode.True, code == msgpcode.False:
		truth, err := s.decoder.DecodeBool()
		s.scratch = strconv.AppendBool(s.scratch[:0], truth)
		return token{shape: shapeBool, data: s.scratch}, err
	case code == msgpcode.Float, code == msgpcode.Double:
		x, err := s.decoder.DecodeFloat64()
		if err == nil && !isFinite(x) {
			err = errNotFinite
		}
		s.scratch = appendFloat(s.scratch[:0], x)
		return token{shape: shapeFloat, data: s.scratch}, err
	case code == msgpcode.Uint64:
		n, err := s.decoder.DecodeUint64()
		s.scratch = strconv.AppendUint(s.scratch[:0], n, 10)
		return token{shape: shapeInteger, data: s.scratch}, err
	case msgpcode.IsFixedNum(code), msgpcode.Uint8 <= code && code <= msgpcode.Int64:
		n, err := s.decoder.DecodeInt64()
		s.scratch = strconv.AppendInt(s.scratch[:0], n, 10)
		return token{shape: shapeInteger, data: s.scratch}, err
	default:
		return token{}, fmt.Errorf("the MessagePack type 0x%02x has no JSON equivalent", code)
	}
}
