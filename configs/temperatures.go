package configs

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// QuestionTypes name the places in Temperatures.
var QuestionTypes = [...]string{"choice", "noul", "score"}

// Temperatures has one for each of QuestionTypes, or 0 where the checkpoint's holds.
type Temperatures [len(QuestionTypes)]float64

// Set reads "checkpoint", a number for all types, or pairs such as "noul=2.8,score=3".
func (t *Temperatures) Set(text string) error {
	*t = Temperatures{}
	if text == "" || strings.EqualFold(text, t.String()) {
		return nil
	}
	if !strings.Contains(text, "=") {
		text = strings.Join(QuestionTypes[:], "="+text+",") + "=" + text
	}
	for pair := range strings.SplitSeq(text, ",") {
		kind, number, _ := strings.Cut(pair, "=")
		i := slices.Index(QuestionTypes[:], strings.TrimSpace(kind))
		value, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		if i < 0 || t[i] != 0 || err != nil || !(value > 0) || math.IsInf(value, 0) {
			return errors.New("want checkpoint, a number above 0, or one for some types of question, as in choice=2,noul=2.8,score=3")
		}
		t[i] = value
	}
	return nil
}

func (t Temperatures) String() string {
	var pairs []string
	for i, value := range t {
		if value != 0 {
			pairs = append(pairs, fmt.Sprintf("%s=%v", QuestionTypes[i], value))
		}
	}
	if pairs == nil {
		return "checkpoint"
	}
	return strings.Join(pairs, ",")
}
