package table

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/ops/internal/jobfile"
	"github.com/s1q/s1q/tests/harness"
)

const topic = `{"topic": {"type": "choice", "criteria": {"card_lost": "A lost card", "7": null}}}`

func stream(name, content string) jobfile.File {
	return jobfile.Stream(name, strings.NewReader(content))
}

func optionsFor(questions string, state ...string) Options {
	limits := messages.DefaultLimits()
	return Options{Questions: harness.Must(ReadQuestions(stream("questions", questions), limits)), State: state, Limits: limits}
}

// jobsOf lists each row's state and labels, or what is wrong.
func jobsOf(t *testing.T, options Options, files ...jobfile.File) string {
	options.Labelled = true
	in, err := Open(t.Context(), files, options)
	if err != nil {
		return err.Error()
	}
	var rows []string
	for entry, err := range (&jobfile.Run{Files: in.Files()}).Entries(t.Context()) {
		harness.Check(err)
		job, err := entry.Decode(nil, options.Limits)
		var labels []int
		if err == nil {
			labels, err = entry.Labels(job.Job)
		}
		if err != nil {
			rows = append(rows, err.Error())
		} else {
			rows = append(rows, fmt.Sprint(job.Episode, job.State.Text(), strings.Repeat("+picture", len(job.Images())), labels))
		}
	}
	return strings.Join(rows, " | ")
}

func TestTablesAsPeopleSaveThemGiveTheSameJobs(t *testing.T) {
	const clean = "text,topic\n\"Lost, \"\"é\"\"\",card_lost\n5; 6,7\n"
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	harness.Must(io.WriteString(zipper, clean))
	harness.Check(zipper.Close())
	for name, content := range map[string]string{
		"clean":           clean,
		"gzip":            zipped.String(),
		"semicolons":      "text;topic\r\n\"Lost, \"\"é\"\"\";card_lost\r\n\"5; 6\";7,0\r\n",
		"sep":             "sep=;\ntext;topic\n\"Lost, \"\"é\"\"\";card_lost\n\"5; 6\";7",
		"mark":            "\uFEFF\"text\"" + clean[4:],
		"UTF-16":          harness.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("text\ttopic\r\nLost, \"é\"\tcard_lost\r\n5; 6\t7\r\n")),
		"case":            " Text ,TOPIC\n\"Lost, \"\"é\"\"\",Card Lost \n5; 6,7.0\n",
		"label's text":    strings.Replace(clean, "card_lost", "A lost card", 1),
		"empty rows":      "\n,\ntext,topic\n,\n\"Lost, \"\"é\"\"\",card_lost\n\n \n5; 6,7\n,,\n",
		"titles":          "Text\n\"Q1, \"final,\nExported; 2024,\n\n" + clean,
		"joined":          strings.Replace(clean, "5; 6", "\uFEFFtext,topic\n5; 6", 1),
		"old Mac":         strings.ReplaceAll(clean, "\n", "\r"),
		"spaces":          "topic, text\ncard_lost, \"Lost, \"\"é\"\"\"\n7, 5; 6\n",
		"index and extra": ",text,topic,\n0,\"Lost, \"\"é\"\"\",card_lost,\n1,5; 6,7\n",
		"two-line name":   "\"Row\nnumber\",text,topic\n0,\"Lost, \"\"é\"\"\",card_lost\n1,5; 6,7\n",
		"JSON lines":      `{"text":"Lost, \"é\"","topic":"card_lost"}` + "\n" + `{"topic":7,"more":null,"text":"5; 6"}`,
		"padded":          "text,topic\n\" Lost, \"\"é\"\"\n\",card_lost\n5; 6   ,7\n",
		"from Python":     `{"text":"Lost, \"é\"","topic":"card_lost","n":NaN}{"text":"5; 6","topic":7,"n":-Infinity}`,
		"JSON array":      "\uFEFF[\n {\"Text\": \"Lost, \\\"é\\\"\",\n \"topic\": \"card_lost\"},\n {\"Text\": \"5; 6\", \"topic\": 7.0}\n]",
	} {
		if got := jobsOf(t, optionsFor(topic, "text"), stream(name, content)); got != `Lost, "é"[0] | 5; 6[1]` {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestWhatIsWrongWithATableIsNamed(t *testing.T) {
	for content, want := range map[string]string{
		"Title\nbody;topic\na;7":          `no column is called "text"; the columns are "body", "topic"`,
		"text,text\na,b":                  "columns 1 and 2 are both called",
		"text,topic\n":                    "no rows",
		"":                                "empty",
		"text,topic\na,7\nCaf\xe9,7":      "line 3 is not UTF-8",
		"x\n\ntext,topic\n\"a,7\nb,7\n":   "line 4: a cell starts with a quote",
		"text,topic\na, b,7\nc,7":         `invalid: the row has 3 cells and the header 2; put quotes around a cell that holds "," | c[1]`,
		"text,topic\n,7\nc,":              `invalid: the row has nothing in "text" | c[-1]`,
		"text,topic\na,8":                 `line 2 of t: column "topic": "8" is not among the options: "card_lost", "7"`,
		"{\"text\":oops}\n{\"text\":1.5}": "not a JSON object: invalid character 'o' looking for beginning of value | 1.5[-1]",
		"PK\x03\x04":                      "save it as CSV",
		"PAR1 and no more":                "cut short or damaged",
		"text,topic\na, b,\nc,":           "the row has 3 cells",
		"text,topic\na, b,,\nc,,\nd,7,":   "the row has 4 cells and the header 2; put quotes around a cell that holds \",\" | c[-1] | d[1]",
		// These are not wrong.
		`{"text":"\"NaN\"","topic":NaN}`:  `"NaN"[-1]`,
		"text\n\"  a\n  b\"":              "  a\n  b[-1]",
		"text\nOne, two\n5\" disk":        `One, two[-1] | 5" disk[-1]`,
		"text\ttopic\n\"So\" I said\t7\n": `"So" I said[1]`,
	} {
		if got := jobsOf(t, optionsFor(topic, "text"), stream("t", content)); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", content, got, want)
		}
	}
	if got := jobsOf(t, optionsFor(topic, "text"), stream("a", "text\na"), stream("b", "id,text\n1,b")); !strings.Contains(got, "need the same") {
		t.Errorf("tables of different columns: %s", got)
	}
	if got := jobsOf(t, optionsFor(topic, "text", "topic"), stream("t", "text,topic\na,7")); !strings.Contains(got, "may not see it") {
		t.Errorf("a label in the state: %s", got)
	}
}

func TestWhatIsWrongWithQuestionsIsNamed(t *testing.T) {
	for content, want := range map[string]string{
		`{"model":"m","questions":` + topic + "}": "<nil>",
		`{"questions":{"type":"noul"}}`:           "<nil>",
		`{"state":"s","questions":` + topic + "}": "state: every row would get the same",
		`{"type":"noul"}`:                         "needs a name",
		`{"q":{"type":"yes/no"}}`:                 "questions.q.type",
		"{\n\"q\": {\"type\": \"noul\",}\n}":      "line 2 of q",
		"Is it urgent?":                           "one JSON object",
	} {
		if _, err := ReadQuestions(stream("q", content), messages.DefaultLimits()); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", content, err, want)
		}
	}
}

func TestColumnsGiveTheStateTheEpisodeAndTheLabels(t *testing.T) {
	options := optionsFor(`{"ok":{"type":"noul"},"stars":{"type":"score","criteria":["1","2","3"]},"risk":{"type":"score","criteria":["low","high"]}}`, "Due date", "shot", "n")
	options.Episode, options.Labels = "run", []string{"ok=Fine?"}
	file := stream("t", "run,n,due_date,shot,fine?,stars,risk\nr1,2,May,checkout-333x777.png,YES,1,High\nr 2,,,checkout-333x777.png,0,3.0,0\n"+
		",,,absent.png,,,\n,,,oops,,,\n,,,checkout-333x777.png,,0,")
	file.Folder = harness.Path("tests/testdata/screens")
	got := strings.Split(jobsOf(t, options, file), " | ")
	for i, want := range []string{
		`r1{"Due date": "May", "n": "2"}+picture[0 0 1]`, jobfile.HashedName("r 2") + `{"Due date": "", "n": ""}+picture[1 2 0]`,
		"cannot read", `"oops" names none`, `"0" is not among the options: "1", "2", "3"`,
	} {
		if !strings.Contains(got[min(i, len(got)-1)], want) {
			t.Errorf("row %d lacks %s: %q", i+1, want, got)
		}
	}
}

// lastOption gives the last option 0.75, and refuses the state "busy" while that is set.
func lastOption(busy bool) func(context.Context, jobfile.Decoded) (*messages.Result, error) {
	return func(_ context.Context, job jobfile.Decoded) (*messages.Result, error) {
		if busy && job.State.Text() == "busy" {
			return nil, messages.Errorf(messages.CodeDeadlineExceeded, "late")
		}
		result := &messages.Result{Model: "m"}
		for _, question := range job.Questions {
			result.Answers = append(result.Answers, question.Answer([]float64{0.25, 0.75}, ""))
		}
		return result, nil
	}
}

// answered returns the output for a name with this ending.
func answered(t *testing.T, options Options, content, ending string, names ...string) string {
	in := harness.Must(Open(t.Context(), []jobfile.File{stream("t", content)}, options))
	layout, err := in.Layout("out"+ending, names)
	if err != nil {
		return err.Error()
	}
	var out strings.Builder
	writer := layout.NewWriter(&out)
	run := jobfile.Run{Files: in.Files(), Limits: options.Limits, Concurrency: 2, Answer: lastOption(false), Show: writer.Write, Observe: func(jobfile.Done) {}}
	harness.Check(errors.Join(run.Do(t.Context()), writer.Close()))
	return out.String()
}

const yesOrNo = `{"q":{"type":"noul"}}`

func TestTheOutputKeepsEveryRowAndColumn(t *testing.T) {
	const added = "q,q_probability,error\n"
	for _, c := range []struct{ in, ending, want string }{
		{"text,n,n\na,1\n,2,3\n", ".csv", "text,n,n," + added + "a,1,,false,0.75,\n" + `,2,3,,,"invalid: line 3 of t: the row has nothing in ""text"""` + "\n"},
		{"\uFEFFText;Sum\r\na;-1,5\r\n", ".csv", "\uFEFFText;Sum;q;q_probability;error\r\na;-1,5;false;0,75;\r\n"},
		{"text\terror\na,b\t\n", "", "text\terror\tq\tq_probability\tq_error\na,b\t\tfalse\t0.75\t\n"},
		{"text\terror\na,b\t\n", ".CSV", "text,error,q,q_probability,q_error\n\"a,b\",,false,0.75,\n"},
		{"text\na,b\n", "", "text," + added + "\"a,b\",false,0.75,\n"},
		{`{"text":"a","n":1}{"more":[1, {}],"text":"b"}`, ".csv", "text,n,more," + added + "a,1,,false,0.75,\nb,,\"[1,{}]\",false,0.75,\n"},
		{`{"text":"a","n":1.50}{"text":"b"}`, "", `{"text":"a","n":1.50,"q":false,"q_probability":0.75,"error":null}` + "\n" + `{"text":"b","q":false,"q_probability":0.75,"error":null}` + "\n"},
		{",text,zip,n,id,code\n0,a,01234,-2.5,123456789012345678901,12e3\n", ".jsonl",
			`{"column_1":0,"text":"a","zip":"01234","n":-2.5,"id":"123456789012345678901","code":"12e3","q":false,"q_probability":0.75,"error":null}` + "\n"},
		{"text,Q\na,b\n", ".csv", `the table has a column "q" already; give the answer another name, as in --answer predicted_q`},
		{"text\na\n", ".xlsx", "--output: s1q writes no .xlsx files; end the name in .csv, .tsv, .parquet or .jsonl"},
	} {
		if got := answered(t, optionsFor(yesOrNo, "text"), c.in, c.ending); got != c.want {
			t.Errorf("%q as %s:\ngot  %q\nwant %q", c.in, c.ending, got, c.want)
		}
	}
	options := optionsFor(`{"a":{"type":"choice","criteria":{"x":null,"=y":null}},"b":{"type":"score","criteria":["low","high"]}}`, "text")
	options.Labelled = true
	if got := answered(t, options, "text,a,b\nt,x,0\n", "", "b=risk"); got != "text,a,b,a_answer,a_answer_probability,risk,risk_probability,error\nt,x,0,'=y,0.75,high,0.75,\n" {
		t.Errorf("with labels: %q", got)
	}
}

func TestFormulasStayTextAndNumbersStayNumbers(t *testing.T) {
	for _, formula := range []string{"=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=A1", " =A1", "- Link", "-1e3*A1", "+49 170 12345", "-1\n+A1"} {
		if got := inert(formula); got != "'"+formula || withoutApostrophe(got) != formula {
			t.Errorf("%q became %q", formula, got)
		}
	}
	for _, harmless := range []string{"-5", "+3.5", "-1.234,56", "-1 234,5", "-2e-07", "-5%", "-$5.00", "-5,00 €", "-", "a=b", "007", ""} {
		if got := inert(harmless); got != harmless || withoutApostrophe("'"+got) == harmless {
			t.Errorf("%q became %q", harmless, got)
		}
	}
}

func TestParquetKeepsItsTypes(t *testing.T) {
	const want = `{"text":"one","count":-7,"unsigned":4294967295,"ratio":2.0,"price":-12.50,"day":"2024-02-29","at":"2024-02-29 13:05:07.25+00:00","ok":true,"tags":[["a"],[],["b",null]],"box":{"y":1,"x":"é"},"bytes":"/wA=","q":false,"q_probability":0.75,"error":null
{"text":"=two","count":null,"unsigned":0,"ratio":0.1,"price":null,"day":null,"at":null,"ok":false,"tags":[],"box":null,"bytes":null,"q":false,"q_probability":0.75,"error":null
{"text":null,"count":4611686018427387904,"unsigned":null,"ratio":null,"price":0.05,"day":"1969-12-31","at":null,"ok":null,"tags":null,"box":{"y":null,"x":""},"bytes":null,"q":null,"q_probability":null,"error":"invalid: line 3 of t: the row has nothing in \"text\""`
	options, original := optionsFor(yesOrNo, "text"), string(harness.Must(os.ReadFile("testdata/types.parquet")))
	again := func(parquet string) string { return answered(t, options, parquet, ".jsonl", "again") }
	for _, got := range []string{answered(t, options, original, ".jsonl"), again(answered(t, options, original, ".parquet"))} {
		lines := strings.Split(got, "\n")
		for i, start := range strings.Split(want, "\n") {
			if !strings.HasPrefix(lines[i], start) {
				t.Errorf("got  %s\nwant %s", lines[i], start)
			}
		}
	}
	if got := again(answered(t, options, "text,n,x,zip\na,1,1,007\nb,,2.5,8\n", ".parquet")); !strings.Contains(got, `{"text":"b","n":null,"x":2.5,"zip":"8","q":false,`) {
		t.Errorf("from CSV: %s", got)
	}
	for at := 4; at < len(original); at += 41 { // damage may go unseen, but must not crash
		damaged := []byte(original)
		damaged[at] ^= 0xff
		jobsOf(t, options, stream("t", string(damaged)))
	}
}

func TestParquetKeepsDurationsAnd16BitFloats(t *testing.T) {
	want := []string{
		`{"text":"one","weight":-1.5,"vector":[0.25,2.0],"took":"1 days 01:01:01","laps":{"best":"0 days 00:00:00.0015"},"q":false,`,
		`{"text":"two","weight":null,"vector":[],"took":"-1 days +23:59:59","laps":null,"q":false,`,
	}
	options, original := optionsFor(yesOrNo, "text"), string(harness.Must(os.ReadFile("testdata/arrow.parquet")))
	for _, got := range []string{answered(t, options, original, ".jsonl"), answered(t, options, answered(t, options, original, ".parquet"), ".jsonl", "again")} {
		if !strings.HasPrefix(got, want[0]) || !strings.Contains(got, want[1]) {
			t.Errorf("got\n%s\nwant\n%s", got, strings.Join(want, "\n"))
		}
	}
}

// runInto answers a table into a file, and returns the states that it sent.
func runInto(t *testing.T, path, content string, resume, busy bool) (sent string, err error) {
	options := optionsFor(yesOrNo, "text")
	in := harness.Must(Open(t.Context(), []jobfile.File{stream("t", content)}, options))
	output, err := harness.Must(in.Layout(path, nil)).Create(path, resume)
	if err != nil {
		return "", err
	}
	run := jobfile.Run{Files: in.Files(), Limits: options.Limits, Concurrency: 1, Output: output.Results, Show: output.Write, Observe: func(jobfile.Done) {}}
	run.Answer = func(ctx context.Context, job jobfile.Decoded) (*messages.Result, error) {
		sent += job.State.Text() + " "
		return lastOption(busy)(ctx, job)
	}
	if err = run.AllowCorrections(t.Context()); err == nil {
		err = run.Do(t.Context())
	}
	return sent, errors.Join(err, output.Close())
}

func TestResumingSendsOnlyFailedCorrectedAndNewRows(t *testing.T) {
	const first, corrected = "text,note\na,1\nbusy,2\n,3\ntpyo,4\nb,5\n", "text,note\na,one\nbusy,2\nfilled,3\ntypo,4\nb,5\nnew,6\n"
	for _, name := range []string{"out.csv", "out.parquet"} {
		folder := t.TempDir()
		path := filepath.Join(folder, name)
		harness.Must(runInto(t, path, first, false, true))
		before := string(harness.Must(os.ReadFile(path)))
		for content, want := range map[string]string{"text,note\nx,1\ny,2\nz,3\nw,4\nb,5\n": "most rows are not those", first[:14]: "more results than"} {
			if sent, err := runInto(t, path, content, true, false); !strings.Contains(fmt.Sprint(err), want) || sent != "" || string(harness.Must(os.ReadFile(path))) != before {
				t.Errorf("%q: sent %q, with %v", content, sent, err)
			}
		}
		if _, err := runInto(t, path, first, false, false); !errors.Is(err, jobfile.ErrOutputExists) {
			t.Errorf("without resuming: %v", err)
		}
		sent, err := runInto(t, path, corrected, true, false)
		if got := string(harness.Must(os.ReadFile(path))); err != nil || sent != "busy filled typo new " || got != answered(t, optionsFor(yesOrNo, "text"), corrected, filepath.Ext(name)) {
			t.Errorf("sent %q, and got %v and %q", sent, err, got)
		}
		if left := harness.Must(os.ReadDir(folder)); len(left) != 2 {
			t.Errorf("the folder holds %v", left)
		}

		later := harness.Must(os.Stat(path)).ModTime().AddDate(0, 0, 1)
		harness.Check(os.Chtimes(path, later, later))
		if _, err := runInto(t, path, corrected, true, false); !strings.Contains(fmt.Sprint(err), "changed after s1q wrote it") {
			t.Errorf("an output that was edited: %v", err)
		}
		harness.Check(os.Remove(path))
		if sent, err := runInto(t, path, corrected, true, false); sent != "" || err != nil {
			t.Errorf("from the results alone: sent %q, with %v", sent, err)
		}
		harness.Check(os.Remove(path))
		if sent, err := runInto(t, path, "text\nanew\n", false, false); sent != "anew " || err != nil {
			t.Errorf("starting again: sent %q, with %v", sent, err)
		}
	}
}
