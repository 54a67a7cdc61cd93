package cuas1

import (
	"slices"

	"github.com/s1q/s1q/engine/internal/family"
	"github.com/s1q/s1q/engine/internal/prompt"
	"github.com/s1q/s1q/messages"
)

// ballot is one question. Options that outnumber the letters are decided in groups, and then a
// final round decides among the groups' winners.
type ballot struct {
	job         *prompt.Job
	question    *messages.Question
	temperature family.Temperature
	groups      [][]messages.Option
}

func (asker) Ask(job *prompt.Job, question *messages.Question, temperature family.Temperature) (*family.Round, error) {
	b, round := ballot{job, question, temperature, split(question.Options)}, &family.Round{}
	for _, group := range b.groups {
		built, beforeOptions, err := build(job, question, group)
		if err != nil {
			return nil, err
		}
		if round.Prompts = append(round.Prompts, built); len(b.groups) > 1 {
			round.Hold = beforeOptions
		}
	}
	if len(b.groups) > 1 {
		round.Next = b.final
	} else {
		round.Count = func(outputs family.Outputs) ([]float64, error) { return b.among(b.groups[0], outputs[0]) }
	}
	return round, nil
}

// split makes the fewest groups of near-equal size, the larger ones first.
func split(rest []messages.Option) (groups [][]messages.Option) {
	for left := (len(rest) + letters - 1) / letters; left > 0; left-- {
		size := (len(rest) + left - 1) / left
		groups, rest = append(groups, rest[:size]), rest[size:]
	}
	return groups
}

func (b ballot) among(options []messages.Option, reads [][]float32) ([]float64, error) {
	return family.Softmax(reads[0][:len(options)], b.temperature(b.question.Type, len(options)))
}

func (b ballot) final(outputs family.Outputs) (_ *family.Round, err error) {
	within, winners := make([][]float64, len(b.groups)), make([]messages.Option, len(b.groups))
	for i, group := range b.groups {
		if within[i], err = b.among(group, outputs[i]); err != nil {
			return nil, err
		}
		winners[i] = group[slices.Index(within[i], slices.Max(within[i]))]
	}
	count := func(outputs family.Outputs) ([]float64, error) {
		final, err := b.among(winners, outputs[0])
		return combine(within, final), err
	}
	built, _, err := build(b.job, b.question, winners)
	return &family.Round{Prompts: []prompt.Prompt{built}, Count: count}, err
}

// combine weighs each option by its winner's final probability and by its odds against it.
func combine(within [][]float64, final []float64) (weights []float64) {
	for i, share := range final {
		best := slices.Max(within[i])
		for _, p := range within[i] {
			weights = append(weights, share*(p/best))
		}
	}
	return family.Normalize(weights)
}
