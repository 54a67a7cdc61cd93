// Package prompt turns a question about a screen into the token ids that Cua-S1 reads.
package prompt

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/s1q/s1q/engine/internal/tokenizer"
	"github.com/s1q/s1q/messages"
)

// The chat template's control tokens.
const (
	turnStart   = "<|im_start|>"
	turnEnd     = "<|im_end|>"
	think       = "<think>"
	visionStart = "<|vision_start|>"
	visionEnd   = "<|vision_end|>"
	imagePad    = "<|image_pad|>"
)

// Options are the settings of a Builder.
type Options struct {
	// MaxTokens is the most tokens in one prompt.
	MaxTokens int
	// ReferenceControlTokens lets a job's text become control tokens where it spells them, as
	// the reference does. The vision tokens stay text even so.
	ReferenceControlTokens bool
}

// Prompt is one forward pass's input.
type Prompt struct {
	Tokens []int32
	// Head counts the leading tokens that do not depend on the state or the options.
	Head int
	// BeforeOptions counts the leading tokens that do not depend on the options.
	BeforeOptions int
	// ImageOffsets has the place of each picture's first token. The first is also the Head.
	ImageOffsets []int
}

// Builder is safe for concurrent use.
type Builder struct {
	tokenizer *tokenizer.Tokenizer
	maxTokens int
	// controls are those that a job's text may spell, or nil for none.
	controls *tokenizer.Controls
	letters  [Letters]int32
	// longTexts maps a text to a function that gives its ids. Only ForOneJob sets it.
	longTexts *sync.Map
}

// Letters counts the codes of options, A to Z.
const Letters = 26

// New checks that the tokenizer has the chat template's tokens and one token for each letter.
func New(t *tokenizer.Tokenizer, options Options) (*Builder, error) {
	for _, token := range []string{turnStart, turnEnd, think, visionStart, visionEnd, imagePad} {
		if _, ok := t.Added(token); !ok {
			return nil, fmt.Errorf("the tokenizer is not a Qwen3.5's: it lacks the token %s", token)
		}
	}
	if err := checkJoints(t); err != nil {
		return nil, err
	}
	b := &Builder{tokenizer: t, maxTokens: options.MaxTokens}
	if options.ReferenceControlTokens {
		b.controls = t.Controls(visionStart, visionEnd, imagePad, "<|vision_pad|>", "<|video_pad|>")
	}
	for i := range b.letters {
		ids, err := t.Append(nil, letter(i), 1)
		if err != nil {
			return nil, fmt.Errorf("tokenize the letter %s: %w", letter(i), err)
		}
		b.letters[i] = ids[0]
	}
	return b, nil
}

// checkJoints makes sure that no added word spans the places where we cut the user's message.
func checkJoints(t *tokenizer.Tokenizer) error {
	for _, joint := range joints {
		apart, whole := writer{Builder: &Builder{tokenizer: t, maxTokens: math.MaxInt}}, joint[0]+joint[1]
		together := apart
		apart.text(joint[0])
		apart.text(joint[1])
		if together.text(whole); !slices.Equal(apart.ids, together.ids) {
			return fmt.Errorf("the tokenizer has an added word that spans the end of %q in %q, which s1q does not support", joint[0], whole)
		}
	}
	return nil
}

// ForOneJob returns a builder that tokenizes a long state or goal once, however many of the job's
// prompts repeat it. It keeps those texts for as long as it lives.
func (b *Builder) ForOneJob() *Builder {
	own := *b
	own.longTexts = &sync.Map{}
	return &own
}

// Letters returns the token ids of A to Z.
func (b *Builder) Letters() []int32 { return b.letters[:] }

// Build makes the prompt that chooses among options, at most 26 of the question's. imageTokens
// counts the tokens of each of the job's pictures. A prompt past the limit is a *messages.Error,
// found without reading much further.
func (b *Builder) Build(job *messages.Job, question *messages.Question, options []messages.Option, imageTokens ...int) (Prompt, error) {
	const usualTemplate, usualBytesPerToken = 256, 2
	expected := usualTemplate + sum(imageTokens) + len(job.State.Text())/usualBytesPerToken
	w := writer{Builder: b, ids: make([]int32, 0, min(expected, b.maxTokens))}
	var p Prompt

	w.control(turnStart, 1)
	w.text("system\n" + system)
	w.nextTurn()
	if job.Kind() == messages.Image {
		w.text("user\n")
		p.Head = len(w.ids) + 1
		for _, count := range imageTokens {
			w.control(visionStart, 1)
			p.ImageOffsets = append(p.ImageOffsets, len(w.ids))
			w.control(imagePad, count)
			w.control(visionEnd, 1)
		}
		w.jobText(headText(job, question))
	} else {
		w.jobText("user\n" + headText(job, question))
		p.Head = len(w.ids)
	}
	w.jobText(stateText(job))
	p.BeforeOptions = len(w.ids)
	w.jobText(optionsText(options))
	w.nextTurn()
	// Cua-S1 answers right after the opening of a thought.
	w.text("assistant\n")
	w.control(think, 1)
	w.text("\n")

	if errors.Is(w.err, tokenizer.ErrTooLong) {
		return Prompt{}, b.tooLong(job, question, imageTokens)
	}
	p.Tokens = w.ids
	return p, w.err
}

func (b *Builder) tooLong(job *messages.Job, question *messages.Question, imageTokens []int) error {
	advice := "shorten the state, the instructions or the criteria"
	if job.Kind() == messages.Image {
		subject := "image takes"
		if len(imageTokens) > 1 {
			subject = "images take"
		}
		advice = fmt.Sprintf("the %s %d of them, and the setting image_pixels shrinks images", subject, sum(imageTokens))
	}
	return messages.Errorf(messages.CodeTooLarge, "questions.%.48q: the prompt has more tokens than the limit of %d; %s",
		question.Key, b.maxTokens, advice)
}

func sum(counts []int) (total int) {
	for _, count := range counts {
		total += count
	}
	return total
}

// writer gathers a prompt's ids. After an error it does nothing.
type writer struct {
	*Builder
	ids []int32
	err error
}

func (w *writer) nextTurn() {
	w.control(turnEnd, 1)
	w.text("\n")
	w.control(turnStart, 1)
}

func (w *writer) control(token string, count int) {
	if w.err != nil {
		return
	}
	if len(w.ids)+count > w.maxTokens {
		w.err = tokenizer.ErrTooLong
		return
	}
	id, _ := w.tokenizer.Added(token)
	w.ids = slices.Grow(w.ids, count)
	for range count {
		w.ids = append(w.ids, id)
	}
}

func (w *writer) text(text string) {
	if w.err == nil {
		w.ids, w.err = w.tokenizer.Append(w.ids, text, w.maxTokens)
	}
}

// jobText writes text that holds some of the sender's.
func (w *writer) jobText(text string) {
	const longText = 4 << 10
	if w.err != nil || w.longTexts == nil || len(text) < longText {
		w.spelledText(text)
		return
	}
	builder := w.Builder
	tokenize, _ := w.longTexts.LoadOrStore(text, sync.OnceValues(func() ([]int32, error) {
		alone := writer{Builder: builder}
		alone.spelledText(text)
		return alone.ids, alone.err
	}))
	ids, err := tokenize.(func() ([]int32, error))()
	if w.ids, w.err = append(w.ids, ids...), err; len(w.ids) > w.maxTokens {
		w.err = tokenizer.ErrTooLong
	}
}

// spelledText writes text, and as control tokens those that it may spell.
func (w *writer) spelledText(text string) {
	for w.controls != nil && w.err == nil {
		before, token, after := w.controls.Cut(text)
		if token == "" {
			break
		}
		w.text(before)
		w.control(token, 1)
		text = after
	}
	w.text(text)
}
