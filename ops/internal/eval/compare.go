package eval

import (
	"math"

	"github.com/s1q/s1q/ops/internal/jobfile"
)

// Comparison sets a run beside its baseline, question by question.
type Comparison struct {
	// Questions counts those that both answered, labelled or not.
	Questions int `json:"questions"`
	Identical int `json:"identical"` // with the same probabilities, to the bit
	Changed   int `json:"changed_choices"`
	// A question's shift is the most that any of its options' probabilities moved.
	MeanShift float64 `json:"mean_shift"`
	// Changes lists the changed choices that shifted most, and Shifts the largest shifts of all.
	Changes []Shift `json:"largest_changes"`
	Shifts  []Shift `json:"largest_shifts"`
	// Accuracy is nil without labels.
	Accuracy *Difference `json:"accuracy"`
}

// Shift is one question's answer in both runs.
type Shift struct {
	Place
	Question string  `json:"question"`
	Shift    float64 `json:"shift"`
	Baseline Pick    `json:"baseline"`
	Run      Pick    `json:"run"`
	Expected *string `json:"expected,omitempty"` // the label's key
}

// Difference says whether one run is more accurate than the other.
type Difference struct {
	Gain   float64 `json:"gain"` // the run's accuracy less the baseline's
	Fixed  int     `json:"fixed"`
	Broken int     `json:"broken"`
	// P is the chance of so large a difference, either way, between equally good models.
	P            float64 `json:"p_value"`
	BeyondChance bool    `json:"beyond_chance"`
}

type comparer struct {
	Comparison
	totalShift              float64
	changes, shifts         leaders[Shift]
	labelled, fixed, broken int
}

func (c *comparer) add(r row, before, after []prediction) {
	c.labelled += r.lostLabels
	for i, label := range r.labels {
		old, current := before[i], after[i]
		if label != jobfile.Unlabelled {
			c.labelled++
			c.fixed += oneIf(current.isRight(label) && !old.isRight(label))
			c.broken += oneIf(old.isRight(label) && !current.isRight(label))
		}
		if old.failed() || current.failed() {
			continue
		}
		shift := 0.0
		for option, p := range current.probabilities {
			shift = max(shift, math.Abs(p-old.probabilities[option]))
		}
		c.Questions++
		c.totalShift += shift
		if shift == 0 {
			c.Identical++
			continue
		}
		question := &r.job.Questions[i]
		describe := func() Shift {
			s := Shift{r.Place, question.Key, shift, pick(question, old, old.chosen), pick(question, current, current.chosen), nil}
			if label != jobfile.Unlabelled {
				s.Expected = new(question.Options[label].Key)
			}
			return s
		}
		if c.shifts.offer(shift, describe); old.chosen != current.chosen {
			c.Changed++
			c.changes.offer(shift, describe)
		}
	}
}

func (c *comparer) finish() *Comparison {
	const significance = 0.05
	out := c.Comparison
	out.MeanShift = c.totalShift / float64(max(1, c.Questions))
	out.Changes, out.Shifts = orEmpty(c.changes.items), orEmpty(c.shifts.items)
	if c.labelled > 0 {
		p := mcNemar(c.fixed, c.broken)
		out.Accuracy = &Difference{float64(c.fixed-c.broken) / float64(c.labelled), c.fixed, c.broken, p, p < significance}
	}
	return &out
}
