package eval

import (
	"math"
	"slices"
	"sort"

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

// tally gathers the Scores of one type, in memory that does not grow.
type tally struct {
	answered, failed, right                  int
	logLoss, brier, levelError               float64 // sums
	fit                                      temperatureFit
	bins, byProbability, byConfidence, curve histogram
}

var (
	thresholds = []float64{0.5, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999}
	// A bin includes its upper edge, as scikit-learn's do.
	binStarts = cuts(binCount, func(i float64) float64 { return math.Nextafter(i/binCount, 1) })
	// Good answers crowd towards 1, so the curve has 20 cuts for each further 9 in 0.999….
	curveCuts = cuts(240, func(i float64) float64 { return 1 - math.Pow(10, -i/20) })
)

const binCount = 10

func cuts(count int, at func(float64) float64) []float64 {
	all := make([]float64, count)
	for i := range all {
		all[i] = at(float64(i))
	}
	return all
}

// histogram has a bucket for the values from each of some rising cuts to the next.
type histogram []bucket

type bucket struct {
	questions, right int
	sum              float64
}

func (h *histogram) add(cuts []float64, value float64, right bool) {
	if *h == nil {
		*h = make(histogram, len(cuts))
	}
	if above := sort.Search(len(cuts), func(i int) bool { return cuts[i] > value }); above > 0 {
		b := &(*h)[above-1]
		b.questions, b.right, b.sum = b.questions+1, b.right+oneIf(right), b.sum+value
	}
}

func (h histogram) cover(cuts []float64, questions int) []Threshold {
	points := make([]Threshold, len(cuts))
	covered, right := 0, 0
	for i, b := range slices.Backward(h) {
		covered, right = covered+b.questions, right+b.right
		points[i] = Threshold{AtLeast: cuts[i], Questions: covered, Coverage: float64(covered) / float64(questions)}
		if covered > 0 {
			points[i].Accuracy = new(float64(right) / float64(covered))
		}
	}
	return points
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
	right := p.isRight(label)
	t.answered++
	t.right += oneIf(right)
	t.bins.add(binStarts, p.top(), right)
	t.byProbability.add(thresholds, p.top(), right)
	t.byConfidence.add(thresholds, p.confidence, right)
	t.curve.add(curveCuts, p.top(), right)
	t.logLoss -= logOf(p.probabilities[label])
	t.brier += squares
	t.levelError += math.Abs(level - float64(label))
	t.fit.add(p, label)
}

func (t *tally) questions() int { return t.answered + t.failed }

func (t *tally) scores(kind string) Scores {
	s := Scores{Type: kind, Questions: t.questions(), Failed: t.failed, Right: t.right}
	s.Accuracy, s.Interval = float64(s.Right)/float64(s.Questions), wilson(s.Right, s.Questions)
	if t.answered == 0 {
		return s
	}
	answered := float64(t.answered)
	s.Calibration = &Calibration{
		LogLoss: t.logLoss / answered, Brier: t.brier / answered, Temperature: t.fit.best(t.answered),
		ByProbability: t.byProbability.cover(thresholds, s.Questions),
	}
	for i, b := range t.bins {
		if n := float64(b.questions); n > 0 {
			s.Bins = append(s.Bins, Bin{float64(i) / binCount, float64(i+1) / binCount, b.questions, b.sum / n, float64(b.right) / n})
			s.Error += math.Abs(float64(b.right)-b.sum) / answered
		}
	}
	for i, point := range t.curve.cover(curveCuts, s.Questions) {
		if t.curve[i].questions > 0 {
			s.curve = append(s.curve, point)
		}
	}
	if kind == string(messages.TypeChoice) || kind == string(messages.TypeScore) {
		s.ByConfidence = t.byConfidence.cover(thresholds, s.Questions)
	}
	if kind == string(messages.TypeScore) {
		s.LevelError = new(t.levelError / answered)
	}
	return s
}

func oneIf(holds bool) int {
	if holds {
		return 1
	}
	return 0
}
