package eval

import (
	"cmp"
	"math"
	"slices"

	"github.com/s1q/s1q/messages"
)

// Scores are the figures of a set of labelled questions. Those of failed jobs count as wrong.
type Scores struct {
	Type      string   `json:"type"` // a question type, or "all"
	Questions int      `json:"questions"`
	Failed    int      `json:"failed"`
	Right     int      `json:"right"`
	Accuracy  float64  `json:"accuracy"`
	Interval  Interval `json:"accuracy_interval"`
	*Calibration
}

// Calibration judges the probabilities of the questions that were answered. It is nil without any.
type Calibration struct {
	LogLoss     float64     `json:"log_loss"`
	Brier       float64     `json:"brier"`
	Error       float64     `json:"calibration_error"`
	Temperature Temperature `json:"temperature"`
	// LevelError is, for scores alone, the mean distance of the expected level from the label.
	LevelError *float64 `json:"level_error,omitempty"`

	Bins []Bin `json:"reliability"`
	// ByProbability goes by the chosen option's probability, and ByConfidence by the answer's
	// confidence field, which only choices and scores have.
	ByProbability []Threshold `json:"by_probability"`
	ByConfidence  []Threshold `json:"by_confidence,omitempty"`

	curve []Threshold // a finer ByProbability, for the report
}

// Bin holds the answers whose chosen option has a probability above From, and at most To.
type Bin struct {
	From        float64 `json:"from"`
	To          float64 `json:"to"`
	Questions   int     `json:"questions"`
	Probability float64 `json:"mean_probability"`
	Accuracy    float64 `json:"accuracy"`
}

// Threshold describes an agent that acts only on answers which are at least this sure.
type Threshold struct {
	AtLeast   float64  `json:"at_least"`
	Questions int      `json:"questions"`
	Coverage  float64  `json:"coverage"` // of all the questions, failed ones too
	Accuracy  *float64 `json:"accuracy"` // of those covered; nil without any
}

const allTypes = "all"

var thresholds = []float64{0.5, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999}

// verdict is all that is kept of an answered question.
type verdict struct {
	probability, confidence float64
	right                   bool
}

// tally gathers the Scores of one type.
type tally struct {
	failed                     int
	verdicts                   []verdict
	logLoss, brier, levelError float64 // sums
	fit                        temperatureFit
}

func (t *tally) add(kind messages.QuestionType, p prediction, label int) {
	if p.failed() {
		t.failed++
		return
	}
	var squares, level float64
	for i, probability := range p.probabilities {
		level += float64(i) * probability
		if i == label {
			probability--
		}
		squares += probability * probability
	}
	if kind == messages.TypeNoul {
		squares /= 2 // by custom, a yes or no counts its one probability
	}
	t.verdicts = append(t.verdicts, verdict{p.top(), p.confidence, p.isRight(label)})
	t.logLoss -= logOf(p.probabilities[label])
	t.brier += squares
	t.levelError += math.Abs(level - float64(label))
	t.fit.add(p, label)
}

func (t *tally) merge(other *tally) {
	t.failed += other.failed
	t.verdicts = append(t.verdicts, other.verdicts...)
	t.logLoss += other.logLoss
	t.brier += other.brier
	for step := range sharpnessSteps {
		t.fit.loss[step] += other.fit.loss[step]
		t.fit.slope[step] += other.fit.slope[step]
	}
}

func (t *tally) questions() int { return t.failed + len(t.verdicts) }

func (t *tally) scores(kind string) Scores {
	s := Scores{Type: kind, Questions: t.questions(), Failed: t.failed}
	for _, v := range t.verdicts {
		s.Right += oneIf(v.right)
	}
	s.Accuracy, s.Interval = float64(s.Right)/float64(s.Questions), wilson(s.Right, s.Questions)
	answered := float64(len(t.verdicts))
	if answered == 0 {
		return s
	}
	s.Calibration = &Calibration{
		LogLoss: t.logLoss / answered, Brier: t.brier / answered, Temperature: t.fit.best(len(t.verdicts)), Bins: t.bins(),
	}
	for _, bin := range s.Bins {
		s.Error += float64(bin.Questions) / answered * math.Abs(bin.Accuracy-bin.Probability)
	}
	probability := func(v verdict) float64 { return v.probability }
	s.ByProbability, s.curve = t.cover(thresholds, probability), t.cover(t.evenCuts(), probability)
	if kind == string(messages.TypeChoice) || kind == string(messages.TypeScore) {
		s.ByConfidence = t.cover(thresholds, func(v verdict) float64 { return v.confidence })
	}
	if kind == string(messages.TypeScore) {
		s.LevelError = new(t.levelError / answered)
	}
	return s
}

// bins returns those of the ten that are not empty.
func (t *tally) bins() []Bin {
	const count = 10
	bins := make([]Bin, count)
	for i := range bins {
		bins[i].From, bins[i].To = float64(i)/count, float64(i+1)/count
	}
	for _, v := range t.verdicts {
		i, _ := slices.BinarySearchFunc(bins[:count-1], v.probability, func(b Bin, p float64) int { return cmp.Compare(b.To, p) })
		bins[i].Questions++
		bins[i].Probability += v.probability
		bins[i].Accuracy += float64(oneIf(v.right))
	}
	bins = slices.DeleteFunc(bins, func(b Bin) bool { return b.Questions == 0 })
	for i := range bins {
		bins[i].Probability /= float64(bins[i].Questions)
		bins[i].Accuracy /= float64(bins[i].Questions)
	}
	return bins
}

func (t *tally) cover(cuts []float64, sureness func(verdict) float64) []Threshold {
	points := make([]Threshold, len(cuts))
	for i, cut := range cuts {
		covered, right := 0, 0
		for _, v := range t.verdicts {
			if sureness(v) >= cut {
				covered++
				right += oneIf(v.right)
			}
		}
		points[i] = Threshold{AtLeast: cut, Questions: covered, Coverage: float64(covered) / float64(t.questions())}
		if covered > 0 {
			points[i].Accuracy = new(float64(right) / float64(covered))
		}
	}
	return points
}

// evenCuts returns falling thresholds, each of which takes in about one more hundredth of the answers.
func (t *tally) evenCuts() []float64 {
	const count = 100
	slices.SortFunc(t.verdicts, func(a, b verdict) int { return cmp.Compare(b.probability, a.probability) })
	cuts := make([]float64, count)
	for i := range cuts {
		cuts[i] = t.verdicts[((i+1)*len(t.verdicts)-1)/count].probability
	}
	return slices.Compact(cuts)
}

func oneIf(holds bool) int {
	if holds {
		return 1
	}
	return 0
}
