package templated

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/s1q/s1q/engine/internal/family"
	"github.com/s1q/s1q/engine/internal/prompt"
	"github.com/s1q/s1q/messages"
)

// Karpo shows a picture where the printed state has it or names it. The other pictures come before the
// state, each on a line of its own, and the first of those is the state's viewport_screenshot.

const karpoScreenshot = `"viewport_screenshot"`

// numberedPicture is what decoding calls one of several pictures.
var numberedPicture = regexp.MustCompile(`image \d`)

// arrangeForKarpo makes the state a list of parts, of which each is tokenized by itself.
func arrangeForKarpo(job *messages.Job) *messages.Job {
	sent, names := job.AsSent()
	count := len(job.Images())
	p := &inliner{names: names, anywhere: names != nil}
	for i := 1; names == nil && i <= count; i++ {
		p.names = append(p.names, fmt.Sprint("image ", i))
	}
	if names == nil && count == 1 {
		p.names[0] = "the image"
	}
	if p.state(sent.State); len(p.allLeading(count))+len(p.inline) > messages.MaxImages || p.leavesNumbers(sent, count) {
		p, sent = &inliner{}, job // all come first then, in the order of their numbers
		p.state(job.State)
	}
	leading := p.allLeading(count)
	var parts []string
	for i := range leading {
		if len(leading) > 1 {
			parts = append(parts, textPart(fmt.Sprintf("Image %d:\n", i+1)))
		}
		parts = append(parts, picturePart, textPart("\n"))
	}
	return withParts(sent, "["+strings.Join(append(parts, p.parts...), ", ")+"]", append(leading, p.inline...))
}

// inliner prints a state, and cuts it at its pictures.
type inliner struct {
	names []string // of the job's pictures
	// anywhere finds them inside strings. Otherwise a name is a whole string, which decoding left in a picture's place.
	anywhere bool

	text            strings.Builder
	parts           []string
	leading, inline []int
}

func (p *inliner) allLeading(pictures int) []int {
	return append(slices.Clone(p.leading), slices.DeleteFunc(family.Places(0, pictures), func(i int) bool {
		return slices.Contains(p.leading, i) || slices.Contains(p.inline, i)
	})...)
}

func (p *inliner) state(state messages.Value) {
	switch structure, isStructure := prompt.Structure(state); {
	case isStructure:
		p.value(structure, true)
	case state.IsNull(): // decoding drops a state that has only the screenshot
		p.text.WriteString("{}")
	default:
		p.cut(state.Text(), func(text string) string { return text })
	}
	p.endText()
}

func (p *inliner) value(value prompt.JSON, isState bool) {
	switch {
	case value[0] == '"':
		p.text.WriteByte('"')
		p.cut(value.Unquoted(), func(text string) string {
			quoted, _ := messages.String(text).MarshalJSON() // that cannot fail
			return string(quoted[1 : len(quoted)-1])
		})
		p.text.WriteByte('"')
	case value.IsArray() || value.IsObject():
		p.members(value, isState)
	default:
		p.text.WriteString(string(value))
	}
}

func (p *inliner) members(value prompt.JSON, isState bool) {
	p.text.WriteByte(value[0])
	separator := ""
	for key, member := range value.Members() {
		if isState && key == karpoScreenshot && slices.Contains(p.names, member.Unquoted()) {
			p.leading = []int{slices.Index(p.names, member.Unquoted())}
			continue
		}
		if p.text.WriteString(separator); key != "" {
			p.text.WriteString(string(key) + ": ")
		}
		p.value(member, false)
		separator = ", "
	}
	p.text.WriteByte(value[len(value)-1])
}

func (p *inliner) cut(text string, printed func(string) string) {
	for text != "" && len(p.inline) <= messages.MaxImages && (p.anywhere || slices.Contains(p.names, text)) {
		before, found, after := family.CutAtName(text, p.names)
		if p.text.WriteString(printed(before)); found >= 0 {
			p.endText()
			p.parts, p.inline = append(p.parts, picturePart), append(p.inline, found)
		}
		text = after
	}
	p.text.WriteString(printed(text))
}

func (p *inliner) endText() {
	p.parts = append(p.parts, textPart(p.text.String()))
	p.text.Reset()
}

// leavesNumbers reports whether a text still speaks of a picture by its number, where the prompt might number it otherwise.
func (p *inliner) leavesNumbers(job *messages.Job, pictures int) bool {
	texts := slices.Clone(p.parts)
	for _, question := range job.Questions {
		texts = append(texts, question.Instructions.Text())
		for _, option := range question.Options {
			texts = append(texts, option.Label.Text())
		}
	}
	moved := len(p.inline) > 0 || len(p.leading) > 0 && p.leading[0] > 0
	return moved && pictures > 1 && !p.anywhere && slices.ContainsFunc(texts, numberedPicture.MatchString)
}
