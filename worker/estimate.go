package worker

import (
	"sync"

	"github.com/s1q/s1q/messages"
)

// estimator guesses the tokens that a job will have computed, until the engine has sized it. It
// learns from the results, because cache hits and the number of questions change that severalfold.
type estimator struct {
	mu            sync.Mutex
	tokensPerUnit map[messages.Kind]float64
}

const (
	templateBytes = 400 // what a prompt has besides the job's own text
	learningRate  = 0.1
)

func newEstimator() *estimator {
	return &estimator{tokensPerUnit: map[messages.Kind]float64{messages.Text: 0.3, messages.Image: 1024}}
}

func (e *estimator) estimate(j *heldJob) int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return int(e.tokensPerUnit[j.key.kind] * units(j))
}

func (e *estimator) learn(j *heldJob, result *messages.Result) {
	e.mu.Lock()
	defer e.mu.Unlock()
	seen := float64(result.Usage.InputTokens-result.Meta.CachedTokens) / units(j)
	e.tokensPerUnit[j.key.kind] += learningRate * (seen - e.tokensPerUnit[j.key.kind])
}

// units measures text in bytes. A screenshot's bytes say little about its tokens, so each is one unit.
func units(j *heldJob) float64 {
	switch {
	case j.key.kind == messages.Image:
		return 1
	case j.objectName != "":
		return messages.MaxInlineBytes
	}
	return float64(len(j.data) + templateBytes)
}
