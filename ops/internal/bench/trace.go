package bench

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/s1q/s1q/messages"
)

const traceFormat = "s1-trace/1"

// Trace is the recorded requests of an agent, by episode.
type Trace struct {
	episodes [][]step
	Jobs     int
}

type traceLine struct {
	Type    string
	Format  string
	Group   string
	Request json.RawMessage
	ThinkMS float64 `json:"think_ms"`
}

// ReadTrace reads an s1-trace/1 file. It drops the model's name from each request, so that any
// model can answer them.
func ReadTrace(file io.Reader, limits messages.Limits) (*Trace, error) {
	lines := bufio.NewScanner(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, 2*max(limits.ImageBytes, limits.TextBytes))
	trace, groups := &Trace{}, map[string]int{}
	number, headed := 1, false
	for ; lines.Scan(); number++ {
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		var line traceLine
		err := json.Unmarshal(lines.Bytes(), &line)
		switch {
		case (!headed || line.Type == "header") && line.Format != traceFormat:
			err = fmt.Errorf("expected the header of an %s file", traceFormat)
		case err == nil && line.Type == "request":
			err = trace.add(line, groups, limits)
		case err == nil && line.Request != nil:
			err = fmt.Errorf(`it holds a request, but its type is %.40q and not "request"`, line.Type)
		}
		if headed = true; err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
	}
	if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("line %d: %w", number, err)
	}
	if trace.Jobs == 0 {
		return nil, errors.New("the trace has no requests")
	}
	return trace, nil
}

func (t *Trace) add(line traceLine, groups map[string]int, limits messages.Limits) error {
	job, err := messages.DecodeJob(line.Request, messages.JSON, limits)
	if err != nil {
		return err
	}
	job.Model, job.Episode, job.ID = "", "", ""
	episode, known := groups[line.Group]
	if !known {
		episode, groups[line.Group] = len(t.episodes), len(t.episodes)
		t.episodes = append(t.episodes, nil)
	}
	t.episodes[episode] = append(t.episodes[episode], step{job: job, think: time.Duration(line.ThinkMS * float64(time.Millisecond))})
	t.Jobs++
	return nil
}

// Replay plays each episode with a client of its own, run.Clients at a time or else all at once.
// With think, a client waits before each step as long as the agent did.
func (b *Bench) Replay(ctx context.Context, run Run, trace *Trace, think bool) ([]Row, error) {
	episode := func(number int) iter.Seq[step] {
		return func(yield func(step) bool) {
			for _, step := range trace.episodes[number] {
				if !think {
					step.think = 0
				}
				if !yield(step) {
					return
				}
			}
		}
	}
	clients := min(cmp.Or(run.Clients, mostClients), len(trace.episodes))
	return b.measure(ctx, run, []*load{{name: run.Name, seed: b.Seed, clients: clients, episodes: len(trace.episodes), episode: episode}})
}
