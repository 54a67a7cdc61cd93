package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"github.com/s1q/s1q/messages"
)

const (
	maxSteps = 16 // twice what the mission needs
	barWidth = 24
)

// ErrGoalMissed means that every job was answered, but the decisions did not complete the mission.
var ErrGoalMissed = errors.New("the model did not reach the episode's goal")

// Decide answers one job, or fails.
type Decide func(context.Context, *messages.Job) (*messages.Result, error)

// Play runs the episode, and shows each decision on out as it is made.
func Play(ctx context.Context, decide Decide, out io.Writer) error {
	site, started := newSite(), time.Now()
	if _, err := fmt.Fprintf(out, "The episode: %s.\nEach step is a job on NATS, and each choice decides what the site shows next.\n", mission); err != nil {
		return err
	}
	for number := 1; number <= maxSteps; number++ {
		step, err := takeStep(ctx, decide, site.view(), number)
		if err != nil {
			return fmt.Errorf("step %d: %w", number, err)
		}
		if _, err := io.WriteString(out, step.String()); err != nil {
			return err
		}
		site.act(step.answer.Choice)
		if site.saved {
			_, err := fmt.Fprintf(out, "\nGoal reached in %d steps and %.2f s.\n", number, time.Since(started).Seconds())
			return err
		}
	}
	return fmt.Errorf("%w in %d steps", ErrGoalMissed, maxSteps)
}

// step is one view and the decision on it.
type step struct {
	number int
	view   view
	result *messages.Result
	answer *messages.Answer
	took   time.Duration // from sending the job to reading its result
}

func takeStep(ctx context.Context, decide Decide, v view, number int) (step, error) {
	job, err := v.job()
	if err != nil {
		return step{}, err
	}
	job.Episode, job.ID = "demo", fmt.Sprint("step", number)
	sent := time.Now()
	result, err := decide(ctx, job)
	if err != nil {
		return step{}, err
	}
	return step{number, v, result, result.Answer(questionKey), time.Since(sent)}, nil
}

func (s step) String() string {
	var text strings.Builder
	if s.number == 1 {
		fmt.Fprintf(&text, "The model is %q, on the worker %q.\n", s.result.Model, s.result.Meta.Worker)
	}
	fmt.Fprintf(&text, "\nStep %d: %s\n", s.number, s.view.goal)
	for _, line := range s.view.tree {
		fmt.Fprintf(&text, "    %s\n", line)
	}
	if s.view.dialog != nil {
		fmt.Fprintf(&text, "    [a screenshot of %s; the model gets only the pixels]\n", s.view.dialog.kind.name)
	}
	for _, option := range s.answer.Probabilities {
		marker := " "
		if option.Key == s.answer.Choice {
			marker = ">"
		}
		fmt.Fprintf(&text, "  %s %-14s %s %5.1f%%\n", marker, option.Key, bar(option.Value), 100*option.Value)
	}
	fmt.Fprintf(&text, "  Chose %q in %.1f ms, with %d of %d tokens from the cache.\n",
		s.answer.Choice, 1000*s.took.Seconds(), s.result.Meta.CachedTokens, s.result.Usage.InputTokens)
	return text.String()
}

func bar(probability float64) string {
	filled := int(math.Round(probability * barWidth))
	return strings.Repeat("█", filled) + strings.Repeat("·", barWidth-filled)
}
