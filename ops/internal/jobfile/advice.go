package jobfile

import (
	"bufio"
	"bytes"
	"errors"
	"regexp"
)

// ErrTable is one line of advice, in place of an error for each row.
var ErrTable = errors.New("is a table; say what to ask, and of which column, as in: --questions questions.json --state text")

var (
	startsWithObject = regexp.MustCompile(`^\x{feff}?\s*(\[\s*)?\{`)
	// ofJobs is found in any file of jobs, of rows, of results or of recorded requests.
	ofJobs    = regexp.MustCompile(`(?i)"(questions?|request|answers|error)"\s*:\s*[{\[]\s*["{]|"` + traceFormat + `"|"type"\s*:\s*"(feedback|noul|choice|score)"`)
	flatRows  = regexp.MustCompile(`^[^{]*\{[^{}]+\}[\s,]*\{[^{}]+\}`)
	delimited = regexp.MustCompile(`(?m)^[^{\[\r\n].*[,;\t].*\s+[^{\[\s].*[,;\t]`)
	tableName = regexp.MustCompile(`(?i)\.[ct]sv(\.gz)?$`)
)

// StartsWithObject reports whether text starts as a JSON object, or as an array of them.
func StartsWithObject(text []byte) bool { return startsWithObject.Match(text) }

// startsAsTable goes by the text that has come, and waits for no more.
func startsAsTable(name string, text *bufio.Reader) bool {
	_, _ = text.Peek(1) // the next read meets the same error
	head, _ := text.Peek(text.Buffered())
	if StartsWithObject(head) {
		return flatRows.Match(head) && !ofJobs.Match(head)
	}
	return len(head) > 0 && tableName.MatchString(name) || !bytes.Contains(head, []byte(`"questions"`)) && delimited.Match(head)
}
