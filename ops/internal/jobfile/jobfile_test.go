package jobfile

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"

	"github.com/s1q/s1q/messages"
)

func job(state string) string {
	return `{"state":"` + state + `","questions":{"q":{"type":"score","criteria":[{"a":"}"},{"b":"\\"}]}}}`
}

func pretty(job, indent string) string {
	var out bytes.Buffer
	_ = json.Indent(&out, []byte(job), "", indent)
	return out.String()
}

func inUTF16(text string, order binary.AppendByteOrder) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func smallLimits() messages.Limits {
	limits := messages.DefaultLimits()
	limits.TextBytes, limits.ImageBytes = 400, 400
	return limits
}

// describe reads a file a byte at a time, and gives each entry's line, and its state or error code.
func describe(t *testing.T, file string) []string {
	t.Helper()
	var found []string
	for entry, err := range Read("jobs", iotest.OneByteReader(strings.NewReader(file)), smallLimits().TextBytes) {
		if err != nil {
			t.Fatal(err)
		}
		job, err := entry.Decode(nil, smallLimits())
		what := job.State.Text()
		if failure, failed := errors.AsType[*messages.Error](err); failed {
			what = string(failure.Code)
		}
		found = append(found, fmt.Sprintf("%d %s", entry.Line, what))
	}
	return found
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	a, b := job("é😀"), job("b")
	lines := a + "\r\n" + b + "\r\n"
	for name, c := range map[string]struct {
		file       string
		secondLine int
	}{
		"no last line end":  {a + "\n" + b, 2},
		"CRLF":              {lines, 2},
		"CR":                {a + "\r" + b, 2},
		"byte-order marks":  {"\uFEFF" + a + "\n\uFEFF" + b, 2},
		"blank lines":       {a + "\n\n \t\r\n  " + b + "\n\n", 4},
		"UTF-16 LE":         {inUTF16("\uFEFF"+lines, binary.LittleEndian), 2},
		"UTF-16 BE":         {inUTF16("\uFEFF"+lines, binary.BigEndian), 2},
		"bare UTF-16 LE":    {inUTF16(lines, binary.LittleEndian), 2},
		"bare UTF-16 BE":    {inUTF16(lines, binary.BigEndian), 2},
		"pretty":            {pretty(a, "  ") + "\n" + pretty(b, "\t"), 17},
		"pretty, no indent": {pretty(a, "") + "\n" + pretty(b, ""), 17},
		"one line":          {a + b, 1},
		"two arrays":        {"[" + a + "]\n[" + b + "]", 2},
		"array":             {"[" + a + ",\n" + b + "]\n", 2},
	} {
		if got, want := describe(t, c.file), []string{"1 é😀", fmt.Sprint(c.secondLine, " b")}; !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
	if got := describe(t, "\uFEFF\r\n"); !slices.Equal(got, []string{"1 malformed"}) {
		t.Errorf("an empty file gave %q", got)
	}
}

func TestBadLineCostsOnlyItself(t *testing.T) {
	bad := map[string]string{
		"# a comment": "malformed", "[1, 2]": "malformed", `{"state": 'x'}`: "malformed", job("\xe9"): "malformed",
		`{}`: "invalid", job(strings.Repeat("x", 400)): "too_large", `{"a":` + strings.Repeat("[", 900): "too_large",
	}
	for size := 1; size < len(job("cut")); size++ {
		bad[job("cut")[:size]] = "malformed"
	}
	for line, code := range bad {
		for _, end := range []string{"\n", "\r\n"} {
			got := describe(t, strings.Join([]string{job("a"), line, job("b"), line}, end))
			if want := []string{"1 a", "2 " + code, "3 b", "4 " + code}; !slices.Equal(got, want) {
				t.Errorf("%.80s: got %q", line, got)
			}
		}
	}
}

func TestBadElementCostsOnlyItself(t *testing.T) {
	whole := job("cut")
	for _, bad := range []string{"null", "42", `"a, ]{ text"`, `[1, {"a": 2}]`, "oops", `{"state": 'x'}`, whole[:len(whole)-1], whole[:len(whole)-2], strings.Replace(whole, "]", "", 1)} {
		for layout, file := range map[string]string{
			"one line":   "[" + bad + "," + job("a") + ", " + bad + ", " + job("b") + "]",
			"one a line": "[\n  " + strings.Join([]string{bad, job("a"), bad, job("b")}, ",\n  ") + "\n]\n",
		} {
			var got []string
			for _, entry := range describe(t, file) {
				got = append(got, strings.Fields(entry)[1])
			}
			if !slices.Equal(got, []string{"malformed", "a", "malformed", "b"}) {
				t.Errorf("%s, %s: got %q", bad, layout, got)
			}
		}
	}
}

func TestWhatWasNotReadIsNamed(t *testing.T) {
	unquoted := strings.Replace(job("a"), `"a"`, `"a`, 1)
	for file, want := range map[string]string{
		"[" + job("a") + ",\n" + job("b") + "\n": "line 2 of jobs: the array has no closing bracket",
		"[" + job("a") + ",":                     "line 1 of jobs: the array has no closing bracket",
		`[{"state":"a,"questions":{}},{"questions":{}},{"questions":{}}]` + "\n": "lines 1 to 1 seem to hold 3 jobs",
		"oops" + strings.Repeat(unquoted, 9):                                     "lines 1 to 1 seem to hold 9 jobs",
	} {
		if output, _, err := runInto(t, "", file); err != nil || !strings.Contains(output, want) {
			t.Errorf("%.80s: %v\n%s", file, err, output)
		}
	}
}

func TestBadPrettyJobIsNamedByTheLineOfItsFault(t *testing.T) {
	broken := strings.Replace(pretty(job("a"), "  "), `"score",`, `"score,`, 1)
	file := "\n" + broken + "\n" + pretty(job("b"), "  ")
	if got := describe(t, file); !slices.Equal(got, []string{"2 malformed", "18 b"}) {
		t.Errorf("got %q", got)
	}
	entry := Entry{File: "jobs.json", Line: 2, Body: []byte(broken)}
	if got := entry.Locate(messages.Errorf(messages.CodeMalformed, "why")).Detail; got != "line 6 of jobs.json: why" {
		t.Errorf("got %q", got)
	}
}

func TestScreenshotReplacesAnyState(t *testing.T) {
	const questions = `"questions": {"12": {"type": "noul"}, "3": {"type": "noul"}}`
	for _, body := range []string{`{` + questions + `}`, `{"state": "text", ` + questions + `}`, "{\n" + questions + ` , "state": {"image": ""}}`} {
		job, err := Entry{Body: []byte(body)}.Decode([]byte("png"), smallLimits())
		if err != nil {
			t.Fatal(err)
		}
		sent, err := messages.DecodeJob(job.Body, job.Encoding, smallLimits())
		if err != nil || string(sent.Image) != "png" || sent.Questions[0].Key != "12" || sent.Questions[1].Key != "3" {
			t.Errorf("%s: %+v, %v", body, sent, err)
		}
	}
	if _, err := (Entry{Body: []byte(`{"image":"data:;base64,AAAA",` + questions + `}`)}).Decode([]byte("png"), smallLimits()); !errors.Is(err, messages.CodeInvalid) {
		t.Errorf("with a picture of its own: %v", err)
	}
	if _, err := (Entry{Body: []byte(job("s"))}).Decode(make([]byte, 390), smallLimits()); !errors.Is(err, messages.CodeTooLarge) {
		t.Errorf("error %v", err)
	}
}

func FuzzRead(f *testing.F) {
	f.Add("[" + job("a") + ",\n" + pretty(job("b"), "") + "]\n{\"\n\xff")
	f.Fuzz(func(t *testing.T, file string) {
		// The leading line ends keep it from passing for UTF-16.
		// After the last job may come the error of an array that is still open.
		found := describe(t, "\n\n"+file+"\n"+job("last"))
		if !slices.ContainsFunc(found[max(0, len(found)-2):], func(entry string) bool { return strings.HasSuffix(entry, " last") }) {
			t.Errorf("the last job was lost: %q", found)
		}
	})
}
