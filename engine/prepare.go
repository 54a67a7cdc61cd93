package engine

import (
	"context"
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/s1q/s1q/engine/internal/batch"
	"github.com/s1q/s1q/engine/internal/cache"
	"github.com/s1q/s1q/engine/internal/picture"
	"github.com/s1q/s1q/engine/internal/prompt"
	"github.com/s1q/s1q/messages"
)

// decision is a job on its way through the engine.
type decision struct {
	engine   *Engine
	request  Request
	model    *servedModel
	prompts  *prompt.Builder
	pictures []*picture.File
	digests  [][32]byte // of the pictures, once they are decoded
	spec     batch.Spec
	ballots  []*ballot // one for each question
	// tokens counts the prompts built so far, and what is certain of the final rounds.
	tokens atomic.Int64
}

// prepare checks a job and builds its first prompts. That needs its pictures' sizes, but no pixels.
func (e *Engine) prepare(ctx context.Context, request Request) (*decision, error) {
	if e.closed.Load() {
		return nil, ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	job := request.Job
	model, err := e.menu.Load().find(request)
	if err != nil {
		return nil, err
	}
	if err := admit(job, model); err != nil {
		return nil, err
	}
	d := &decision{
		engine: e, request: request, model: model, prompts: e.prompts.ForOneJob(),
		spec: batch.Spec{Adapter: model.adapters[job.Kind()], Alone: request.Alone},
	}
	if request.Priority == messages.Bulk {
		d.spec.Priority = cache.Bulk
	}
	if job.Kind() == messages.Image {
		if err := d.openPictures(); err != nil {
			return nil, err
		}
	}
	for i := range job.Questions {
		d.ballots = append(d.ballots, newBallot(&job.Questions[i]))
	}
	return d, e.host.compute(ctx, d.spec.Priority, func() error { return d.buildFirstRounds(ctx) })
}

func (d *decision) openPictures() (err error) {
	images := d.request.Job.Images()
	if len(images) > messages.MaxImages {
		return messages.Errorf(messages.CodeTooLarge, "state: it has %d images, and the limit is %d", len(images), messages.MaxImages)
	}
	if d.pictures, err = picture.Open(images, d.engine.options.pictureLimits()); err != nil {
		return err
	}
	tokens := 0
	for _, p := range d.pictures {
		if err := d.engine.memory.admit(p); err != nil {
			return err
		}
		tokens += p.Tokens()
	}
	d.request.sized(tokens)
	return nil
}

// decodePictures returns nil for a text job.
func (d *decision) decodePictures(ctx context.Context) (*batch.Pixels, error) {
	if d.pictures == nil {
		return nil, nil
	}
	decoded, err := d.engine.host.decode(ctx, d.spec.Priority, d.pictures)
	if err != nil {
		return nil, err
	}
	d.digests = decoded.digests
	return &decoded.Pixels, nil
}

// buildFirstRounds spreads a live job's questions over the cores, and stops at the first that fails.
func (d *decision) buildFirstRounds(ctx context.Context) error {
	if len(d.ballots) == 1 {
		return d.buildFirst(ctx, d.ballots[0])
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	if d.spec.Priority == cache.Bulk {
		group.SetLimit(1)
	}
	for _, b := range d.ballots {
		group.Go(func() error { return d.buildFirst(ctx, b) })
	}
	return group.Wait()
}

func (d *decision) buildFirst(ctx context.Context, b *ballot) error {
	b.round = &batch.Round{}
	for _, options := range b.groups {
		if err := ctx.Err(); err != nil {
			return err
		}
		built, err := d.build(b, options)
		if err != nil {
			return err
		}
		if len(b.groups) > 1 {
			b.round.Hold = built.BeforeOptions
		}
	}
	b.round.Inputs[0].Series = cache.Series{Episode: d.request.Episode, Question: b.question.Key}
	return d.spend(b.round.Hold)
}

func (d *decision) buildFinal(b *ballot, winners []messages.Option) error {
	d.tokens.Add(-int64(b.round.Hold))
	b.round = &batch.Round{}
	_, err := d.build(b, winners)
	return err
}

// build adds a prompt to the ballot's round.
func (d *decision) build(b *ballot, options []messages.Option) (prompt.Prompt, error) {
	imageTokens := make([]int, len(d.pictures))
	for i, p := range d.pictures {
		imageTokens[i] = p.Tokens()
	}
	built, err := d.prompts.Build(d.request.Job, b.question, options, imageTokens...)
	if err != nil {
		return built, err
	}
	input := cache.Input{Tokens: built.Tokens, Head: built.Head, Positions: positions(len(built.Tokens), built.ImageOffsets, d.pictures)}
	for i, offset := range built.ImageOffsets {
		input.Images = append(input.Images, cache.Image{Offset: offset, Tokens: imageTokens[i]})
	}
	b.round.Inputs = append(b.round.Inputs, input)
	return built, d.spend(len(built.Tokens))
}

func (d *decision) spend(tokens int) error {
	if limit := d.engine.options.Limits.JobTokens; d.tokens.Add(int64(tokens)) > int64(limit) {
		return messages.Errorf(messages.CodeTooLarge,
			"questions: their prompts, each with the whole state, pass the limit of %d tokens in a job", limit)
	}
	return nil
}

// roundOf returns the ballot's round, with the digests that tell its pictures from others.
func (d *decision) roundOf(b *ballot) *batch.Round {
	for _, input := range b.round.Inputs {
		for i := range input.Images {
			input.Images[i].Digest = d.digests[i]
		}
	}
	return b.round
}

func (d *decision) firstRounds() []*batch.Round {
	rounds := make([]*batch.Round, len(d.ballots))
	for i, b := range d.ballots {
		rounds[i] = d.roundOf(b)
	}
	return rounds
}
