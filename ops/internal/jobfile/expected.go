package jobfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/s1q/s1q/messages"
)

// Unlabelled stands for the label of a question that has none.
const Unlabelled = -1

// Labels is ReadLabels for the entry's row. An error names its line.
func (e Entry) Labels(job *messages.Job) ([]int, error) {
	labels, err := ReadLabels(job, e.Row.Labels)
	if err = cmp.Or(e.Row.BadLabel, err); err != nil {
		return nil, fmt.Errorf("line %d of %s: %w", e.Line, e.File, err)
	}
	return labels, nil
}

// ReadLabels returns, for each of a valid job's questions, the place of its right option, or Unlabelled.
func ReadLabels(job *messages.Job, raw json.RawMessage) ([]int, error) {
	labels := slices.Repeat([]int{Unlabelled}, len(job.Questions))
	if len(raw) == 0 || string(raw) == "null" {
		return labels, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	if opening, _ := decoder.Token(); opening != json.Delim('{') {
		return nil, fmt.Errorf("expected: must be an object that gives each question's label, such as {%.48q: %.48q}",
			job.Questions[0].Key, job.Questions[0].Options[0].Key)
	}
	seen := make([]bool, len(labels))
	for decoder.More() {
		key, _ := decoder.Token() // the row was valid JSON
		var label any
		_ = decoder.Decode(&label)
		i := slices.IndexFunc(job.Questions, func(q messages.Question) bool { return q.Key == key })
		if i < 0 {
			return nil, fmt.Errorf("expected: the job has no question %.48q", key)
		} else if seen[i] {
			return nil, fmt.Errorf("expected: the question %.48q has two labels", key)
		}
		var err error
		if labels[i], err = findLabel(&job.Questions[i], label); err != nil {
			return nil, fmt.Errorf("expected.%.48q: %w", key, err)
		}
		seen[i] = true
	}
	return labels, nil
}

func findLabel(question *messages.Question, label any) (int, error) {
	switch label.(type) {
	case nil:
		return Unlabelled, nil
	case []any, map[string]any:
		return 0, fmt.Errorf("must be one of %s, and not a list or an object", optionKeys(question))
	}
	text := fmt.Sprint(label)
	byKey := func(key string) int {
		return slices.IndexFunc(question.Options, func(o messages.Option) bool { return o.Key == key })
	}
	place := byKey(text)
	if number, isNumber := label.(json.Number); isNumber && place < 0 {
		// A data frame with gaps in a column writes its whole numbers as 2.0.
		value, _ := number.Float64() // out of range, it is an infinity and matches nothing
		place = byKey(strconv.FormatFloat(value, 'f', -1, 64))
		text = strings.TrimSuffix(text, ".0")
	}
	switch _, isText := label.(string); {
	case question.Type == messages.TypeNoul:
		place = byKey(truths[strings.ToLower(text)])
	case question.Type == messages.TypeScore && isText:
		isNamed := func(o messages.Option) bool { return o.Text() == text }
		named := slices.IndexFunc(question.Options, isNamed)
		if named >= 0 && (place >= 0 && place != named || slices.ContainsFunc(question.Options[named+1:], isNamed)) {
			return 0, fmt.Errorf("%.48q could be either of two levels; give the level as a number, counted from 0", text)
		}
		place = max(place, named)
	}
	if place < 0 {
		return 0, fmt.Errorf("%.48q is not among the options: %s", text, optionKeys(question))
	}
	return place, nil
}

var truths = map[string]string{"true": "true", "yes": "true", "1": "true", "false": "false", "no": "false", "0": "false"}

func optionKeys(question *messages.Question) string {
	const shown = 10
	var keys []string
	for _, option := range question.Options[:min(shown, len(question.Options))] {
		keys = append(keys, fmt.Sprintf("%.48q", option.Key))
	}
	if more := len(question.Options) - shown; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(keys, ", "), more)
	}
	return strings.Join(keys, ", ")
}
