package engine

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/batch"
	"github.com/s1q/s1q/engine/internal/cache"
	"github.com/s1q/s1q/engine/internal/picture"
	"github.com/s1q/s1q/engine/internal/prompt"
	"github.com/s1q/s1q/messages"
)

// decision is a job on its way through the engine.
type decision struct {
	engine  *Engine
	request Request
	prompts *prompt.Builder
	picture *picture.Picture // nil for a text job
	spec    batch.Spec
	ballots []*ballot // one for each question
	// tokens counts the prompts built so far, and what is certain of the final rounds.
	tokens atomic.Int64
}

// prepare does all that comes before the device: checks, decoding and tokenizing.
func (e *Engine) prepare(ctx context.Context, request Request) (*decision, error) {
	if e.closed.Load() {
		return nil, ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	job := request.Job
	if err := e.admit(request); err != nil {
		return nil, err
	}
	d := &decision{
		engine: e, request: request, prompts: e.prompts.ForOneJob(),
		spec: batch.Spec{Adapter: e.adapters[job.Kind()], Alone: request.Alone},
	}
	if job.Kind() == messages.Image {
		if err := d.decodeImage(ctx); err != nil {
			return nil, err
		}
	}
	for i := range job.Questions {
		d.ballots = append(d.ballots, newBallot(&job.Questions[i]))
	}
	return d, d.buildFirstRounds(ctx)
}

func (d *decision) decodeImage(ctx context.Context) (err error) {
	if err := d.engine.decoders.Acquire(ctx, 1); err != nil {
		return err
	}
	defer d.engine.decoders.Release(1)
	d.picture, err = picture.Decode(d.request.Job.Image, d.engine.options.pictureLimits())
	if err != nil {
		return err
	}
	if tokens, most := d.picture.Tokens(), d.engine.memory.capacity.Rows(device.MergedRows); tokens > most {
		return messages.Errorf(messages.CodeTooLarge, "state.image: the image takes %d tokens, and the limit is %d", tokens, most)
	}
	d.spec.Image = &device.Image{Width: d.picture.Width, Height: d.picture.Height, Pixels: d.picture.Pixels}
	return nil
}

// buildFirstRounds spreads the questions over the cores, and stops at the first that fails.
func (d *decision) buildFirstRounds(ctx context.Context) error {
	if len(d.ballots) == 1 {
		return d.buildFirst(ctx, d.ballots[0])
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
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
	b.round.Prompts[0].Thread = cache.Thread{Episode: d.request.Episode, Question: b.question.Key}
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
	imageTokens := 0
	if d.picture != nil {
		imageTokens = d.picture.Tokens()
	}
	built, err := d.prompts.Build(d.request.Job, b.question, options, imageTokens)
	if err != nil {
		return built, err
	}
	input := cache.Prompt{Tokens: built.Tokens, Head: built.Head}
	if d.picture == nil {
		input.Positions = textPositions(len(built.Tokens))
	} else {
		input.Image = &cache.Image{Digest: d.picture.Digest, Offset: built.ImageOffset, Tokens: imageTokens}
		input.Positions = imagePositions(len(built.Tokens), built.ImageOffset,
			d.picture.Height/picture.TokenSide, d.picture.Width/picture.TokenSide)
	}
	b.round.Prompts = append(b.round.Prompts, input)
	return built, d.spend(len(built.Tokens))
}

func (d *decision) spend(tokens int) error {
	if limit := d.engine.options.Limits.JobTokens; d.tokens.Add(int64(tokens)) > int64(limit) {
		return messages.Errorf(messages.CodeTooLarge,
			"questions: their prompts, each with the whole state, pass the limit of %d tokens in a job", limit)
	}
	return nil
}

func (d *decision) firstRounds() []*batch.Round {
	rounds := make([]*batch.Round, len(d.ballots))
	for i, b := range d.ballots {
		rounds[i] = b.round
	}
	return rounds
}

// Tokens returns the token ids of the job's prompts, without running them. For the final round
// of a large question it supposes that each group's first option wins.
func (e *Engine) Tokens(ctx context.Context, job *messages.Job) ([][]int32, error) {
	e.inUse.RLock()
	defer e.inUse.RUnlock()
	d, err := e.prepare(ctx, Request{Job: job})
	if err != nil {
		return nil, err
	}
	var tokens [][]int32
	for _, b := range d.ballots {
		prompts := b.round.Prompts
		if len(b.groups) > 1 {
			b.won = make([]int, len(b.groups))
			err = errors.Join(err, d.buildFinal(b, b.winners()))
			prompts = append(prompts, b.round.Prompts...)
		}
		for _, prompt := range prompts {
			tokens = append(tokens, prompt.Tokens)
		}
	}
	return tokens, err
}
