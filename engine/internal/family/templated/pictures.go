package templated

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/s1q/s1q/engine/internal/family"
	"github.com/s1q/s1q/engine/internal/prompt"
	"github.com/s1q/s1q/messages"
)

// A template gets a picture as a part: {"type": "image"}, in a list with {"type": "text", "text": ...}.
const picturePart = `{"type": "image", "image": "<Image>"}`

// Arrange follows Transformers where the state names each picture: a string that names any becomes a
// list of parts. Otherwise the whole state does, with the pictures first.
func (a *asker) Arrange(job *messages.Job) *messages.Job {
	if job.Kind() == messages.Text {
		return job
	}
	if job = family.WithAppInState(job); a.arrange != nil {
		return a.arrange(job)
	}
	sent, names := job.AsSent()
	if names != nil {
		p, state := &placer{names: names}, sent.State
		if a.printsState {
			state = messages.String(state.Text())
		}
		spelled, _ := state.MarshalJSON() // that cannot fail
		if structure, isStructure := prompt.Structure(state); isStructure {
			spelled = []byte(structure)
		}
		p.place(prompt.JSON(spelled))
		if len(p.order) <= messages.MaxImages && len(slices.Compact(slices.Sorted(slices.Values(p.order)))) == len(names) {
			return withParts(sent, p.out.String(), p.order)
		}
		sent = job
	}
	count := len(sent.Images())
	parts := slices.Repeat([]string{picturePart}, count)
	if text := sent.State.Text(); text != "" {
		parts = append(parts, textPart(text))
	}
	return withParts(sent, "["+strings.Join(parts, ", ")+"]", family.Places(0, count))
}

func withParts(job *messages.Job, state string, order []int) *messages.Job {
	arranged, images := *job, job.Images()
	arranged.State, _ = messages.ValueOf(json.RawMessage(state)) // it is valid
	arranged.App, arranged.TaskFamily, arranged.Image, arranged.MoreImages = "", "", nil, nil
	for _, i := range order {
		arranged.MoreImages = append(arranged.MoreImages, images[i])
	}
	return &arranged
}

func textPart(text string) string {
	quoted, _ := messages.String(text).MarshalJSON() // that cannot fail
	return `{"type": "text", "text": ` + string(quoted) + "}"
}

// placer copies JSON, and notes which picture each part stands for.
type placer struct {
	names []string
	out   strings.Builder
	order []int
}

func (p *placer) place(value prompt.JSON) {
	if !value.IsArray() && !value.IsObject() {
		p.placeInString(value)
		return
	}
	p.out.WriteByte(value[0])
	separator := ""
	for key, member := range value.Members() {
		if p.out.WriteString(separator); key != "" {
			p.out.WriteString(string(key) + ": ")
		}
		p.place(member)
		separator = ", "
	}
	p.out.WriteByte(value[len(value)-1])
}

func (p *placer) placeInString(value prompt.JSON) {
	var parts []string
	for rest := value.Unquoted(); value[0] == '"' && rest != "" && len(p.order) <= messages.MaxImages; {
		before, found, after := family.CutAtName(rest, p.names)
		if before != "" && (found >= 0 || parts != nil) {
			parts = append(parts, textPart(before))
		}
		if rest = after; found >= 0 {
			parts, p.order = append(parts, picturePart), append(p.order, found)
		}
	}
	if parts == nil {
		p.out.WriteString(string(value))
	} else {
		p.out.WriteString("[" + strings.Join(parts, ", ") + "]")
	}
}
