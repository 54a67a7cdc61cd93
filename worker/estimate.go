package worker

import (
	"sync"

	"github.com/s1q/s1q/messages"
)

// estimator guesses the tokens that a job will have computed, before it is decoded. It learns
// from the results, because cache hits and the number of questions change that severalfold.
type estimator struct {
	batchTokens int

	mu            sync.Mutex
	tokensPerUnit map[messages.Kind]float64
}

const (
	templateBytes = 400 // what a prompt has besides the job's own text
	learningRate  = 0.1
)

func newEstimator(batchTokens int) *estimator {
	return &estimator{
		batchTokens:   batchTokens,
		tokensPerUnit: map[messages.Kind]float64{messages.Text: 0.3, messages.Image: 1024},
	}
}

// estimate is one batch at most: a long job runs a chunk at a time, and must not keep short ones out.
func (e *estimator) estimate(j *job) int {
	e.mu.Lock()
	defer e.mu.Unlock()
	tokens := int(e.tokensPerUnit[j.key.kind] * units(j))
	return min(max(tokens, e.batchTokens/64, 1), e.batchTokens)
}

func (e *estimator) learn(j *job, result *messages.Result) {
	e.mu.Lock()
	defer e.mu.Unlock()
	seen := float64(result.Usage.InputTokens-result.Meta.CachedTokens) / units(j)
	e.tokensPerUnit[j.key.kind] += learningRate * (seen - e.tokensPerUnit[j.key.kind])
}

// units measures text in bytes. A screenshot's bytes say little about its tokens, so each is one unit.
func units(j *job) float64 {
	switch {
	case j.key.kind == messages.Image:
		return 1
	case j.objectName != "":
		return messages.MaxInlineBytes
	}
	return float64(len(j.data) + templateBytes)
}
