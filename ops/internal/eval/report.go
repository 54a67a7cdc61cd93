package eval

import (
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"
)

//go:embed report.html
var reportPage string

// WriteReport writes one HTML page that needs no other file and runs no script.
func (s *Summary) WriteReport(out io.Writer) error {
	page, err := template.New("report").Parse(reportPage)
	if err != nil {
		return err
	}
	tables := slices.DeleteFunc(s.Tables(listed), func(t Table) bool { return t.Title == mistakesTitle })
	var mistakes []mistakeCard
	for _, m := range s.Mistakes {
		mistakes = append(mistakes, mistakeCard{m, m.short(), m.goal, m.state, dataURLs(m.pictures)})
	}
	// The charts go before the table that they draw.
	split := max(0, slices.IndexFunc(tables, func(t Table) bool { return t.Title == thresholdsTitle }))
	return page.Execute(out, map[string]any{
		"Head": tables[:split], "Charts": s.charts(), "Rest": tables[split:], "Mistakes": mistakes, "Compared": s.Baseline != nil,
	})
}

type mistakeCard struct {
	Mistake
	Row, Goal, State string
	Pictures         []template.URL
}

// dataURLs takes each media type from the bytes, so that nothing of a row's making enters a URL.
func dataURLs(pictures [][]byte) (urls []template.URL) {
	for _, picture := range pictures {
		if mediaType := http.DetectContentType(picture); strings.HasPrefix(mediaType, "image/") {
			urls = append(urls, template.URL("data:"+mediaType+";base64,"+base64.StdEncoding.EncodeToString(picture)))
		}
	}
	return urls
}

// chart is drawn in a square of 100, with y downwards.
type chart struct {
	Title, Across, Up string
	Diagonal          bool
	XTicks, YTicks    []tick
	Series            []series
}

type tick struct {
	At    float64
	Label string
}

type series struct {
	Baseline bool
	Points   []point
}

type point struct {
	X, Y, Radius float64
	Note         string
}

func (s *Summary) charts() (charts []chart) {
	for _, scores := range s.distinctScores() {
		if scores.Calibration == nil {
			continue
		}
		runs := []*Calibration{scores.Calibration}
		if s.Baseline != nil {
			i := slices.IndexFunc(s.Baseline.Scores, func(other Scores) bool { return other.Type == scores.Type })
			if i >= 0 && s.Baseline.Scores[i].Calibration != nil {
				runs = append(runs, s.Baseline.Scores[i].Calibration)
			}
		}
		charts = append(charts, reliabilityChart(scores, runs), coverageChart(scores, runs))
	}
	return charts
}

func reliabilityChart(scores Scores, runs []*Calibration) chart {
	c := chart{
		Title: "Reliability: " + scores.Type, Across: "Probability of the chosen option", Up: "Share that is right",
		Diagonal: true, XTicks: ticksFrom(0), YTicks: ticksFrom(0),
	}
	for i, run := range runs {
		line := series{Baseline: i > 0}
		for _, bin := range run.Bins {
			radius := 0.7 + 3*math.Sqrt(float64(bin.Questions)/float64(scores.Questions))
			note := fmt.Sprintf("%s: %d answers of mean probability %.3f, %s right", runNames[i], bin.Questions, bin.Probability, percent(bin.Accuracy))
			line.Points = append(line.Points, point{100 * bin.Probability, 100 * (1 - bin.Accuracy), radius, note})
		}
		c.Series = slices.Insert(c.Series, 0, line) // the baseline lies underneath
	}
	return c
}

func coverageChart(scores Scores, runs []*Calibration) chart {
	// A good model's curve lies within a few points of the top, so the axis starts near its lowest.
	lowest := 1.0
	for _, run := range runs {
		for _, threshold := range run.curve {
			lowest = min(lowest, *threshold.Accuracy)
		}
	}
	floors := []float64{0.95, 0.9, 0.75, 0.5, 0}
	floor := floors[slices.IndexFunc(floors, func(floor float64) bool { return floor <= lowest })]
	c := chart{
		Title: "Coverage: " + scores.Type, Across: "Questions acted on, surest first", Up: "Accuracy on those",
		XTicks: ticksFrom(0), YTicks: ticksFrom(floor),
	}
	for i, run := range runs {
		line := series{Baseline: i > 0}
		for _, t := range run.curve {
			note := fmt.Sprintf("%s: a probability of at least %.6g covers %s, %s right", runNames[i], t.AtLeast, percent(t.Coverage), percent(*t.Accuracy))
			line.Points = append(line.Points, point{100 * t.Coverage, 100 * (1 - *t.Accuracy) / (1 - floor), 0.6, note})
		}
		c.Series = slices.Insert(c.Series, 0, line)
	}
	return c
}

func ticksFrom(floor float64) []tick {
	ticks := make([]tick, 6)
	for i := range ticks {
		share := float64(i) / 5
		ticks[i] = tick{100 * share, fmt.Sprintf("%.0f%%", 100*(floor+share*(1-floor)))}
	}
	return ticks
}

// Down is where a tick of the upright axis lies.
func (t tick) Down() float64 { return 100 - t.At }
