package prompt

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/s1q/s1q/engine/internal/template"
	"github.com/s1q/s1q/messages"
)

// A template's marks cut tokenization, and vanish.
const (
	Split = "<|split|>"
	// Mark has the token before it read.
	Mark = "<|mark|>"
	// StateMark ends the prompt's State. It is s1q's own.
	StateMark = "<|state|>"
)

// Rendering says how a template's output is tokenized.
type Rendering struct {
	// Apart is Transformers' sanitising. A control token that a sender spells is then always text, and is
	// tokenized by itself, if it is marked as special or stands in the template's Source.
	Apart  bool
	Source string
	// FindState ends the State after the state's text, for a template that has no StateMark.
	FindState bool
}

// Rendered writes a template's output as the whole prompt. Only the template's own bytes can be marks
// or control tokens, and its token for a picture is repeated as often as that picture needs.
func (w *Writer) Rendered(text template.Text, how Rendering) {
	r := rendering{Writer: w, text: text, headEnd: text.OwnStart(), stateEnd: -1}
	if how.FindState && text.StateEnd() > 0 {
		r.stateEnd = text.StateEnd()
	}
	for all, searched := text.String(), 0; w.err == nil; {
		before, token, _ := w.format.marked().Cut(all[searched:])
		start := searched + len(before)
		switch end := start + len(token); {
		case token == "":
			r.plain(len(all))
			r.finish()
			return
		case text.IsOwn(start, end):
			r.control(token, start)
			searched = r.written
		case text.IsSent(start, end) && how.sanitises(w.format, token):
			r.plain(start)
			w.Text(token)
			r.written, searched = end, end
		default:
			searched = start + 1
		}
	}
}

func (r Rendering) sanitises(format *Format, token string) bool {
	return r.Apart && token != StateMark && (!format.tokenizer.IsUnmarked(token) || strings.Contains(r.Source, token))
}

type rendering struct {
	*Writer
	text    template.Text
	written int
	// These are places in the text, and are -1 once they have been passed.
	headEnd, stateEnd int
}

// plain writes the text up to a place, and cuts it where the Head and the State end.
func (r *rendering) plain(to int) {
	all := r.text.String()
	pass := func(place, tokens *int) {
		if *place >= 0 && *place <= to {
			cut := r.written + r.format.tokenizer.LastCut(all[r.written:max(*place, r.written)])
			r.JobText(all[r.written:cut])
			r.written, *place, *tokens = cut, -1, len(r.Tokens)
		}
	}
	pass(&r.headEnd, &r.Head)
	pass(&r.stateEnd, &r.State)
	r.JobText(all[r.written:to])
	r.written = to
}

func (r *rendering) control(token string, start int) {
	all, before := r.text.String(), start
	left, right := r.format.tokenizer.Strips(token)
	if left {
		before = r.written + len(strings.TrimRightFunc(all[r.written:start], unicode.IsSpace))
	}
	r.plain(before)
	if r.written = start + len(token); right {
		r.written = len(all) - len(stripSpace(all[r.written:]))
	}
	switch pictures := len(r.ImageOffsets); token {
	case Split:
	case Mark:
		r.Read()
	case StateMark:
		r.State, r.stateEnd = len(r.Tokens), -1
	case r.format.pictures.pad:
		if r.headEnd >= 0 {
			r.Head, r.headEnd = len(r.Tokens), -1
		}
		if pictures < len(r.job.imageTokens) {
			r.picture(r.job.imageTokens[pictures])
		} else {
			r.picture(0) // it is counted, and the job is refused at the end
		}
	default:
		r.Control(token)
	}
}

func (r *rendering) finish() {
	firstRead := len(r.Tokens) - 1
	if len(r.Reads) > 0 {
		firstRead = r.Reads[0]
	}
	switch shown, has := len(r.ImageOffsets), len(r.job.imageTokens); {
	case r.err != nil:
	case shown != has:
		r.err = messages.Errorf(messages.CodeInvalid, "state: it has %d pictures, and the model's template has places for %d", has, shown)
	case firstRead < 0:
		r.err = messages.Errorf(messages.CodeInvalid, "questions.%.48q: the model's template writes no token before the answer", r.question.Key)
	}
	r.Head = min(r.Head, firstRead)
}

// Variable is a state, a goal or a label as a template gets it.
func Variable(value messages.Value, source template.Source) any {
	if structure, isStructure := Structure(value); isStructure {
		return template.FromJSON(string(structure), source)
	}
	if value.IsNull() {
		return nil
	}
	return template.NewText(value.Text(), source)
}

// TemplateError is the result of a job for which a template has failed.
func TemplateError(question *messages.Question, file string, err error) error {
	code := messages.CodeInvalid
	if slices.ContainsFunc([]error{template.ErrTooLarge, template.ErrTooLong, template.ErrTooDeep}, func(bound error) bool { return errors.Is(err, bound) }) {
		code = messages.CodeTooLarge
	}
	return messages.Errorf(code, "questions.%.48q: the template in %s: %v", question.Key, file, err)
}

// TemplateVariables are those that Transformers gives any template, with the reply opened and thinking off.
func (f *Format) TemplateVariables(turns any) template.Variables {
	variables := template.Variables{"messages": turns, "add_generation_prompt": true, "tools": nil, "documents": nil, "enable_thinking": false}
	for name, token := range f.tokenizer.ChatTemplate().Tokens {
		variables[name] = token
	}
	return variables
}

// Conversation is the checkpoint's chat template, for a family that must run it on each job's own turns.
type Conversation struct {
	File     string
	format   *Format
	compiled *template.Template
}

// Conversation refuses a checkpoint that has no chat template.
func (f *Format) Conversation() (*Conversation, error) {
	found := f.tokenizer.ChatTemplate()
	if found.Source == "" {
		return nil, errNoTemplate
	}
	compiled, err := template.Compile(found.Source)
	if err != nil {
		return nil, fmt.Errorf("the chat template in %s: %w", found.File, err)
	}
	return &Conversation{found.File, f, compiled}, nil
}

// Render writes a chat up to the start of the reply, with thinking off.
func (c *Conversation) Render(turns *template.List, sentBytes int) (template.Text, error) {
	text, err := c.compiled.Render(c.format.TemplateVariables(turns), sentBytes)
	return closeThought(text), err
}

// Call is Render as a function of another template.
func (c *Conversation) Call(r *template.Run, a template.Arguments) any {
	return closeThought(r.Render(c.compiled, c.format.TemplateVariables(a.At(0, "turns"))))
}

// closeThought is for a reasoning model's template, which opens a thought even with thinking off. An
// answer that was read there would be noise.
func closeThought(text template.Text) template.Text {
	end := len(strings.TrimRightFunc(text.String(), unicode.IsSpace))
	if !strings.HasSuffix(text.String()[:end], Think) || !text.IsOwn(end-len(Think), end) {
		return text
	}
	return template.Join(text.Slice(0, end), template.NewText("\n\n</think>\n\n", template.Own))
}
