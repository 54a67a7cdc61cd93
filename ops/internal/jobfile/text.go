package jobfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/klauspost/compress/gzip"
	utf "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const bufferBytes = 64 << 10

var errParquet = errors.New("it is Parquet")

// otherFormats are those in which data sets come too, by how they start.
var otherFormats = map[string]error{
	"PK\x03\x04":       errors.New("it is a zip archive or a workbook; unpack it, or save it as CSV"),
	"\xd0\xcf\x11\xe0": errors.New("it is a workbook; save it as CSV"),
	"\x28\xb5\x2f\xfd": errors.New("it is compressed with zstd; give it gzipped or plain"),
	"\xfd7zX":          errors.New("it is compressed with xz; give it gzipped or plain"),
	"PAR1":             errParquet,
}

// OpenText returns the text of a file, gzipped or plain, in UTF-8.
func OpenText(input io.Reader) (*bufio.Reader, error) {
	raw := bufio.NewReaderSize(input, bufferBytes)
	start, _ := raw.Peek(4) // the next read meets the same error
	if err := otherFormats[string(start)]; err != nil {
		return nil, err
	}
	if !bytes.HasPrefix(start, []byte("\x1f\x8b")) {
		return asUTF8(raw), nil
	}
	unzipped, err := gzip.NewReader(raw)
	if err != nil {
		return nil, err
	}
	return asUTF8(bufio.NewReaderSize(unzipped, bufferBytes)), nil
}

// asUTF8 keeps a byte-order mark.
func asUTF8(raw *bufio.Reader) *bufio.Reader {
	start, _ := raw.Peek(2) // the next read meets the same error
	var order utf.Endianness
	// JSON starts with ASCII, so without a byte-order mark a zero gives UTF-16 away.
	switch {
	case len(start) < 2:
		return raw
	case string(start) == "\xff\xfe", start[0] != 0 && start[1] == 0:
		order = utf.LittleEndian
	case string(start) == "\xfe\xff", start[0] == 0 && start[1] != 0:
		order = utf.BigEndian
	default:
		return raw
	}
	return bufio.NewReaderSize(transform.NewReader(raw, utf.UTF16(order, utf.IgnoreBOM).NewDecoder()), bufferBytes)
}

// Printable escapes what JSON lets through and a terminal would obey, such as U+009B and U+202E.
// The JSON means what it did.
func Printable(json []byte) []byte {
	escaped := make([]byte, 0, len(json)+1)
	for _, r := range string(json) {
		if r == '\n' || unicode.IsGraphic(r) {
			escaped = utf8.AppendRune(escaped, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped
}
