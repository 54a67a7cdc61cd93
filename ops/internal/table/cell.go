package table

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"math"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

type kind uint8

const (
	absent kind = iota
	null
	untyped // from a format that has only text, so it may be a number
	text
	boolean
	integer
	longInteger // which a float would round
	float
	nested // a list or an object, as JSON
	binary
)

// with returns the kind of a column that has cells of both.
func (k kind) with(other kind) kind {
	switch low, high := min(k, other), max(k, other); {
	case low <= null, low == high, low == integer && high <= float:
		return high
	default:
		return text
	}
}

type cell struct {
	kind kind
	text string
}

func (c cell) isBlank() bool { return strings.TrimSpace(c.text) == "" }

// spelled is the cell in a format that has only text.
func (c cell) spelled() string {
	if c.kind == binary {
		return base64.StdEncoding.EncodeToString([]byte(c.text))
	}
	return c.text
}

const longestNumber = 32

var (
	jsonNumber       = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d{1,2})?$`)
	withDecimalComma = regexp.MustCompile(`^-?\d+,\d+$`)
)

// narrowest is the kind that holds the cell without loss. A code such as 007 stays text.
func (c cell) narrowest() kind {
	if c.kind != untyped && c.kind != integer && c.kind != float {
		return c.kind
	}
	const exactInFloat, floatDigits = 1 << 53, 17
	whole, err := strconv.ParseInt(c.text, 10, 64)
	switch {
	case c.text == "":
		return null
	case c.kind == untyped && (len(c.text) > longestNumber || !jsonNumber.MatchString(c.text)):
		return text
	case err == nil && -exactInFloat <= whole && whole <= exactInFloat:
		return integer
	case err == nil:
		return longInteger
	}
	digits, _, _ := strings.Cut(strings.ToLower(c.text), "e")
	// A code such as 12e3 is no number to whoever typed it.
	if c.kind == untyped && !strings.ContainsAny(c.text[1:], ".+-") || len(strings.Trim(strings.Replace(digits, ".", "", 1), "-0")) > floatDigits {
		return text
	}
	return float
}

// floatCell spells a number as Python does, so that a Parquet file gives the prompt of its CSV twin.
func floatCell(x float64, bits int) cell {
	switch size := math.Abs(x); {
	case math.IsNaN(x):
		return cell{kind: null}
	case math.IsInf(x, 0):
		return cell{text, strings.TrimPrefix(strings.ToLower(strconv.FormatFloat(x, 'f', -1, bits)), "+")}
	case size != 0 && (size < 1e-4 || size >= 1e16):
		return cell{float, strconv.FormatFloat(x, 'e', -1, bits)}
	case x == math.Trunc(x):
		return cell{float, strconv.FormatFloat(x, 'f', 1, bits)}
	default:
		return cell{float, strconv.FormatFloat(x, 'f', -1, bits)}
	}
}

// asJSON takes the kind of its column, which says whether an untyped cell is a number.
func (c cell) asJSON(ofColumn kind) []byte {
	if c.kind == untyped && ofColumn >= integer && ofColumn <= float {
		c.kind = c.narrowest()
	}
	switch c.kind {
	case absent, null:
		return []byte("null")
	case untyped, text, binary:
		return quoted(c.spelled())
	default:
		return []byte(c.text)
	}
}

func quoted(text string) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always can be
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}

// appendField adds to an object that has been opened.
func appendField(object []byte, key string, value []byte) []byte {
	if len(object) > 1 {
		object = append(object, ',')
	}
	return append(append(append(object, quoted(key)...), ':'), value...)
}

// pictureEndings include some that no job takes, so that those are refused and not read as text.
var pictureEndings = []string{".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".heic", ".avif"}

// picture returns the cell as a job names or holds a picture, or "" if it is none.
func (c cell) picture() string {
	const longestPath = 4096
	switch name := strings.TrimSpace(c.text); {
	case c.kind == binary:
		if mediaType := http.DetectContentType([]byte(c.text)); strings.HasPrefix(mediaType, "image/") {
			return "data:" + mediaType + ";base64," + c.spelled()
		}
	case c.kind == nested && strings.HasPrefix(name, `{"bytes":`): // as Hugging Face's data sets have them
		var image struct {
			Bytes []byte
			Path  string
		}
		if json.Unmarshal([]byte(name), &image) == nil && image.Bytes != nil {
			return cell{binary, string(image.Bytes)}.picture()
		}
		return cell{text, image.Path}.picture()
	case strings.HasPrefix(name, "data:image/"):
		return name
	case len(name) < longestPath && !strings.Contains(name, "\n") && slices.Contains(pictureEndings, strings.ToLower(path.Ext(name))):
		return name
	}
	return ""
}
