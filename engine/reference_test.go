package engine

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/messages"
)

const cpuTolerance = 0.0002

// reference is a job with what Transformers answers in fp32.
type reference struct {
	job         *messages.Job
	Name        string
	InputTokens int `json:"input_tokens"`
	Questions   []struct {
		Key           string
		Options       []string
		Probabilities []float64
	}
}

// references reads those with the given names, or all.
func references(t *testing.T, names ...string) []reference {
	t.Helper()
	jobs, err := os.ReadFile(tinyFolder + "/jobs.jsonl")
	must(t, err)
	expected, err := os.ReadFile(tinyFolder + "/expected.jsonl")
	must(t, err)
	decoder := json.NewDecoder(bytes.NewReader(expected))
	var all []reference
	for line := range bytes.Lines(jobs) {
		var r reference
		must(t, decoder.Decode(&r))
		if len(names) == 0 || slices.Contains(names, r.Name) {
			r.job, err = messages.DecodeJob(line, messages.JSON, messages.DefaultLimits())
			must(t, err)
			all = append(all, r)
		}
	}
	if len(all) < max(len(names), 1) {
		t.Fatalf("found %d references for %q", len(all), names)
	}
	return all
}

func (r reference) compare(ctx context.Context, e *Engine) error {
	result, err := e.Decide(ctx, Request{Job: r.job})
	if err != nil {
		return fmt.Errorf("%s: %w", r.Name, err)
	}
	if result.Usage.InputTokens != r.InputTokens || len(result.Answers) != len(r.Questions) {
		return fmt.Errorf("%s: %d answers from %d tokens", r.Name, len(result.Answers), result.Usage.InputTokens)
	}
	for i, want := range r.Questions {
		answer := result.Answers[i]
		got := answer.Probabilities
		if answer.Type == messages.TypeNoul {
			got = []messages.Probability{{Key: "true", Value: answer.Noul}, {Key: "false", Value: 1 - answer.Noul}}
		}
		if answer.Key != want.Key || !slices.EqualFunc(got, want.Options, func(p messages.Probability, key string) bool { return p.Key == key }) {
			return fmt.Errorf("%s: the answer to %q is %+v", r.Name, want.Key, answer)
		}
		for option, p := range want.Probabilities {
			if within := math.Abs(got[option].Value-p) <= cpuTolerance; !within {
				return fmt.Errorf("%s: %w: %q has %v, not %v", r.Name, errDiffers, want.Key, got[option], p)
			}
		}
	}
	return nil
}

func TestAnswersMatchTheReference(t *testing.T) {
	e := open(t, &tap{}, tinyOptions())
	var group errgroup.Group
	for _, r := range references(t) {
		group.Go(func() error { return r.compare(t.Context(), e) })
	}
	must(t, group.Wait())
}

func TestSixtySevenOptionsFollowTheRuleAndComputeTheStateOnce(t *testing.T) {
	options := tinyOptions()
	options.CacheBytes = 0
	e, r := open(t, &tap{}, options), references(t, "options-67")[0]
	must(t, r.compare(t.Context(), e))
	d, err := e.prepare(t.Context(), Request{Job: r.job})
	must(t, err)
	first := d.ballots[0].asked
	built := first.Prompts[0]
	state := first.Hold - first.Hold%device.BlockTokens
	if computed := e.Stats().ComputedTokens; state <= built.Head-built.Head%device.BlockTokens || computed > int64(r.InputTokens-3*state) {
		t.Errorf("%d of %d tokens were computed, in four prompts that share %d", computed, r.InputTokens, state)
	}
}

// The comparisons above and in identity_test.go must notice each of these faults.
func TestTeeth(t *testing.T) {
	for name, drop := range map[string]func(*device.LayerState){
		"restored state":   func(state *device.LayerState) { clear(state.Recurrent) },
		"convolution rows": func(state *device.LayerState) { clear(state.Convolution) },
	} {
		t.Run(name, func(t *testing.T) {
			dev := &tap{}
			e := open(t, dev, tinyOptions())
			requests := learn(t, e, Request{Job: references(t, "tokens-218")[0].job})
			must(t, e.Retune(e.options.CacheBytes, e.options.BatchTokens))
			must(t, repeat(t.Context(), e, 1, slices.Repeat(requests, 2)))
			dev.beforeRun = func(batch *device.Batch) error { return spoil(dev, batch, e.model.Layout().DeltaLayers, drop) }
			notices(t, repeat(t.Context(), e, 1, requests))
		})
	}
	t.Run("adapter", func(t *testing.T) {
		options := tinyOptions()
		options.Adapters = nil
		e := open(t, &tap{}, options)
		for _, r := range references(t, "tokens-218", "drawn-256x256") {
			notices(t, r.compare(t.Context(), e))
		}
	})
	t.Run("image positions", func(t *testing.T) {
		e := open(t, &tap{beforeRun: func(batch *device.Batch) error {
			for i, sequence := range batch.Sequences {
				batch.Sequences[i].Positions = positions(sequence.Start+len(sequence.Tokens), nil, nil)[sequence.Start:]
			}
			return nil
		}}, tinyOptions())
		must(t, references(t, "tokens-218")[0].compare(t.Context(), e))
		notices(t, references(t, "drawn-512x256")[0].compare(t.Context(), e))
	})
}

func spoil(dev device.Inspector, batch *device.Batch, layers int, drop func(*device.LayerState)) error {
	for _, sequence := range batch.Sequences {
		for layer := 0; layer < layers && sequence.Start > 0; layer++ {
			state, err := dev.ReadState(sequence.Resume, layer)
			if err != nil {
				return err
			}
			drop(&state)
			if err := dev.WriteState(sequence.Resume, layer, state); err != nil {
				return err
			}
		}
	}
	return nil
}

func notices(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, errDiffers) {
		t.Errorf("the fault went unnoticed: %v", err)
	}
}
