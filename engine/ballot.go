package engine

import (
	"math"
	"slices"

	"github.com/s1q/s1q/engine/internal/batch"
	"github.com/s1q/s1q/engine/internal/prompt"
	"github.com/s1q/s1q/messages"
)

// mostOptions is what two rounds can decide among.
const mostOptions = prompt.Letters * prompt.Letters

// ballot turns a question's logits into one probability for each option. Options that outnumber
// the letters are decided in groups, and then a final round decides among the groups' winners.
type ballot struct {
	question *messages.Question
	groups   [][]messages.Option
	round    *batch.Round // the current one

	// From the first round.
	within [][]float64
	won    []int
}

// newBallot makes the fewest groups of near-equal size, the larger ones first.
func newBallot(question *messages.Question) *ballot {
	b := &ballot{question: question}
	rest := question.Options
	for left := (len(rest) + prompt.Letters - 1) / prompt.Letters; left > 0; left-- {
		size := (len(rest) + left - 1) / left
		b.groups, rest = append(b.groups, rest[:size]), rest[size:]
	}
	return b
}

// count takes in a finished round. It returns no probabilities if a final round is needed.
func (b *ballot) count() ([]float64, error) {
	if b.won != nil {
		final, err := b.softmax(b.round.Outputs[0][0][:len(b.groups)])
		if err != nil {
			return nil, err
		}
		return b.combine(final), nil
	}
	for i, group := range b.groups {
		within, err := b.softmax(b.round.Outputs[i][0][:len(group)])
		if err != nil {
			return nil, err
		}
		b.within, b.won = append(b.within, within), append(b.won, slices.Index(within, slices.Max(within)))
	}
	if len(b.groups) == 1 {
		return b.within[0], nil
	}
	return nil, nil
}

func (b *ballot) winners() []messages.Option {
	winners := make([]messages.Option, len(b.groups))
	for i, group := range b.groups {
		winners[i] = group[b.won[i]]
	}
	return winners
}

// combine weighs each option by its winner's final probability and by its odds against it.
func (b *ballot) combine(final []float64) []float64 {
	weights := make([]float64, 0, len(b.question.Options))
	for i, within := range b.within {
		for _, p := range within {
			weights = append(weights, final[i]*(p/within[b.won[i]]))
		}
	}
	return normalize(weights)
}

func (b *ballot) softmax(logits []float32) ([]float64, error) {
	top := float64(slices.Max(logits))
	weights := make([]float64, len(logits))
	for i, logit := range logits {
		if math.IsNaN(float64(logit)) || math.IsInf(float64(logit), 0) {
			return nil, messages.Errorf(messages.CodeFailed, "question %.200q: the model's output is not finite", b.question.Key)
		}
		weights[i] = math.Exp(float64(logit) - top)
	}
	return normalize(weights), nil
}

func normalize(weights []float64) []float64 {
	sum := 0.0
	for _, weight := range weights {
		sum += weight
	}
	for i := range weights {
		weights[i] /= sum
	}
	return weights
}
