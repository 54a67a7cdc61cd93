package eval

import (
	"slices"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/ops/internal/jobfile"
)

// Run describes one set of results.
type Run struct {
	Models   map[string]int `json:"models"` // the jobs that each answered
	Jobs     int            `json:"jobs"`
	Failed   int            `json:"failed"`
	Failures []Failure      `json:"first_failures"`
	Warnings []Warning      `json:"first_warnings"`
	// Unlabelled counts the questions that are in no score.
	Unlabelled int `json:"unlabelled_questions"`
	// Scores has each type that has labels, and last "all". It is empty without any.
	Scores   []Scores  `json:"scores"`
	Mistakes []Mistake `json:"worst_mistakes"`
	// Queue and Compute are as the results give them, and nil if none does.
	Queue   *Latency `json:"queue_ms"`
	Compute *Latency `json:"compute_ms"`
}

// Overall returns the scores of all the labelled questions, or nil if there are none.
func (r *Run) Overall() *Scores {
	if len(r.Scores) == 0 {
		return nil
	}
	return &r.Scores[len(r.Scores)-1]
}

// Failure is a job without answers.
type Failure struct {
	Place
	Code   messages.Code `json:"code"`
	Detail string        `json:"detail"`
}

// Warning is one that some jobs got, such as for a misspelt field, with the place of the first.
type Warning struct {
	Place
	Text string `json:"text"`
	Jobs int    `json:"jobs"`
}

// Mistake is a wrong answer. The worst give the right option the least probability.
type Mistake struct {
	Place
	Question string `json:"question"`
	Expected Pick   `json:"expected"`
	Chosen   Pick   `json:"chosen"`

	goal, state string
	pictures    [][]byte
}

// Pick is an option, and the probability that it was given.
type Pick struct {
	Key         string  `json:"key"`
	Label       string  `json:"label"`
	Probability float64 `json:"probability"`
}

func pick(question *messages.Question, p prediction, option int) Pick {
	return Pick{question.Options[option].Key, clip(question.Options[option].Text(), 200), p.probabilities[option]}
}

// Latency holds percentiles, in milliseconds.
type Latency struct {
	P50 float64 `json:"p50"`
	P95 float64 `json:"p95"`
	P99 float64 `json:"p99"`
}

// times keeps all of them up to a bound, and past it an even sample.
type times struct {
	kept    []float64
	seen    int
	halving int // one in 2^halving is kept
}

const mostTimes = 1 << 17

func (t *times) add(milliseconds float64) {
	if len(t.kept) == mostTimes {
		for i := range mostTimes / 2 {
			t.kept[i] = t.kept[2*i]
		}
		t.kept, t.halving = t.kept[:mostTimes/2], t.halving+1
	}
	if t.seen%(1<<t.halving) == 0 {
		t.kept = append(t.kept, milliseconds)
	}
	t.seen++
}

func (t *times) latency() *Latency {
	if len(t.kept) == 0 {
		return nil
	}
	slices.Sort(t.kept)
	return &Latency{quantile(t.kept, 0.5), quantile(t.kept, 0.95), quantile(t.kept, 0.99)}
}

var questionTypes = [...]messages.QuestionType{messages.TypeChoice, messages.TypeNoul, messages.TypeScore}

// scorer gathers a Run.
type scorer struct {
	run            Run
	byType         [len(questionTypes)]tally
	all            tally
	mistakes       leaders[Mistake]
	queue, compute times
}

func (s *scorer) add(r row, result *messages.Result, predicted []prediction) {
	s.count(r.Place, result)
	s.warn(r, result)
	s.all.failed += r.lostLabels // which have no type
	for i, label := range r.labels {
		if label == jobfile.Unlabelled {
			s.run.Unlabelled++
			continue
		}
		question, p := &r.job.Questions[i], predicted[i]
		s.byType[slices.Index(questionTypes[:], question.Type)].add(question.Type, p, label)
		s.all.add(question.Type, p, label)
		if !p.failed() && !p.isRight(label) {
			s.mistakes.offer(-p.probabilities[label], func() Mistake {
				return Mistake{
					Place: r.Place, Question: question.Key, Expected: pick(question, p, label), Chosen: pick(question, p, p.chosen),
					goal: clip(question.Instructions.Text(), 1000), state: clip(r.job.State.Text(), 8000), pictures: r.job.Images(),
				}
			})
		}
	}
}

func (s *scorer) count(place Place, result *messages.Result) {
	s.run.Jobs++
	if failure := result.Error; failure != nil {
		if s.run.Failed++; s.run.Failed <= listed {
			s.run.Failures = append(s.run.Failures, Failure{place, failure.Code, failure.Detail})
		}
		return
	}
	if s.run.Models == nil {
		s.run.Models = map[string]int{}
	}
	s.run.Models[result.Model]++
	if meta := result.Meta; meta.ComputeMS > 0 {
		s.queue.add(meta.QueueMS)
		s.compute.add(meta.ComputeMS)
	}
}

// warn takes the job's own warnings too, since a job that was encoded again has lost its unknown fields.
func (s *scorer) warn(r row, result *messages.Result) {
	texts := slices.Concat(r.job.Warnings, result.Warnings)
	slices.Sort(texts)
	for _, text := range slices.Compact(texts) {
		if i := slices.IndexFunc(s.run.Warnings, func(w Warning) bool { return w.Text == text }); i >= 0 {
			s.run.Warnings[i].Jobs++
		} else if len(s.run.Warnings) < listed {
			s.run.Warnings = append(s.run.Warnings, Warning{r.Place, text, 1})
		}
	}
}

func (s *scorer) finish() Run {
	run := s.run
	run.Scores, run.Failures, run.Mistakes = []Scores{}, orEmpty(run.Failures), orEmpty(s.mistakes.items)
	run.Warnings = orEmpty(run.Warnings)
	for i := range s.byType {
		if t := &s.byType[i]; t.questions() > 0 {
			run.Scores = append(run.Scores, t.scores(string(questionTypes[i])))
		}
	}
	if s.all.questions() > 0 {
		run.Scores = append(run.Scores, s.all.scores(allTypes))
	}
	run.Queue, run.Compute = s.queue.latency(), s.compute.latency()
	return run
}

// orEmpty makes JSON's [] of a nil list, so that a script can always loop over it.
func orEmpty[T any](list []T) []T { return append([]T{}, list...) }

func clip(text string, characters int) string {
	for at := range text {
		if characters--; characters < 0 {
			return text[:at] + "…"
		}
	}
	return text
}
