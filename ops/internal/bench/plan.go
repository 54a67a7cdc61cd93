package bench

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/s1q/s1q/configs"
)

// The ways to send jobs.
const (
	ViaNATS   = "nats"
	ViaEngine = "engine"
)

const (
	defaultClients  = 32
	defaultDuration = 30 * time.Second
	mostClients     = 4096
	mostTokens      = 1 << 20
	mostQuestions   = 64
)

var sweepLengths = []int{139, 218, 292, 712, 2048, 4096, 15446}

// Run is one measurement.
type Run struct {
	Name     string // as it was asked for
	Workload string
	Via      string
	Clients  int
	// The run ends after Jobs or after Duration, whichever comes first. 0 is no bound.
	Jobs     int
	Duration time.Duration

	CacheBytes  *int64 // nil is all that the engine has
	BatchTokens int    // likewise 0
	Alone       bool

	Tokens     int // of a prompt in fixed, and of a short one in mixed
	LongTokens int
	Questions  int // in screen
	Dump       string
}

// Parse reads a run written as WORKLOAD[:KEY=VALUE,...]. A sweep gives several.
func Parse(text, via string) ([]Run, error) {
	workload, keys, _ := strings.Cut(text, ":")
	run := Run{Name: text, Workload: workload, Via: via, Clients: 1, Tokens: 200, LongTokens: 15000, Questions: 4}
	switch {
	case workload == "sweep":
		run.CacheBytes = new(int64)
	case episodic[workload] != nil:
		run.Clients = defaultClients
	case workload != "fixed" && workload != "mixed":
		return nil, fmt.Errorf("%q is not a workload; they are %s, fixed, mixed and sweep",
			workload, strings.Join(slices.Sorted(maps.Keys(episodic)), ", "))
	}
	for pair := range strings.FieldsFuncSeq(keys, func(r rune) bool { return r == ',' }) {
		key, value, _ := strings.Cut(pair, "=")
		if err := run.set(key, value); err != nil {
			return nil, fmt.Errorf("%s: %s: %w", text, key, err)
		}
	}
	if run.Via != ViaNATS && run.Via != ViaEngine {
		return nil, fmt.Errorf("via is %s or %s, not %q", ViaNATS, ViaEngine, run.Via)
	}
	if run.Jobs == 0 && run.Duration == 0 {
		run.Jobs, run.Duration = run.Clients*episodeSteps, defaultDuration
	}
	if workload != "sweep" {
		return []Run{run}, nil
	}
	var runs []Run
	for _, run.Tokens = range sweepLengths {
		run.Name, run.Workload = fmt.Sprintf("%s %d", text, run.Tokens), "fixed"
		runs = append(runs, run)
	}
	return runs, nil
}

func (r *Run) set(key, value string) (err error) {
	switch key {
	case "via":
		r.Via = value
	case "clients":
		r.Clients, err = count(value, mostClients)
	case "jobs":
		r.Jobs, err = count(value, 1<<30)
	case "duration":
		if r.Duration, err = time.ParseDuration(value); err != nil || r.Duration <= 0 {
			err = fmt.Errorf("%q is not a duration such as 5s", value)
		}
	case "cache":
		var size configs.Size
		err = size.Set(value)
		r.CacheBytes = new(int64(size))
	case "batch":
		r.BatchTokens, err = count(value, mostTokens)
	case "alone":
		if r.Alone = true; value != "" {
			r.Alone, err = strconv.ParseBool(value)
		}
	case "tokens":
		r.Tokens, err = count(value, mostTokens)
		err = errors.Join(err, r.onlyFor("fixed", "mixed"))
	case "long":
		r.LongTokens, err = count(value, mostTokens)
		err = errors.Join(err, r.onlyFor("mixed"))
	case "questions":
		r.Questions, err = count(value, mostQuestions)
		err = errors.Join(err, r.onlyFor("screen"))
	case "dump":
		if r.Dump = value; value == "" {
			err = errors.New("it needs the name of a file")
		}
		err = errors.Join(err, r.onlyFor("game", "form", "browser", "screen", "fixed"))
	default:
		err = errors.New("no such key; they are via, clients, jobs, duration, cache, batch, alone, tokens, long, questions and dump")
	}
	return err
}

func (r *Run) onlyFor(workloads ...string) error {
	if slices.Contains(workloads, r.Workload) {
		return nil
	}
	return fmt.Errorf("it applies only to %s", strings.Join(workloads, ", "))
}

// NeedsEngine reports whether the run is impossible against an outside fleet.
func (r *Run) NeedsEngine() bool {
	return r.Via == ViaEngine || r.Alone || r.BatchTokens != 0 || r.CacheBytes != nil
}

func count(text string, most int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > most {
		return 0, fmt.Errorf("%q is not a number from 1 to %d", text, most)
	}
	return n, nil
}
