package eval

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Table is a part of the summary, as both the terminal and the report show it. Its cells may hold a user's text.
type Table struct {
	Title string
	Rows  [][]string // the first has the headings
}

const (
	thresholdsTitle = "Acting only on sure answers: the accuracy, and in brackets the share of questions covered"
	mistakesTitle   = "Worst mistakes"
)

// Tables returns those that have something to show, with at most this many questions in a list.
func (s *Summary) Tables(longestList int) []Table {
	tables := []Table{s.jobsTable(), s.scoresTable()}
	lists := []Table{s.failuresTable(), s.warningsTable(), s.mistakesTable()}
	if c := s.Comparison; c != nil {
		tables = append(tables, c.table())
		lists = append(lists, shiftsTable("Changed choices, by shift", c.Changes))
		if !slices.EqualFunc(c.Changes[:min(longestList, len(c.Changes))], c.Shifts[:min(longestList, len(c.Shifts))], isSameQuestion) {
			lists = append(lists, shiftsTable("Largest shifts", c.Shifts))
		}
	}
	tables = append(tables, s.thresholdsTable(), s.latencyTable())
	for _, list := range lists {
		tables = append(tables, Table{list.Title, list.Rows[:min(1+longestList, len(list.Rows))]})
	}
	return slices.DeleteFunc(tables, func(t Table) bool { return len(t.Rows) < 2 })
}

func isSameQuestion(a, b Shift) bool { return a.Place == b.Place && a.Question == b.Question }

// perRun makes a table of each run's rows. With a baseline, a first column tells the two apart.
func (s *Summary) perRun(title string, headings []string, rowsOf func(*Run) [][]string) Table {
	if s.Baseline == nil {
		return Table{title, append([][]string{headings}, rowsOf(&s.Run)...)}
	}
	table := Table{title, [][]string{append([]string{"RUN"}, headings...)}}
	for i, run := range []*Run{&s.Run, s.Baseline} {
		for _, row := range rowsOf(run) {
			table.Rows = append(table.Rows, append([]string{runNames[i]}, row...))
		}
	}
	return table
}

var runNames = [...]string{"this run", "baseline"}

func (s *Summary) jobsTable() Table {
	return s.perRun("Jobs", []string{"JOBS", "FAILED", "UNLABELLED QUESTIONS", "MODEL"}, func(r *Run) [][]string {
		// One model's two adapters go by one name here.
		var models []string
		for _, model := range slices.Sorted(maps.Keys(r.Models)) {
			models = append(models, strings.TrimSuffix(strings.TrimSuffix(model, ":text"), ":multimodal"))
		}
		return [][]string{{strconv.Itoa(r.Jobs), strconv.Itoa(r.Failed), strconv.Itoa(r.Unlabelled), strings.Join(slices.Compact(models), ", ")}}
	})
}

// distinctScores leaves out an "all" that only repeats the one type.
func (r *Run) distinctScores() []Scores {
	if len(r.Scores) == 2 && r.Scores[0].Questions == r.Scores[1].Questions {
		return r.Scores[:1]
	}
	return r.Scores
}

func (s *Summary) scoresTable() Table {
	headings := []string{"TYPE", "QUESTIONS", "FAILED", "ACCURACY", "95% INTERVAL", "LOG LOSS", "BRIER", "CALIBRATION ERROR", "TEMPERATURE"}
	return s.perRun("Scores", headings, func(r *Run) (rows [][]string) {
		for _, scores := range r.distinctScores() {
			row := []string{
				scores.Type, strconv.Itoa(scores.Questions), strconv.Itoa(scores.Failed), percent(scores.Accuracy),
				percent(scores.Interval.Low) + " to " + percent(scores.Interval.High), "-", "-", "-", "-",
			}
			if c := scores.Calibration; c != nil {
				row = append(row[:5], fmt.Sprintf("%.4f", c.LogLoss), fmt.Sprintf("%.4f", c.Brier), fmt.Sprintf("%.4f", c.Error), c.Temperature.String())
			}
			rows = append(rows, row)
		}
		return rows
	})
}

func (t Temperature) String() string {
	switch {
	case t.AtBound && t.Value > 1:
		return fmt.Sprintf("over %.0f", t.Value)
	case t.AtBound:
		return fmt.Sprintf("under %.2f", t.Value)
	}
	return fmt.Sprintf("%.2f", t.Value)
}

func (s *Summary) thresholdsTable() Table {
	table := Table{thresholdsTitle, [][]string{{"AT LEAST"}}}
	for _, threshold := range thresholds {
		table.Rows = append(table.Rows, []string{fmt.Sprint(threshold)})
	}
	addColumn := func(heading string, points []Threshold) {
		if len(points) > 0 {
			table.Rows[0] = append(table.Rows[0], strings.ToUpper(heading))
		}
		for i, point := range points {
			accuracy := "-"
			if point.Accuracy != nil {
				accuracy = percent(*point.Accuracy)
			}
			table.Rows[1+i] = append(table.Rows[1+i], accuracy+" ("+percent(point.Coverage)+")")
		}
	}
	for _, scores := range s.Scores {
		if scores.Calibration != nil && scores.Type != allTypes {
			addColumn(scores.Type+" probability", scores.ByProbability)
			addColumn(scores.Type+" confidence", scores.ByConfidence)
		}
	}
	if len(table.Rows[0]) == 1 {
		return Table{}
	}
	return table
}

func (s *Summary) latencyTable() Table {
	return s.perRun("Latency of a job, in milliseconds", []string{"PART", "P50", "P95", "P99"}, func(r *Run) [][]string {
		if r.Compute == nil {
			return nil
		}
		row := func(part string, l *Latency) []string {
			return []string{part, fmt.Sprintf("%.1f", l.P50), fmt.Sprintf("%.1f", l.P95), fmt.Sprintf("%.1f", l.P99)}
		}
		return [][]string{row("queue", r.Queue), row("compute", r.Compute)}
	})
}

func (s *Summary) failuresTable() Table {
	return s.perRun("First failed jobs", []string{"ROW", "CODE", "DETAIL"}, func(r *Run) (rows [][]string) {
		for _, f := range r.Failures {
			rows = append(rows, []string{f.short(), string(f.Code), clip(strings.TrimPrefix(f.Detail, f.String()+": "), 200)})
		}
		return rows
	})
}

func (s *Summary) warningsTable() Table {
	table := Table{"Warnings", [][]string{{"FIRST ROW", "JOBS", "WARNING"}}}
	for _, w := range s.Warnings {
		table.Rows = append(table.Rows, []string{w.short(), strconv.Itoa(w.Jobs), clip(w.Text, 200)})
	}
	return table
}

func (s *Summary) mistakesTable() Table {
	table := Table{mistakesTitle, [][]string{{"ROW", "QUESTION", "EXPECTED", "CHOSEN"}}}
	for _, m := range s.Mistakes {
		table.Rows = append(table.Rows, []string{m.short(), clip(m.Question, 40), m.Expected.String(), m.Chosen.String()})
	}
	return table
}

func (c *Comparison) table() Table {
	table := Table{"Against the baseline", [][]string{
		{"QUESTIONS", "IDENTICAL", "CHANGED CHOICES", "MEAN SHIFT"},
		{strconv.Itoa(c.Questions), strconv.Itoa(c.Identical), strconv.Itoa(c.Changed), fmt.Sprintf("%.3g", c.MeanShift)},
	}}
	if d := c.Accuracy; d != nil {
		verdict := "within chance"
		if d.BeyondChance && d.Gain > 0 {
			verdict = "better, beyond chance"
		} else if d.BeyondChance {
			verdict = "worse, beyond chance"
		}
		table.Rows[0] = append(table.Rows[0], "FIXED", "BROKEN", "ACCURACY", "VERDICT")
		table.Rows[1] = append(table.Rows[1], strconv.Itoa(d.Fixed), strconv.Itoa(d.Broken),
			fmt.Sprintf("%+.1f points", 100*d.Gain), fmt.Sprintf("%s (p = %.2g)", verdict, d.P))
	}
	return table
}

func shiftsTable(title string, shifts []Shift) Table {
	table := Table{title, [][]string{{"ROW", "QUESTION", "SHIFT", "BASELINE", "THIS RUN", "EXPECTED"}}}
	for _, s := range shifts {
		expected := "-"
		if s.Expected != nil {
			expected = clip(*s.Expected, 40)
		}
		table.Rows = append(table.Rows, []string{s.short(), clip(s.Question, 40), fmt.Sprintf("%.3g", s.Shift), s.Baseline.String(), s.Run.String(), expected})
	}
	return table
}

func (p Pick) String() string { return fmt.Sprintf("%s (%.3f)", clip(p.Key, 40), p.Probability) }

func (p Place) short() string {
	return strings.TrimSpace(fmt.Sprintf("%s:%d %s", p.File, p.Line, clip(p.ID, 40)))
}

// percent never rounds to 100% what is not.
func percent(share float64) string {
	if share < 1 {
		share = min(share, 0.999)
	}
	return fmt.Sprintf("%.1f%%", 100*share)
}
