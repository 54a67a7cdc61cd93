package engine

import (
	"errors"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/batch"
	"github.com/s1q/s1q/engine/internal/cache"
	"github.com/s1q/s1q/engine/internal/family"
	"github.com/s1q/s1q/messages"
)

// ballot is one question on its way through its rounds.
type ballot struct {
	question *messages.Question
	rounds   int
	asked    *family.Round // the current one
	round    *batch.Round  // the same, as the scheduler takes it
	// labelMass is the least of its prompts' so far, if the job asks for it.
	labelMass *float64
}

// open makes a round the ballot's current one, and counts its tokens towards the job's.
func (d *decision) open(b *ballot, asked *family.Round) error {
	tokens := asked.Hold
	if b.asked != nil {
		tokens -= b.asked.Hold
	}
	b.asked, b.round, b.rounds = asked, &batch.Round{Hold: asked.Hold}, b.rounds+1
	onGrids := d.pictures
	if m := d.engine.model; m != nil && m.Layout().FlatPositions {
		onGrids = nil
	}
	for _, p := range asked.Prompts {
		if err := d.engine.memory.admitPrompt(b.question, len(p.Tokens)); err != nil {
			return err
		}
		input := cache.Input{Tokens: p.Tokens, Head: p.Head, Grid: device.Grid{Restart: p.State}, Reads: p.Reads, Positions: positions(len(p.Tokens), p.ImageOffsets, onGrids)}
		if input.Normalizer = d.request.Job.LabelMass; input.Normalizer && !d.hasLabelMass(p) {
			return messages.Errorf(messages.CodeInvalid,
				"x_label_mass: %s does not answer through its base model's output head, so its labels have no mass", d.model.Name)
		}
		for i, offset := range p.ImageOffsets {
			input.Images = append(input.Images, cache.Image{Offset: offset, Tokens: d.pictures[i].Tokens()})
		}
		b.round.Inputs, tokens = append(b.round.Inputs, input), tokens+len(p.Tokens)
	}
	if limit := d.engine.options.Limits.JobTokens; d.tokens.Add(int64(tokens)) > int64(limit) {
		return messages.Errorf(messages.CodeTooLarge,
			"questions: their prompts, each with the whole state, pass the limit of %d tokens in a job", limit)
	}
	return nil
}

// advance opens the round that follows one with these outputs.
func (d *decision) advance(b *ballot, outputs family.Outputs) error {
	next, err := b.asked.Next(outputs)
	if err != nil {
		return b.explain(err)
	}
	return d.open(b, next)
}

// answer counts the last round.
func (b *ballot) answer(confidence messages.Confidence) (messages.Answer, error) {
	probabilities, err := b.asked.Count(b.outputs())
	if err != nil {
		return messages.Answer{}, b.explain(err)
	}
	answer := b.question.Answer(probabilities, confidence)
	if answer.LabelMass = b.labelMass; b.rounds == 1 {
		answer.Rounds = 0
	}
	return answer, nil
}

func (b *ballot) explain(err error) error {
	if errors.Is(err, family.ErrNotFinite) {
		return messages.Errorf(messages.CodeFailed, "question %.200q: %v", b.question.Key, err)
	}
	return err
}
