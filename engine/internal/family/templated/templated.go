// Package templated has the families whose prompt is a Jinja template: any checkpoint with
// Transformers' decision.json or decision_template.jinja, and Slot, Karpo and Sieve, whose templates are built in.
package templated

import (
	"cmp"
	"fmt"
	"io/fs"
	"slices"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/family"
	"github.com/s1q/s1q/engine/internal/prompt"
	"github.com/s1q/s1q/engine/internal/template"
	"github.com/s1q/s1q/engine/model"
	"github.com/s1q/s1q/messages"
)

var questionTypes = []messages.QuestionType{messages.TypeChoice, messages.TypeNoul, messages.TypeScore}

// mostMarks bounds the tokens that are read in a prompt that asks all of a job's questions.
const mostMarks = 512

// spec is a format as data.
type spec struct {
	name, file, source string
	builtIn            bool // the source is s1q's
	labels             map[messages.QuestionType][]string
	// findLabels, if set, replaces labels. It gives MostOptions of them, for every type.
	findLabels func(*prompt.Format) ([]string, error)
	falseFirst bool // in a noul
	// apart is Rendering's. Without it, dropsMarks removes the marks that a sender spells.
	apart, dropsMarks bool
	printsState       bool // before its pictures are placed
	rotates           bool // a choice is also asked with its second half first
	head              *head
	// arrange, if set, places a job's pictures otherwise than Transformers does.
	arrange func(*messages.Job) *messages.Job

	compiled *template.Template
	joint    bool
	probed
}

// head is a checkpoint's own read-out, in which the rows of each type's options start at an offset.
type head struct {
	model.ReadOut
	biases  []float32
	softcap float64 // the model applies its own only to its output head
	offsets map[messages.QuestionType]int
	absent  error // why it could not be read yet
}

// complete compiles the template, and adds what follows from the spec to a family.
func (s *spec) complete(f family.Family) (_ *family.Family, err error) {
	if s.compiled, err = template.Compile(s.source); err != nil {
		return nil, fmt.Errorf("%s: %w", s.file, err)
	}
	if s.joint = s.compiled.Reads("questions"); s.joint {
		f.Reads = mostMarks
	} else if !s.compiled.Reads("question") {
		return nil, fmt.Errorf("%s names neither question nor questions, so the model would not see what is asked", s.file)
	}
	if s.probed, err = s.probe(); err != nil {
		return nil, fmt.Errorf("%s: %w", s.file, err)
	}
	switch {
	case s.head != nil:
		f.Form.OwnHead = true
	case s.findLabels != nil:
		f.Outputs = family.MostOptions
	default:
		f.Outputs = len(distinct(s.labels))
	}
	f.Name, f.Joint, f.StateFirst, f.Confidence = s.name, s.joint, s.stateFirst, messages.ConfidenceMargin
	if !prompt.NamesPicture(s.source) && !s.compiled.Reads("image_token") && !s.compiled.Reads("chat") {
		f.Form.TextOnly = true // so that it takes no screenshots from the queue
	}
	f.FilePattern = true // as Transformers has split Qwen3.5's words since 5.18
	// Under the block mask a guess at the state's end would change the answers.
	how := prompt.Rendering{Apart: s.apart, FindState: s.stateFirst && !f.BlockMask && !f.BothWays}
	f.Bind = func(format *prompt.Format) (family.Asker, error) { return s.bind(format, how, f.BlockMask) }
	return &f, nil
}

func forEveryType[T any](value T) map[messages.QuestionType]T {
	return map[messages.QuestionType]T{messages.TypeChoice: value, messages.TypeNoul: value, messages.TypeScore: value}
}

func distinct(labels map[messages.QuestionType][]string) (all []string) {
	for _, kind := range questionTypes {
		for _, label := range labels[kind] {
			if !slices.Contains(all, label) {
				all = append(all, label)
			}
		}
	}
	return all
}

// byType takes a file's temperatures. A type without one has 1.
func byType(key string, temperatures map[messages.QuestionType]float64) (_ family.Temperature, err error) {
	for kind, temperature := range temperatures {
		err = cmp.Or(err, checkType(key, kind), family.CheckTemperature(key+"."+string(kind), temperature))
	}
	return func(kind messages.QuestionType, _ int) float64 { return cmp.Or(temperatures[kind], 1) }, err
}

func checkType(key string, kind messages.QuestionType) error {
	if !slices.Contains(questionTypes, kind) {
		return fmt.Errorf("%s has the type %q, which is none of %s", key, kind, questionTypes)
	}
	return nil
}

type asker struct {
	*spec
	format    *prompt.Format
	how       prompt.Rendering
	blockMask bool
	variables template.Variables // those that are the same for every job
	readOut   model.ReadOut
	labels    map[messages.QuestionType][]string
	// places has the read-out's row for each of a type's labels, as far as they can be read.
	places map[messages.QuestionType][]int
}

func (s *spec) bind(format *prompt.Format, how prompt.Rendering, blockMask bool) (family.Asker, error) {
	a := &asker{spec: s, format: format, how: how, blockMask: blockMask, labels: s.labels, places: map[messages.QuestionType][]int{}}
	if a.how.Source = s.source; s.builtIn {
		a.how.Source = format.Tokenizer().ChatTemplate().Source
	}
	a.variables = format.TemplateVariables(template.NewList(template.NewDict("role", "user", "content", "")))
	if s.builtIn {
		a.variables["respell_tokens"] = template.Func(respeller{format.Tokenizer().Controls()}.call)
	}
	if s.compiled.Reads("chat") {
		conversation, err := format.Conversation()
		if err != nil {
			return nil, err
		}
		a.variables["chat"] = template.Func(conversation.Call)
	}
	if s.findLabels != nil {
		found, err := s.findLabels(format)
		if err != nil {
			return nil, err
		}
		a.labels = forEveryType(found)
	}
	if err := a.placeLabels(); err != nil {
		return nil, err
	}
	return a, a.rehearse()
}

func (a *asker) placeLabels() error {
	if a.head != nil {
		if a.readOut = a.head.ReadOut; a.head.absent != nil {
			return a.head.absent
		}
		for _, kind := range questionTypes {
			offset := a.head.offsets[kind]
			a.places[kind] = family.Places(offset, min(len(a.labels[kind]), a.readOut.Matrix.Shape[0]-offset))
		}
		return nil
	}
	all := distinct(a.labels)
	a.readOut.Tokens = make([]int32, len(all))
	for _, kind := range questionTypes {
		var ids []int32
		for _, label := range a.labels[kind] {
			id, err := a.labelToken(label)
			if err != nil || slices.Contains(ids, id) {
				if len(ids) < 2 && kind == messages.TypeChoice {
					return fmt.Errorf("the label %q of a %s is not one token of its own, so no answer can be read", label, kind)
				}
				break // Transformers too fails only on a question that needs it.
			}
			place := slices.Index(all, label)
			ids, a.places[kind], a.readOut.Tokens[place] = append(ids, id), append(a.places[kind], place), id
		}
	}
	return nil
}

func (a *asker) labelToken(label string) (int32, error) {
	if id, added := a.format.Tokenizer().Added(label); added {
		return id, nil
	}
	return a.format.Token(label)
}

func (a *asker) ReadOut() model.ReadOut { return a.readOut }

// Ask ignores the question that it is given if the template asks them all.
func (a *asker) Ask(job *prompt.Job, question *messages.Question, temperature family.Temperature) (*family.Round, error) {
	shared := prompt.Shared(job, func() *jobValues { return a.valuesOf(job) })
	if shared.err != nil {
		return nil, shared.err
	}
	if a.joint {
		return a.askAll(job, shared, temperature)
	}
	round, count := &family.Round{}, len(question.Options)
	orders := [][]int{a.order(question)}
	if a.rotates && question.Type == messages.TypeChoice && count > 1 {
		orders = append(orders, slices.Concat(orders[0][count/2:], orders[0][:count/2]))
	}
	for _, order := range orders {
		value, err := a.questionValue(question, order)
		if err != nil {
			return nil, err
		}
		built, err := a.write(job, shared, question, order, value)
		if err != nil {
			return nil, err
		}
		built.Reads = built.Reads[:min(len(built.Reads), 1)]
		round.Prompts = append(round.Prompts, built)
	}
	round.Count = func(outputs family.Outputs) ([]float64, error) {
		// The mean of the logits differs from that of the log-probabilities only by a constant.
		logits := make([]float64, count)
		for i, order := range orders {
			a.addLogits(logits, outputs[i][0], question.Type, order)
		}
		return family.Softmax(logits, temperature(question.Type, count)*float64(len(orders)))
	}
	return round, nil
}

func (a *asker) askAll(job *prompt.Job, shared *jobValues, temperature family.Temperature) (*family.Round, error) {
	first, count := &job.Questions[0], len(job.Questions)
	if count > mostMarks {
		return nil, messages.Errorf(messages.CodeTooLarge, "questions: the model asks them all in one prompt, which can have %d", mostMarks)
	}
	built, err := a.write(job, shared, first, a.order(first), shared.questions.Items()[0])
	if err != nil {
		return nil, err
	}
	marks := built.Reads
	if len(marks) == 0 {
		marks = []int{len(built.Tokens) - 1}
	}
	if len(marks) < count {
		return nil, messages.Errorf(messages.CodeInvalid, "questions: there are %d, and the template in %s writes %s for only %d", count, a.file, prompt.Mark, len(built.Reads))
	}
	built.Reads = slices.Compact(slices.Clone(marks[:count]))
	round := &family.Round{Prompts: []prompt.Prompt{built}}
	for i := range job.Questions {
		kind, order := job.Questions[i].Type, a.order(&job.Questions[i])
		round.Parts = append(round.Parts, family.Part{
			Read: slices.Index(built.Reads, marks[i]), Labels: a.places[kind][:len(order)],
			Count: func(readOut []float32) ([]float64, error) {
				logits := make([]float64, len(order))
				a.addLogits(logits, readOut, kind, order)
				return family.Softmax(logits, temperature(kind, len(order)))
			},
		})
	}
	return round, nil
}

// order lists the question's options as the template gets them.
func (s *spec) order(question *messages.Question) []int {
	order := family.Places(0, len(question.Options))
	if s.falseFirst {
		return family.Turned(question, order)
	}
	return order
}

func (a *asker) addLogits(logits []float64, readOut []float32, kind messages.QuestionType, order []int) {
	for i, option := range order {
		place := a.places[kind][i]
		logit := float64(readOut[place])
		if a.head != nil && a.head.biases != nil {
			logit += float64(a.head.biases[place])
		}
		if a.head != nil {
			logit = device.SoftCap(logit, a.head.softcap)
		}
		logits[option] += logit
	}
}

func (a *asker) write(job *prompt.Job, shared *jobValues, question *messages.Question, order []int, value any) (prompt.Prompt, error) {
	text, err := a.render(a.variables, shared, value)
	if err != nil {
		return prompt.Prompt{}, prompt.TemplateError(question, a.file, err)
	}
	options := make([]messages.Option, len(order))
	for i, option := range order {
		options[i] = question.Options[option]
	}
	w := job.Begin(question, options)
	if w.Rendered(text, a.how); a.head == nil {
		w.Labels = a.places[question.Type][:len(order)]
	}
	built, err := w.End()
	if firstRead := append(slices.Clip(built.Reads), len(built.Tokens)-1)[0]; err == nil && built.State > firstRead {
		if built.State = 0; a.blockMask {
			err = messages.Errorf(messages.CodeInvalid, "questions.%.48q: the template in %s has an answer read before %s", question.Key, a.file, prompt.StateMark)
		}
	}
	return built, err
}

func readConfig(folder fs.FS) (config map[string]any) {
	_ = checkpoint.ReadSettings(folder, checkpoint.ConfigFile, &config, nil) // Loading the weights reports a bad one.
	return config
}
