package table

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/ops/internal/jobfile"
)

// Questions are asked of every row.
type Questions struct {
	list   []messages.Question
	fields []byte // of a job, all but its state, without the braces
}

// ReadQuestions reads an object of questions, or a job that lacks a state.
func ReadQuestions(file jobfile.File, limits messages.Limits) (*Questions, error) {
	input, err := file.Open()
	if err != nil {
		return nil, err
	}
	defer input.Close()
	var entries []jobfile.Entry
	for entry, err := range jobfile.Split(file.Name, input, limits.TextBytes) {
		if err != nil {
			return nil, err
		} else if entries = append(entries, entry); len(entries) > 1 {
			break
		}
	}
	entry := entries[0] // even an empty file has one
	var compact bytes.Buffer
	if err := json.Compact(&compact, entry.Body); err != nil && jobfile.StartsWithObject(entry.Body) {
		return nil, errors.New(entry.Locate(messages.Errorf(messages.CodeMalformed, "%v", err)).Detail)
	} else if len(entries) > 1 || !jobfile.StartsWithObject(entry.Body) {
		return nil, fmt.Errorf(`%s must hold one JSON object, such as {"urgent": {"type": "noul", "instructions": "Is this urgent?"}}`, file.Name)
	}
	q, err := questionsIn(compact.Bytes(), limits)
	if refusal, refused := errors.AsType[*messages.Error](err); refused {
		return nil, fmt.Errorf("%s: %s", file.Name, refusal.Detail)
	}
	return q, err
}

func questionsIn(object []byte, limits messages.Limits) (*Questions, error) {
	var top struct {
		Type      json.RawMessage
		Questions struct{ Type json.RawMessage }
	}
	var keys map[string]json.RawMessage
	_, _ = json.Unmarshal(object, &top), json.Unmarshal(object, &keys) // the job's decoder explains what does not fit
	isText := func(value json.RawMessage) bool { return bytes.HasPrefix(value, []byte(`"`)) }
	q := &Questions{fields: append([]byte(`"questions":`), object...)}
	if isText(top.Type) {
		return nil, messages.Errorf(messages.CodeInvalid, `the question needs a name, which its column gets: {"NAME": {"type": …}}`)
	} else if keys["questions"] != nil && !isText(top.Questions.Type) {
		for _, ofARow := range []string{"state", "x_id", "x_episode", "x_expected", "expected"} {
			if keys[ofARow] != nil {
				return nil, messages.Errorf(messages.CodeInvalid, "%s: every row would get the same; leave it out", ofARow)
			}
		}
		q.fields = object[1 : len(object)-1]
	}
	job, err := messages.DecodeJob(slices.Concat([]byte(`{"state":"",`), q.fields, []byte("}")), messages.JSON, limits)
	if err != nil {
		return nil, err
	}
	q.list = job.Questions
	return q, nil
}

// assign reads flags of the form QUESTION=NAME, or NAME for a lone question. The others get "".
func (q *Questions) assign(flag string, values []string) ([]string, error) {
	keys := make([]string, len(q.list))
	for i, question := range q.list {
		keys[i] = question.Key
	}
	names := make([]string, len(keys))
	for _, value := range values {
		key, name, isPair := strings.Cut(value, "=")
		places := matches(keys, key)
		if len(keys) == 1 && (!isPair || places == nil) {
			places, name = []int{0}, value
		}
		if len(places) != 1 || name == "" || names[places[0]] != "" {
			return nil, fmt.Errorf("--%s %s: give QUESTION=NAME, once for each of the questions %s", flag, value, listed(keys))
		}
		names[places[0]] = name
	}
	return names, nil
}

// answerTexts are how a cell spells each option: a choice's key, true or false, or a level's text.
func answerTexts(question *messages.Question) []string {
	texts := make([]string, len(question.Options))
	for i, option := range question.Options {
		if texts[i] = option.Key; question.Type == messages.TypeScore {
			texts[i] = option.Text()
		}
	}
	return texts
}

// labeller reads the cells that hold a question's right answer.
type labeller struct {
	question *messages.Question
	// spellings are tried in turn, and each has one for every option.
	spellings [][]string
}

func newLabeller(question *messages.Question) labeller {
	l := labeller{question, [][]string{answerTexts(question)}}
	var others []string
	for _, option := range question.Options {
		if question.Type == messages.TypeScore {
			others = append(others, option.Key)
		} else {
			others = append(others, option.Text())
		}
	}
	// With levels such as 1 to 5, a number is a level's text, and never its place.
	isNumber := func(text string) bool { return jsonNumber.MatchString(text) }
	if question.Type != messages.TypeScore || !slices.ContainsFunc(l.spellings[0], isNumber) {
		l.spellings = append(l.spellings, others)
	}
	if question.Type == messages.TypeNoul {
		l.spellings = append(l.spellings, []string{"yes", "no"}, []string{"1", "0"}, []string{"y", "n"}, []string{"t", "f"})
	}
	return l
}

// label returns a cell's label as a row of JSON gives it.
func (l labeller) label(c cell) ([]byte, error) {
	if c.isBlank() {
		return []byte("null"), nil
	}
	forms := []string{c.text}
	// A data frame with gaps in a column writes its whole numbers as 2.0.
	if number, err := strconv.ParseFloat(strings.Replace(strings.TrimSpace(c.text), ",0", ".0", 1), 64); err == nil && strings.ContainsAny(c.text, ".,") {
		forms = append(forms, strconv.FormatFloat(number, 'f', -1, 64))
	}
	for _, form := range forms {
		for _, spelling := range l.spellings {
			switch places := matches(spelling, form); {
			case len(places) > 1:
				return nil, fmt.Errorf("%.48q could be either of two options", c.text)
			case len(places) == 1 && l.question.Type == messages.TypeChoice:
				return quoted(l.question.Options[places[0]].Key), nil
			case len(places) == 1:
				return []byte(l.question.Options[places[0]].Key), nil
			}
		}
	}
	return nil, fmt.Errorf("%.48q is not among the options: %s", c.text, listed(l.spellings[0]))
}
