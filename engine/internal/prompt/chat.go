package prompt

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/s1q/s1q/engine/internal/template"
	"github.com/s1q/s1q/engine/internal/tokenizer"
	"github.com/s1q/s1q/messages"
)

// ChatOptions say what a family gives the chat template, beside the user's turn.
type ChatOptions struct {
	// System is the system turn. With none, the template may write its own.
	System string
	// ThinkingOff sets enable_thinking to false, and closes a thought that is opened even so. Otherwise
	// the template's default holds.
	ThinkingOff bool
	// Fallback is the template for a checkpoint that has none.
	Fallback string
}

// Chat is what a chat template writes around a user's turn, up to the start of the reply.
//
// The template runs once, at load, with a mark in place of the user's text. So it costs a job
// nothing, and a sender's text can neither steer it nor pass for one of its control tokens.
type Chat struct {
	file  string
	turns [messages.MaxImages + 1]*Turn // by the number of pictures
	// noPictures says why there is no turn with some number of pictures.
	noPictures error
}

// Turn is a Chat for some number of pictures.
type Turn struct {
	// Before and After are the template's text between the user's and the nearest control tokens.
	// They must be tokenized with the user's.
	Before, After string

	// Either of these drops white space from the start of the user's text. Its end is always a word.
	trimmed, stripped bool      // by the template, and by the control token before it
	lead              [][]int32 // the tokens before Before, cut where each picture's go
	tail              []int32   // those after After
	ending            string    // the text after the last control token, or a full stop and After
}

var errNoTemplate = errors.New("the checkpoint has no chat template, in chat_template.jinja or tokenizer_config.json, so it is not a chat model")

// Chat runs the checkpoint's chat template, or returns what an earlier call made of it.
func (f *Format) Chat(options ChatOptions) (*Chat, error) {
	made, _ := f.chats.LoadOrStore(options, sync.OnceValues(func() (*Chat, error) {
		found := f.tokenizer.ChatTemplate()
		if found.Source == "" && options.Fallback == "" {
			return nil, errNoTemplate
		}
		found.File, found.Source = cmp.Or(found.File, "s1q itself"), cmp.Or(found.Source, options.Fallback)
		chat, err := f.newChat(found, options)
		if err != nil {
			return nil, fmt.Errorf("the chat template in %s: %w", found.File, err)
		}
		return chat, nil
	}))
	return made.(func() (*Chat, error))()
}

func (f *Format) newChat(found tokenizer.ChatTemplate, options ChatOptions) (*Chat, error) {
	compiled, err := template.Compile(found.Source)
	if err != nil {
		return nil, err
	}
	chat, c := &Chat{file: found.File}, conversation{template: compiled, format: f, options: options}
	if chat.turns[0], err = f.newTurn(c); err != nil {
		// Some templates take a turn only as a list of parts.
		if c.inParts = true; errors.Is(err, errChanged) || !chat.try(f, c) {
			return nil, err
		}
	}
	c.inParts = true
	for c.pictures = 1; c.pictures < len(chat.turns) && chat.try(f, c); {
		c.pictures++
	}
	return chat, nil
}

func (c *Chat) try(f *Format, with conversation) bool {
	c.turns[with.pictures], c.noPictures = f.newTurn(with)
	return c.noPictures == nil
}

// conversation is all that a template is given, but for the user's text.
type conversation struct {
	template *template.Template
	format   *Format
	options  ChatOptions
	inParts  bool
	pictures int
}

func (c conversation) render(text string) (string, error) {
	var content any = text
	if c.inParts {
		pictures := slices.Repeat([]*template.Dict{template.NewDict("type", "image")}, c.pictures)
		content = template.NewList(append(pictures, template.NewDict("type", "text", "text", text))...)
	}
	turns := []*template.Dict{template.NewDict("role", "user", "content", content)}
	if c.options.System != "" {
		turns = slices.Insert(turns, 0, template.NewDict("role", "system", "content", c.options.System))
	}
	variables := c.format.TemplateVariables(template.NewList(turns...))
	if !c.options.ThinkingOff {
		delete(variables, "enable_thinking")
	}
	rendered, err := c.template.Render(variables, 0)
	if c.options.ThinkingOff {
		rendered = closeThought(rendered)
	}
	return rendered.String(), err
}

const mark = "\ue000text\ue001"

var errChanged = errors.New("it changes the user's text, and s1q supports no change but trimming")

// awkwardText shows a template that escapes, rewrites or cuts what a user says.
var awkwardText = strings.Repeat("A \"b\" 'c' <d> & {e} \\ é\t\r\n\n\n  f: 1, ", 64) + "end"

// frame finds what the template writes around the user's text, and whether it trims that text's start.
func (c conversation) frame() (before, after string, trimStart bool, _ error) {
	marked, err := c.render(mark)
	if err != nil {
		return "", "", false, err
	}
	if count := strings.Count(marked, mark); count != 1 {
		return "", "", false, fmt.Errorf("it must write the user's text once, and writes it %d times", count)
	}
	before, after, _ = strings.Cut(marked, mark)
	const space = " \n\t"
	got, err := c.render(space + awkwardText + space)
	for _, start := range []string{space, ""} {
		for _, end := range []string{space, ""} {
			if got == before+start+awkwardText+end+after {
				return before, after, start == "", nil
			}
		}
	}
	return "", "", false, cmp.Or(err, errChanged)
}

func (f *Format) newTurn(c conversation) (*Turn, error) {
	before, after, trimStart, err := c.frame()
	if err != nil {
		return nil, err
	}
	// The space shows whether a control token takes the white space that the user's text starts with.
	texts, controls := f.cutAtControls(before + " " + mark + after)
	own := slices.IndexFunc(texts, func(text string) bool { return strings.Contains(text, mark) })
	t := &Turn{trimmed: trimStart}
	t.Before, t.After, _ = strings.Cut(texts[own], mark)
	t.stripped, t.Before = t.Before == "", strings.TrimSuffix(t.Before, " ")
	if t.ending = texts[len(texts)-1]; own == len(controls) {
		t.ending = "." + t.After
	}

	w, start := f.unbounded(), 0
	for i, control := range controls[:own] {
		w.Text(texts[i])
		w.Control(control)
		if control == f.pictures.pad {
			t.lead, start = append(t.lead, w.Tokens[start:len(w.Tokens)-1]), len(w.Tokens)
		}
	}
	t.lead, w.Tokens = append(t.lead, w.Tokens[start:]), nil
	for i, control := range controls[own:] {
		w.Control(control)
		w.Text(texts[own+i+1])
	}
	if t.tail = w.Tokens; len(t.lead)-1 != c.pictures || slices.Contains(controls[own:], f.pictures.pad) {
		return nil, fmt.Errorf("for %d pictures, it does not write %s that often before the user's text", c.pictures, f.pictures.pad)
	}
	return t, w.err
}

// cutAtControls returns the control tokens in a template's output, and the texts around them.
func (f *Format) cutAtControls(rest string) (texts, controls []string) {
	for all := f.tokenizer.Controls(); ; {
		var text, control string
		if text, control, rest = f.cut(all, rest); control == "" {
			return append(texts, text), controls
		}
		texts, controls = append(texts, text), append(controls, control)
	}
}

func (f *Format) unbounded() *Writer {
	return &Writer{format: &Format{tokenizer: f.tokenizer, maxTokens: math.MaxInt}}
}

// Label returns the one token that a label adds to a prompt of the chat, if there is such a token.
func (f *Format) Label(chat *Chat, label string) (id int32, ok bool) {
	return f.LabelAfter(chat.turns[0].ending, label)
}

// LabelAfter is Label for a prompt that ends in some text.
func (f *Format) LabelAfter(ending, label string) (id int32, ok bool) {
	without, with := f.unbounded(), f.unbounded()
	without.Tokens, with.Tokens = []int32{0}, []int32{0} // a reply never starts its prompt
	without.Text(ending)
	with.Text(ending + label)
	if len(with.Tokens) != len(without.Tokens)+1 || !slices.Equal(with.Tokens[:len(without.Tokens)], without.Tokens) {
		return 0, false
	}
	return with.Tokens[len(without.Tokens)], true
}

// OpenTurn writes a chat up to the user's text, the job's pictures included. That text must start
// with the turn's Before and end with its After.
func (w *Writer) OpenTurn(chat *Chat) *Turn {
	turn := chat.turns[len(w.job.imageTokens)]
	if turn == nil {
		w.err = messages.Errorf(messages.CodeInvalid, "state: the chat template in %s cannot show its pictures: %v", chat.file, chat.noPictures)
		return &Turn{}
	}
	w.ids(turn.lead[0])
	w.Head = len(w.Tokens)
	for i, count := range w.job.imageTokens {
		w.picture(count)
		w.ids(turn.lead[i+1])
	}
	return turn
}

// CloseTurn writes the rest of the chat.
func (w *Writer) CloseTurn(turn *Turn) { w.ids(turn.tail) }

// Chat writes a whole chat, whose user says shared and then own. The job's other prompts may
// start with the same shared text, and own ends in a word.
func (w *Writer) Chat(chat *Chat, shared, own string) {
	turn := w.OpenTurn(chat)
	trim := func(start func(string) string) {
		if shared = start(shared); shared == "" {
			own = start(own)
		}
	}
	if turn.trimmed {
		trim(TrimSpace)
	}
	if turn.stripped {
		trim(stripSpace)
	}
	shared = turn.Before + shared
	cut := w.format.tokenizer.LastCut(shared)
	w.JobText(shared[:cut])
	w.EndState(0)
	w.JobText(shared[cut:] + own + turn.After)
	w.CloseTurn(turn)
}
