// Package prompt writes token ids within a limit, and keeps a sender's text from becoming control
// tokens. What a prompt says is up to the model's family.
package prompt

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/s1q/s1q/engine/internal/tokenizer"
	"github.com/s1q/s1q/messages"
)

// Control tokens of Qwen3.5.
const (
	TurnStart   = "<|im_start|>"
	TurnEnd     = "<|im_end|>"
	Think       = "<think>"
	VisionStart = "<|vision_start|>"
	VisionEnd   = "<|vision_end|>"
	ImagePad    = "<|image_pad|>"
)

// Options are the settings of a Format.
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
	// State counts the leading tokens that hold the job's state, which all its prompts share. It follows
	// from this prompt's text alone, lies before every read token, and may be 0. Under the block mask it
	// is the state block, and 0 makes the whole prompt one block.
	State int
	// ImageOffsets has the place of each picture's first token.
	ImageOffsets []int
	// Reads lists the tokens whose rows are read. None stands for the last.
	Reads []int
	// Labels has the places in the read-out of the labels that the prompt offers. It is empty unless
	// the read-out is rows of the model's output head. Prompts may share it, so it must not be changed.
	Labels []int
	// Options are those of the question that it asks about.
	Options []messages.Option
}

// Format is a tokenizer with the settings for all prompts. It is safe for concurrent use.
type Format struct {
	tokenizer *tokenizer.Tokenizer
	maxTokens int
	pictures  pictureTokens
	// controls are those that a job's text may spell, or nil for none.
	controls *tokenizer.Controls
	// marked has all control tokens, and the marks of templates.
	marked func() *tokenizer.Controls
	chats  sync.Map // from ChatOptions to a function that gives their Chat
}

// NewFormat leaves it to the family to check that the tokenizer suits it.
func NewFormat(t *tokenizer.Tokenizer, options Options) *Format {
	f := &Format{tokenizer: t, maxTokens: options.MaxTokens, pictures: pictureTokensOf(t)}
	f.marked = sync.OnceValue(func() *tokenizer.Controls { return t.Controls().With(Split, Mark, StateMark) })
	if options.ReferenceControlTokens {
		f.controls = t.Controls(append(f.pictures.own(), f.pictures.others...)...)
	}
	return f
}

// Tokenizer is the one that it was made with.
func (f *Format) Tokenizer() *tokenizer.Tokenizer { return f.tokenizer }

// Require checks that the tokenizer has these control tokens.
func (f *Format) Require(tokens ...string) error {
	for _, token := range tokens {
		if _, ok := f.tokenizer.Added(token); !ok {
			return fmt.Errorf("the tokenizer does not suit the family: it lacks the token %s", token)
		}
	}
	return nil
}

// Token returns the id of a text that is one token.
func (f *Format) Token(text string) (int32, error) {
	ids, err := f.tokenizer.Append(nil, text, 1)
	if err != nil || len(ids) != 1 {
		return 0, fmt.Errorf("the tokenizer has no single token for %q", text)
	}
	return ids[0], nil
}

// CheckJoints is for a family that writes one text in parts. A joint is its words on either side of
// a cut, which is safe between a letter and other ASCII unless an added word spans it.
func (f *Format) CheckJoints(joints ...[2]string) error {
	for _, joint := range joints {
		apart, together, whole := f.unbounded(), f.unbounded(), joint[0]+joint[1]
		apart.Text(joint[0])
		apart.Text(joint[1])
		if together.Text(whole); !slices.Equal(apart.Tokens, together.Tokens) {
			return fmt.Errorf("the tokenizer has an added word that spans the end of %q in %q, which s1q does not support", joint[0], whole)
		}
	}
	return nil
}

// Job is a job whose prompts are being written. It tokenizes a long state or goal once, however
// many of them repeat it, and is safe for concurrent use.
type Job struct {
	*messages.Job
	format      *Format
	imageTokens []int
	longTexts   sync.Map // from a text to a function that gives its ids

	once   sync.Once
	shared any
}

// For takes the number of tokens in each of the job's pictures.
func (f *Format) For(job *messages.Job, imageTokens ...int) *Job {
	return &Job{Job: job, format: f, imageTokens: imageTokens}
}

// Shared returns what the first call for this job has made, which is for all of its questions.
func Shared[T any](j *Job, build func() T) T {
	j.once.Do(func() { j.shared = build() })
	shared, _ := j.shared.(T) // a job has one family
	return shared
}

// Bytes counts the sender's text in the state and the questions.
func (j *Job) Bytes() int {
	count := len(j.State.Text())
	for _, question := range j.Questions {
		count += len(question.Key) + len(question.Instructions.Text())
		for _, option := range question.Options {
			count += len(option.Key) + len(option.Label.Text())
		}
	}
	return count
}

// Begin starts a prompt about some of a question's options.
func (j *Job) Begin(question *messages.Question, options []messages.Option) *Writer {
	const usualTemplate, usualBytesPerToken = 256, 2
	expected := usualTemplate + sum(j.imageTokens) + len(j.State.Text())/usualBytesPerToken
	tokens := make([]int32, 0, min(expected, j.format.maxTokens))
	return &Writer{Prompt: Prompt{Tokens: tokens, Options: options}, format: j.format, job: j, question: question}
}

func sum(counts []int) (total int) {
	for _, count := range counts {
		total += count
	}
	return total
}

// Writer gathers a prompt. Each call's text is tokenized by itself. After an error it does nothing.
type Writer struct {
	Prompt
	format   *Format
	job      *Job
	question *messages.Question
	err      error
}

// End returns the prompt. One past the limit is a *messages.Error, found without reading much further.
func (w *Writer) End() (Prompt, error) {
	if !errors.Is(w.err, tokenizer.ErrTooLong) {
		return w.Prompt, w.err
	}
	advice := "shorten the state, the instructions or the criteria"
	if w.job.Kind() == messages.Image {
		subject := "image takes"
		if len(w.job.imageTokens) > 1 {
			subject = "images take"
		}
		advice = fmt.Sprintf("the %s %d of them, and the setting image_pixels shrinks images", subject, sum(w.job.imageTokens))
	}
	return Prompt{}, messages.Errorf(messages.CodeTooLarge, "questions.%.48q: the prompt has more tokens than the limit of %d; %s",
		w.question.Key, w.format.maxTokens, advice)
}

// Read asks for the row of the token that was written last.
func (w *Writer) Read() {
	w.Reads = append(w.Reads, len(w.Tokens)-1)
}

// EndState ends the State before the last bytes that were written, which are ASCII. A token that
// straddles that place belongs to the question.
func (w *Writer) EndState(lastBytes int) {
	for w.State = len(w.Tokens); lastBytes > 0 && w.State > 0; w.State-- {
		lastBytes -= w.format.tokenizer.Length(w.Tokens[w.State-1])
	}
}

// NextTurn ends a turn of a chat, and opens another up to its role.
func (w *Writer) NextTurn() {
	w.Control(TurnEnd)
	w.Text("\n")
	w.Control(TurnStart)
}

// Control writes a control token that the Format is known to have.
func (w *Writer) Control(token string) { w.repeat(token, 1) }

func (w *Writer) repeat(token string, count int) {
	if w.err != nil {
		return
	}
	if len(w.Tokens)+count > w.format.maxTokens {
		w.err = tokenizer.ErrTooLong
		return
	}
	id, _ := w.format.tokenizer.Added(token)
	w.Tokens = slices.Grow(w.Tokens, count)
	for range count {
		w.Tokens = append(w.Tokens, id)
	}
}

func (w *Writer) ids(ids []int32) {
	if w.err != nil {
		return
	}
	if w.Tokens = append(w.Tokens, ids...); len(w.Tokens) > w.format.maxTokens {
		w.err = tokenizer.ErrTooLong
	}
}

// Text writes the family's own words.
func (w *Writer) Text(text string) {
	if w.err == nil {
		w.Tokens, w.err = w.format.tokenizer.Append(w.Tokens, text, w.format.maxTokens)
	}
}

// JobText writes text that holds some of the sender's.
func (w *Writer) JobText(text string) {
	const longText = 4 << 10
	if w.err != nil || len(text) < longText {
		w.spelledText(text)
		return
	}
	// Some tokenizers treat the start of a prompt differently, so one token stands for any before.
	format, earlier := w.format, min(len(w.Tokens), 1)
	tokenize, _ := w.job.longTexts.LoadOrStore(text, sync.OnceValues(func() ([]int32, error) {
		alone := Writer{format: format, Prompt: Prompt{Tokens: make([]int32, earlier)}}
		if alone.spelledText(text); alone.err != nil {
			return nil, alone.err
		}
		return alone.Tokens[earlier:], nil
	}))
	var ids []int32
	ids, w.err = tokenize.(func() ([]int32, error))()
	w.ids(ids)
}

// spelledText writes text, and as control tokens those that it may spell.
func (w *Writer) spelledText(text string) {
	for w.format.controls != nil && w.err == nil {
		before, token, after := w.format.cut(w.format.controls, text)
		if token == "" {
			break
		}
		w.Text(before)
		w.Control(token)
		text = after
	}
	w.Text(text)
}

// cut slices text around the first of some control tokens, less any white space that this takes.
func (f *Format) cut(controls *tokenizer.Controls, text string) (before, token, after string) {
	before, token, after = controls.Cut(text)
	left, right := f.tokenizer.Strips(token)
	if left {
		before = strings.TrimRightFunc(before, unicode.IsSpace)
	}
	if right {
		after = stripSpace(after)
	}
	return before, token, after
}

// stripSpace drops what the tokenizer counts as white space from the start of text.
func stripSpace(text string) string { return strings.TrimLeftFunc(text, unicode.IsSpace) }
