package messages_test

import (
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/s1q/s1q/messages"
)

func choiceOf(keys ...string) messages.Question {
	question := messages.Choice("q", "")
	for _, key := range keys {
		question.Options = append(question.Options, messages.Option{Key: key})
	}
	return question
}

func TestConfidence(t *testing.T) {
	score := messages.Score("q", "", "low", "middle", "high")
	for _, c := range []struct {
		question      messages.Question
		probabilities []float64
		formula       messages.Confidence
		want          float64
	}{
		{choiceOf("a", "b"), []float64{0.03, 0.97}, messages.ConfidenceEntropy, 0.8056081},
		{choiceOf("a", "b"), []float64{0.03, 0.97}, messages.ConfidenceMargin, 0.94},
		{choiceOf("a", "b"), []float64{0, 1}, "", 1},
		{choiceOf("a", "b", "c", "d"), []float64{0.5, 0.5, 0, 0}, "", 0.5},
		{choiceOf("a"), []float64{1}, messages.ConfidenceEntropy, 1},
		{choiceOf("a"), []float64{1}, messages.ConfidenceMargin, 1},
		{score, []float64{0.1, 0.2, 0.7}, messages.ConfidenceMargin, 0.4},
		{score, []float64{0.5, 0, 0.5}, "", 0},
	} {
		if got := c.question.Answer(c.probabilities, c.formula).Confidence; !(math.Abs(got-c.want) < 1e-6) {
			t.Errorf("%s %v by %q: confidence %v, want %v", c.question.Type, c.probabilities, c.formula, got, c.want)
		}
	}
}

func TestOnlyAChoiceAbove26OptionsHasRounds(t *testing.T) {
	for count, want := range map[int]int{26: 0, 27: 2} {
		question := choiceOf(strings.Split(numbered(count, "%d"), ",")...)
		if got := question.Answer(make([]float64, count), "").Rounds; got != want {
			t.Errorf("%d options: %d rounds, want %d", count, got, want)
		}
	}
}

func TestResultOnTheWire(t *testing.T) {
	choice, noul, score := choiceOf("12", "3"), messages.Noul("n", ""), messages.Score("s", "", "low", "high")
	result := messages.Result{
		Model: "m:text",
		Answers: []messages.Answer{
			choice.Answer([]float64{0.5, 0.5}, ""), // a tie
			noul.Answer([]float64{0.25, 0.75}, ""),
			score.Answer([]float64{0.25, 0.75}, ""),
		},
		Usage: messages.Usage{InputTokens: 159},
		Meta:  messages.Meta{Episode: "e", ID: "i", Worker: "w", RequestSHA256: "ab", CachedTokens: 64, QueueMS: 0.4000001, ComputeMS: 3, Deliveries: 1},
	}
	const meta = `"x_s1q":{"episode":"e","id":"i","worker":"w","request_sha256":"ab","cached_tokens":64,"queue_ms":0.4,"compute_ms":3.0,"deliveries":1}}`
	check := func(want string) {
		t.Helper()
		if got := string(result.Encode(messages.JSON)); got != want+meta {
			t.Errorf("got  %s\nwant %s", got, want+meta)
		}
	}
	check(`{"model":"m:text","answers":{` +
		`"q":{"type":"choice","choice":"12","probabilities":{"12":0.5,"3":0.5},"confidence":0.0},` +
		`"n":{"type":"noul","noul":0.25},` +
		`"s":{"type":"score","score":0.75,"legend":{"0":"low","1":"high"},"probabilities":{"0":0.25,"1":0.75},"confidence":0.5}},` +
		`"usage":{"input_tokens":159,"output_tokens":0},`)

	result.Answer("q").Probabilities[1].Value = math.NaN()
	check(`{"detail":"answers: the model's output is not finite","error":{"code":"failed","status":500,"retryable":false},`)

	result.Error = messages.Errorf(messages.CodeOverloaded, "full\n\xff")
	check(`{"detail":"full\n�","error":{"code":"overloaded","status":503,"retryable":true},`)
}

func TestErrorsSurviveBothEncodings(t *testing.T) {
	for code, status := range map[messages.Code]int{
		messages.CodeMalformed: 400, messages.CodeTooLarge: 413, messages.CodeInvalid: 422,
		messages.CodeFailed: 500, messages.CodeOverloaded: 503, messages.CodeDeadlineExceeded: 504,
	} {
		for _, encoding := range encodings {
			sent := messages.Result{Error: messages.Errorf(code, "why")}
			got, err := messages.DecodeResult(sent.Encode(encoding), encoding)
			if err != nil {
				t.Fatal(err)
			}
			if *got.Error != *sent.Error || got.Error.Status() != status || !errors.Is(got.Error, code) || got.Error.Retryable() != (status > 500) {
				t.Errorf("%s: got %+v", code, got.Error)
			}
		}
	}
}

func TestDecodeResultRefusesOtherBodies(t *testing.T) {
	for _, body := range []string{``, `{"stream":"S1Q_TEXT","seq":1}`, `{"answers":{"q":{"noul":"high"}}}`, `{"answers":[]}`} {
		var verdict *messages.Error
		if _, err := messages.DecodeResult([]byte(body), messages.JSON); err == nil || errors.As(err, &verdict) {
			t.Errorf("%s: error %#v", body, err)
		}
	}
}
