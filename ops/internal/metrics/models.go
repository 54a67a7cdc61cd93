package metrics

import (
	"slices"
	"sync"
)

const mostModelLabels = 32

// modelLabels gives the first models that answer a label of their own. A worker may have hundreds
// of adapters, and gets a new name whenever one is replaced.
type modelLabels struct {
	mu    sync.Mutex
	names []string
}

func (l *modelLabels) label(model string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case model == "":
		return "none"
	case slices.Contains(l.names, model):
	case len(l.names) == mostModelLabels:
		return "other"
	default:
		l.names = append(l.names, model)
	}
	return model
}
