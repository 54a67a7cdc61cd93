package demo

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/s1q/s1q/messages"
)

var (
	completeForm = []string{"Click Billing", "Fill Company", "Fill Email", "Fill City", submit}
	rightActions = slices.Concat(completeForm, []string{retry, wait, done})
)

// script takes the actions in order, then the last one for ever.
func script(t *testing.T, actions []string) Decide {
	next := 0
	return func(_ context.Context, job *messages.Job) (*messages.Result, error) {
		question, action := job.Questions[0], actions[min(next, len(actions)-1)]
		next++
		chosen := slices.Index(question.Options, messages.Option{Key: action})
		if chosen < 0 {
			t.Fatalf("step %d does not offer %q: %v", next, action, question.Options)
		}
		probabilities := make([]float64, len(question.Options))
		probabilities[chosen], probabilities[(chosen+1)%len(probabilities)] = 0.75, 0.25
		return &messages.Result{
			Answers: []messages.Answer{question.Answer(probabilities, messages.ConfidenceEntropy)},
			Usage:   messages.Usage{InputTokens: 170},
			Meta:    messages.Meta{CachedTokens: 64},
		}, nil
	}
}

func TestDecisionsDriveTheEpisode(t *testing.T) {
	for name, test := range map[string]struct {
		actions []string
		want    error
	}{
		"the right actions":      {rightActions, nil},
		"a detour":               {slices.Concat([]string{"Click Help", "Click Inbox"}, rightActions), nil},
		"abstaining":             {[]string{abstain}, ErrGoalMissed},
		"a field left empty":     {[]string{"Click Billing", "Fill Company", "Fill City", submit, retry, wait}, ErrGoalMissed},
		"waiting at the error":   {slices.Concat(completeForm, []string{wait}), ErrGoalMissed},
		"dismissing the error":   {slices.Concat(completeForm, []string{done, "Fill City"}), ErrGoalMissed},
		"interrupting the save":  {slices.Concat(completeForm, []string{retry, done, "Fill City"}), ErrGoalMissed},
		"retrying over and over": {slices.Concat(completeForm, []string{retry}), ErrGoalMissed},
	} {
		t.Run(name, func(t *testing.T) {
			if err := Play(t.Context(), script(t, test.actions), io.Discard); !errors.Is(err, test.want) {
				t.Errorf("got %v, want %v", err, test.want)
			}
		})
	}
}

func TestStepsShowTheStateTheOddsAndTheCost(t *testing.T) {
	var out strings.Builder
	if err := Play(t.Context(), script(t, rightActions), &out); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"Step 3: Complete the form\n    - Edit Company: Example Ltd\n    - Edit Email: empty\n",
		"  > Click Billing  ██████████████████······  75.0%\n    Click Profile  ██████··················  25.0%\n",
		`Chose "Click Retry" in `,
		" ms, with 64 of 170 tokens from the cache.",
		"Goal reached in 8 steps",
	} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no %q in:\n%s", want, &out)
		}
	}
}

func TestAFailedJobEndsTheEpisode(t *testing.T) {
	refuse := func(context.Context, *messages.Job) (*messages.Result, error) {
		return nil, messages.Errorf(messages.CodeOverloaded, "the queue is full")
	}
	if err := Play(t.Context(), refuse, io.Discard); !errors.Is(err, messages.CodeOverloaded) {
		t.Errorf("got %v, want the job's error", err)
	}
}
