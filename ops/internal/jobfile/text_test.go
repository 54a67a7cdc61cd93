package jobfile

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"strings"
	"testing"

	"github.com/s1q/s1q/messages"
)

func gzipped(t *testing.T, text string) string {
	var file bytes.Buffer
	writer := gzip.NewWriter(&file)
	if _, err := writer.Write([]byte(text)); err != nil || writer.Close() != nil {
		t.Fatal(err)
	}
	return file.String()
}

func TestAGzippedFileGivesTheSameResults(t *testing.T) {
	first, second := "\uFEFF"+job("a")+"\r\n{broken\n", pretty(job("b"), "  ")
	want, _, err := runInto(t, "", first+second)
	if err != nil || strings.Count(want, "\n") != 3 {
		t.Fatal(want, err)
	}
	for _, file := range []string{gzipped(t, first+second), gzipped(t, first) + gzipped(t, second)} {
		if got, _, err := runInto(t, "", file); got != want || err != nil {
			t.Errorf("got %s and %v, want %s", got, err, want)
		}
	}
}

func TestAFileThatCannotBeUnpackedEndsTheRun(t *testing.T) {
	whole := gzipped(t, job("a")+"\n")
	for file, want := range map[string]string{
		whole[:len(whole)-4]:              "unexpected EOF",
		whole[:len(whole)-8] + "12345678": "checksum",
		"PK\x03\x04" + job("a"):           "it is a zip archive",
		"\x28\xb5\x2f\xfd\n" + job("a"):   "it is compressed with zstd",
	} {
		if _, _, err := runInto(t, "", file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAResultCannotCommandATerminal(t *testing.T) {
	const key = "a\u009b2J\u202e\x7f\U000e0041é😀"
	var line strings.Builder
	if err := (&Run{Output: &line}).write(outcome{result: &messages.Result{Answers: []messages.Answer{{Key: "q", Type: messages.TypeChoice, Choice: key}}}}); err != nil {
		t.Fatal(err)
	}
	var result struct {
		Answers map[string]struct{ Choice string }
	}
	if err := json.Unmarshal([]byte(line.String()), &result); err != nil || result.Answers["q"].Choice != key ||
		!strings.Contains(line.String(), `"a\u009b2J\u202e\u007f\udb40\udc41é😀"`) {
		t.Errorf("got %q and %v", line.String(), err)
	}
}
