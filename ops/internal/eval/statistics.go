package eval

import (
	"math"
	"slices"
)

// Interval holds a share with 95% confidence.
type Interval struct {
	Low  float64 `json:"low"`
	High float64 `json:"high"`
}

// wilson is Wilson's score interval, which stays honest for few trials and near 100%.
func wilson(successes, trials int) Interval {
	const z = 1.959963984540054
	k, n := float64(successes), float64(trials)
	centre := (k + z*z/2) / (n + z*z)
	reach := z * math.Sqrt(k*(n-k)/n+z*z/4) / (n + z*z)
	return Interval{max(0, centre-reach), min(1, centre+reach)}
}

// mcNemar is the exact two-sided test: the chance of a split at least this uneven between the
// questions that only one run got right, if neither run were the better.
func mcNemar(onlyFirst, onlySecond int) float64 {
	logFactorial := func(n int) float64 {
		value, _ := math.Lgamma(float64(n + 1))
		return value
	}
	n, tail := onlyFirst+onlySecond, 0.0
	for k := range min(onlyFirst, onlySecond) + 1 {
		tail += math.Exp(logFactorial(n) - logFactorial(k) - logFactorial(n-k) - float64(n)*math.Ln2)
	}
	return min(1, 2*tail)
}

// quantile interpolates between the nearest of the sorted values.
func quantile(sorted []float64, q float64) float64 {
	place := q * float64(len(sorted)-1)
	below := int(place)
	above := min(below+1, len(sorted)-1)
	return sorted[below] + (place-float64(below))*(sorted[above]-sorted[below])
}

// logOf keeps one probability of 0 from making a mean infinite. The floor is scikit-learn's.
func logOf(probability float64) float64 { return math.Log(max(probability, 0x1p-52)) }

// leaders keeps the items of the highest rank. Of equals, the earliest stay.
type leaders[T any] struct {
	items []T
	ranks []float64
}

const listed = 20

func (l *leaders[T]) offer(rank float64, describe func() T) {
	place := len(l.ranks)
	for place > 0 && l.ranks[place-1] < rank {
		place--
	}
	if place == listed {
		return
	}
	kept := min(len(l.items), listed-1)
	l.items, l.ranks = slices.Insert(l.items[:kept], place, describe()), slices.Insert(l.ranks[:kept], place, rank)
}
