package doctor

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/s1q/s1q/messages"
)

// Fixture is one of Cua's two public requests, with what Cua-S1 4B 0.2 is published to answer in bf16.
type Fixture struct {
	File string
	Job  *messages.Job

	tokens      int
	option      string
	probability float64
}

// Merged adapters have been seen this far from PEFT. Without its adapter, the model is 0.29 or
// more from both published figures.
const fixtureTolerance = 0.05

// ReadFixtures reads the requests, which are not ours to ship, from a folder.
func ReadFixtures(folder string) ([]Fixture, error) {
	fixtures := []Fixture{
		{File: "cua-fixture-positive.json", tokens: 218, option: "submit-form", probability: 0.973},
		{File: "cua-fixture-negative.json", tokens: 292, option: "abstain", probability: 0.455},
	}
	for i := range fixtures {
		f := &fixtures[i]
		body, err := os.ReadFile(filepath.Join(folder, f.File))
		if err != nil {
			return nil, err
		}
		if f.Job, err = messages.DecodeJob(body, messages.JSON, messages.DefaultLimits()); err != nil {
			return nil, fmt.Errorf("%s: %w", f.File, err)
		}
	}
	return fixtures, nil
}

// Judge compares the fixture's result with the published one.
func (f Fixture) Judge(result *messages.Result) Finding {
	probabilities := result.Answers[0].Probabilities
	at := slices.IndexFunc(probabilities, func(p messages.Probability) bool { return p.Key == f.option })
	if at < 0 {
		return Finding{Check: "fixture", Status: Failed, Detail: fmt.Sprintf("%s has no option %s", f.File, f.option), Fix: "use the request unchanged"}
	}
	found := ok("fixture", "%s: %s %.3f in %d tokens; published: %.3f in %d",
		f.File, f.option, probabilities[at].Value, result.Usage.InputTokens, f.probability, f.tokens)
	near := math.Abs(probabilities[at].Value-f.probability) <= fixtureTolerance
	if !near || result.Usage.InputTokens != f.tokens {
		found.Status, found.Fix = Failed, "use the request unchanged with --model cua-s1-4b-0.2, and verify its files with s1q pull"
	}
	return found
}
