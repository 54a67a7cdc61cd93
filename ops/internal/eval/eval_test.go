package eval

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/ops/internal/jobfile"
)

func fileOf(name, text string) jobfile.File {
	return jobfile.File{Name: name, Open: func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(text)), nil }}
}

func evaluate(t *testing.T, rows, results, baseline string) (*Summary, error) {
	run := jobfile.Run{Files: []jobfile.File{fileOf("rows", rows)}, Limits: messages.DefaultLimits()}
	var evaluation Evaluation
	saved := OpenSaved(t.Context(), []jobfile.File{fileOf("results", results)}, run)
	defer saved.Close()
	if baseline != "" {
		evaluation.Baseline = OpenSaved(t.Context(), []jobfile.File{fileOf("baseline", baseline)}, run)
		defer evaluation.Baseline.Close()
	}
	if err := evaluation.AddSaved(t.Context(), run, saved); err != nil {
		return nil, err
	}
	return evaluation.Finish()
}

func mustEvaluate(t *testing.T, rows, results, baseline string) *Summary {
	t.Helper()
	summary, err := evaluate(t, rows, results, baseline)
	if err != nil {
		t.Fatal(err)
	}
	return summary
}

func testdata(t *testing.T, name string) string {
	text, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestFiguresAreThoseOfScikitLearnAndSciPy(t *testing.T) {
	summary := mustEvaluate(t, testdata(t, "rows.jsonl"), testdata(t, "run.jsonl"), testdata(t, "baseline.jsonl"))
	c := summary.Comparison
	got := map[string]map[string]float64{allTypes: {
		"accuracy": summary.Overall().Accuracy, "gain": c.Accuracy.Gain, "p": c.Accuracy.P, "changed": float64(c.Changed),
		"mean shift": c.MeanShift, "largest shift": c.Shifts[0].Shift, "worst mistake": summary.Mistakes[0].Expected.Probability,
		"p95": summary.Compute.P95,
	}}
	for _, s := range summary.Scores[:3] {
		got[s.Type] = map[string]float64{
			"accuracy": s.Accuracy, "low": s.Interval.Low, "high": s.Interval.High, "log loss": s.LogLoss, "brier": s.Brier,
			"calibration error": s.Error, "temperature": s.Temperature.Value, "loss at that temperature": s.Temperature.LogLoss,
			"coverage at 0.8": s.ByProbability[2].Coverage, "accuracy at 0.8": *s.ByProbability[2].Accuracy,
		}
	}
	got["choice"]["accuracy at a confidence of 0.8"] = *summary.Scores[0].ByConfidence[2].Accuracy
	got["score"]["level error"] = *summary.Scores[2].LevelError
	var want map[string]map[string]float64
	if err := json.Unmarshal([]byte(testdata(t, "figures.json")), &want); err != nil {
		t.Fatal(err)
	}
	for kind, figures := range got {
		for name, value := range figures {
			tolerance := 1e-9
			if strings.Contains(name, "temperature") { // which is interpolated
				tolerance = 1e-4
			}
			if !(math.Abs(value-want[kind][name]) <= tolerance*math.Abs(value)) {
				t.Errorf("%s, %s: got %v, want %v", kind, name, value, want[kind][name])
			}
		}
	}
}

// The values are SciPy's.
func TestStatisticsAtTheirEdges(t *testing.T) {
	for i, c := range [][2]float64{
		{mcNemar(49700, 50300), 0.058197353110190364}, {mcNemar(6, 0), 0.03125}, {mcNemar(0, 0), 1}, {mcNemar(4, 4), 1},
		{wilson(0, 20).Low, 0}, {wilson(0, 20).High, 0.16112515805281938}, {wilson(20, 20).High, 1},
	} {
		if !(math.Abs(c[0]-c[1]) < 1e-9) {
			t.Errorf("case %d: got %v, want %v", i, c[0], c[1])
		}
	}
}

func noulRow(label string) string {
	return `{"state":"s","questions":{"q":{"type":"noul"}},"x_expected":{"q":` + label + "}}\n"
}

func noulResult(p float64) string {
	return fmt.Sprintf(`{"model":"m","answers":{"q":{"type":"noul","noul":%g}}}`+"\n", p)
}

const failedResult = `{"detail":"no","error":{"code":"failed"}}` + "\n"

func TestFailedJobsCountAsWrong(t *testing.T) {
	rows := noulRow("true") + noulRow("true") + `{"request":{"questions":{}},"expected":{"a":1,"b":null}}` + "\n{broken\n" + noulRow("null")
	summary := mustEvaluate(t, rows, noulResult(0.9)+failedResult+failedResult+failedResult+noulResult(0.1), "")
	noul, all := summary.Scores[0], summary.Overall()
	if summary.Jobs != 5 || summary.Failed != 3 || summary.Unlabelled != 1 || summary.Failures[2].Line != 4 {
		t.Errorf("got %+v", summary.Run)
	}
	if noul.Accuracy != 0.5 || noul.ByProbability[0].Coverage != 0.5 || all.Questions != 3 || all.Right != 1 || all.Failed != 2 {
		t.Errorf("got %+v for nouls and %+v for all", noul, all)
	}
}

func TestAnIgnoredFieldIsNamed(t *testing.T) {
	seeded := strings.Replace(noulRow("true"), `"state"`, `"seed":7,"state"`, 1)
	warnings := mustEvaluate(t, noulRow("true")+seeded+seeded, strings.Repeat(noulResult(0.9), 3), "").Warnings
	if len(warnings) != 1 || warnings[0].Line != 2 || warnings[0].Jobs != 2 || !strings.Contains(warnings[0].Text, "seed") {
		t.Errorf("got %+v", warnings)
	}
}

func TestEveryFigureCanBeWrittenWhateverTheAnswers(t *testing.T) {
	for result, temperature := range map[string]string{noulResult(0): "over 16", noulResult(1): "under 0.06", noulResult(0.5): "1.00", failedResult: ""} {
		summary := mustEvaluate(t, noulRow("true"), result, failedResult)
		if _, err := json.Marshal(summary); err != nil {
			t.Errorf("%s: %v", result, err)
		}
		var page strings.Builder
		if err := summary.WriteReport(&page); err != nil || strings.Contains(page.String(), "NaN") || !strings.Contains(page.String(), temperature) {
			t.Errorf("%s: want the temperature %q, got %v and:\n%s", result, temperature, err, page.String())
		}
	}
}

func TestLabels(t *testing.T) {
	job := &messages.Job{Questions: []messages.Question{
		messages.Choice("c", "", messages.Labeled("a", "A"), messages.Labeled("7", "B")), messages.Noul("n", ""),
		messages.Score("s", "", "low", "high"), messages.Score("stars", "", "1", "2", "3"),
	}}
	for labels, want := range map[string]string{
		`{"c":"a","n":true,"s":1}`:       "[0 0 1 -1]",
		`{"c":7,"n":"No","s":"high"}`:    "[1 1 1 -1]",
		`{"c":null,"n":1.0,"stars":2.0}`: "[-1 0 -1 2]",
		`{"n":0,"s":"0","stars":"3"}`:    "[-1 1 0 2]",
		`{"c":"A"}`:                      `expected."c": "A" is not among the options: "a", "7"`,
		`{"c":0}`:                        "not among the options",
		`{"c":["a"]}`:                    "not a list",
		`{"n":0.7}`:                      "not among the options",
		`{"s":2}`:                        "not among the options",
		`{"s":0.5}`:                      "not among the options",
		`{"stars":"2"}`:                  "either of two levels",
		`{"d":"a"}`:                      `no question "d"`,
		`{"c":"a","c":7}`:                "two labels",
		`"a"`:                            "must be an object",
	} {
		if got, err := jobfile.ReadLabels(job, json.RawMessage(labels)); !strings.Contains(fmt.Sprint(got, err), want) {
			t.Errorf("%s: got %v and %v, want %s", labels, got, err, want)
		}
	}
}

func TestResultsOfOtherJobsAreRefused(t *testing.T) {
	good := noulResult(0.9)
	for results, want := range map[string]string{
		good:                   "results ends before the result for line 2 of rows",
		good + good + good:     "more results than there are jobs, from line 3",
		good + noulResult(1.5): "line 2 of rows: its result lacks a probability",
		good + noulRow("true"): "line 2 of results: not a result",
		good + strings.Replace(good, `"q"`, `"r"`, 1):                                `no noul answer to the question "q"`,
		good + strings.Replace(good, `"m"`, `"m","x_s1q":{"request_sha256":"0"}`, 1): "line 2 of results is the result of another job",
	} {
		if _, err := evaluate(t, noulRow("true")+noulRow("true"), results, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestATraceIsItsOwnBaselineWithoutLabels(t *testing.T) {
	const request = `{"type":"request","request":{"state":"s","questions":{"q":{"type":"noul"}}},"response":%s}` + "\n"
	trace := `{"type":"header","format":"s1-trace/1"}` + "\n"
	for _, response := range []string{noulResult(0.9), noulResult(0.6), noulResult(0.2), "null"} {
		trace += fmt.Sprintf(request, strings.TrimSpace(response))
	}
	summary := mustEvaluate(t, trace, noulResult(0.9)+noulResult(0.4)+noulResult(0.49)+noulResult(0.5), trace)
	c := summary.Comparison
	if c.Questions != 3 || c.Identical != 1 || c.Changed != 1 || c.Changes[0].Line != 3 || c.Shifts[0].Line != 4 || c.Accuracy != nil || summary.Baseline.Failed != 1 {
		t.Errorf("got %+v", c)
	}
}

func TestTheReportKeepsAUsersTextAsText(t *testing.T) {
	const markup = `</pre><script>alert(1)</script>`
	question := `{"type":"choice","instructions":"M","criteria":{"M":"M!","b":null}}`
	rows := `{"id":"M","request":{"state":"M","questions":{"M":` + question + `}},"expected":{"M":"M"}}
{"state":{"image":"data:text/html;base64,iVBORw0KGgo="},"questions":{"M":` + question + `},"x_expected":{"M":"M"}}`
	result := `{"model":"M","answers":{"M":{"type":"choice","probabilities":{"M":0.1,"b":0.9}}}}` + "\n"
	results := strings.ReplaceAll(result+result, "M", markup)
	var page strings.Builder
	if err := mustEvaluate(t, strings.ReplaceAll(rows, `"M`, `"`+markup), results, "").WriteReport(&page); err != nil {
		t.Fatal(err)
	}
	if text := page.String(); strings.Contains(text, "<script") || !strings.Contains(text, "<pre>&lt;/pre&gt;&lt;script&gt;") ||
		!strings.Contains(text, `<img src="data:image/png;base64,iVBORw0KGgo="`) {
		t.Errorf("got:\n%s", text)
	}
}

func TestARowCostsAFewNumbers(t *testing.T) {
	const rows, mostBytes = 20_000, 32
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	var evaluation Evaluation
	labelled := jobfile.Entry{Row: jobfile.Row{Labels: []byte(`{"q":true}`)}}
	before := heap()
	for i := range rows {
		job := &messages.Job{State: messages.String(strings.Repeat("s", 500+i%2)), Questions: []messages.Question{messages.Noul("q", "")}}
		result := &messages.Result{Answers: []messages.Answer{{Key: "q", Type: messages.TypeNoul, Noul: 0.4 - float64(i)/1e6}}, Meta: messages.Meta{ComputeMS: 1}}
		if err := evaluation.Add(labelled, jobfile.Decoded{Job: job, Valid: true}, result); err != nil {
			t.Fatal(err)
		}
	}
	if each := (heap() - before) / rows; each > mostBytes {
		t.Errorf("a row keeps %d bytes, want at most %d", each, mostBytes)
	}
	if summary, _ := evaluation.Finish(); len(summary.Mistakes) != listed || summary.Mistakes[0].Expected.Probability > 0.381 {
		t.Errorf("the worst mistakes are %+v", summary.Mistakes)
	}
}

func TestRoundedResultsAreScoredByTheirChoice(t *testing.T) {
	scored := func(choice string, probabilities ...float64) (*Summary, error) {
		var options, given []string
		for i, p := range probabilities {
			options, given = append(options, fmt.Sprintf(`"%d":null`, i)), append(given, fmt.Sprintf(`"%d":%g`, i, p))
		}
		return evaluate(t,
			`{"state":"s","questions":{"q":{"type":"choice","criteria":{`+strings.Join(options, ",")+`}}},"expected":{"q":"1"}}`,
			`{"model":"m","answers":{"q":{"type":"choice","choice":"`+choice+`","probabilities":{`+strings.Join(given, ",")+`}}}}`, "")
	}
	for name, probabilities := range map[string][]float64{
		"a tie":        {0.45, 0.45, 0.1},
		"a low sum":    append([]float64{0, 0.92}, make([]float64, 19)...),
		"a high sum":   slices.Repeat([]float64{0.03}, 39),
		"nothing left": make([]float64, 255),
	} {
		if summary, err := scored("1", probabilities...); err != nil || summary.Overall().Accuracy != 1 {
			t.Errorf("%s: %+v, %v", name, summary, err)
		} else if _, err := json.Marshal(summary); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	if _, err := scored("1", 0.1, 0.8, 0); err == nil {
		t.Error("a sum that no rounding gives was scored")
	}
	if _, err := scored("other", 0.5, 0.5); err == nil {
		t.Error("a choice that is no option was scored")
	}
}

func TestAGateDoesNotPassOverLabelsUnderAnotherName(t *testing.T) {
	under := func(name string) string { return strings.Replace(noulRow("false"), "x_expected", name, 1) }
	const unlabelled = `{"state":"s","questions":{"q":{"type":"noul"}}}` + "\n"
	for rows, want := range map[string]string{
		noulRow("true") + under("gold"):                                      `line 2 of rows has no labels, but it has "gold"`,
		`{"answer":{"q":false},"request":` + unlabelled + "}" + noulRow("1"): `line 1 of rows has no labels, but it has "answer"`,
		noulRow("true") + unlabelled:                                         "<nil>",
		noulRow("true") + `{"expected":null,` + under("note")[1:]:            "<nil>",
		`{"split":1,` + noulRow("true")[1:] + under("split"):                 "<nil>",
	} {
		run := jobfile.Run{Files: []jobfile.File{fileOf("rows", rows)}, Limits: messages.DefaultLimits()}
		if err := (&Evaluation{Gate: true}).CheckLabels(t.Context(), run); !strings.HasPrefix(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", rows, err, want)
		}
	}
}
