package eval

import (
	"math"
	"slices"
)

// Temperature is the T for which probabilities raised to 1/T, and scaled to sum to 1, have the
// least log loss. Above 1, the model is surer than it should be.
type Temperature struct {
	Value   float64 `json:"value"`
	LogLoss float64 `json:"log_loss"`
	// AtBound says that the loss still fell at the end of the search, as it does without a mistake.
	AtBound bool `json:"at_bound"`
}

// The search runs over sharpness, 1/T, from 1/16 to 16.
const (
	octaves        = 4
	stepsPerOctave = 8
	sharpnessSteps = 2*octaves*stepsPerOctave + 1
)

func sharpness(step int) float64 { return math.Exp2(float64(step)/stepsPerOctave - octaves) }

// temperatureFit sums the loss and its slope at each sharpness, so that no question's
// probabilities need be kept. The loss is convex, so its slope changes sign once.
type temperatureFit struct {
	loss, slope [sharpnessSteps]float64
}

func (f *temperatureFit) add(p prediction, label int) {
	logits, top := make([]float64, len(p.probabilities)), logOf(p.top())
	for i, probability := range p.probabilities {
		logits[i] = logOf(probability) - top
	}
	for step := range sharpnessSteps {
		s := sharpness(step)
		var total, weighted float64
		for _, logit := range logits {
			weight := math.Exp(s * logit)
			total += weight
			weighted += weight * logit
		}
		f.loss[step] += math.Log(total) - s*logits[label]
		f.slope[step] += weighted/total - logits[label]
	}
}

func (f *temperatureFit) best(questions int) Temperature {
	n := float64(questions)
	rising := slices.IndexFunc(f.slope[:], func(slope float64) bool { return slope > 0 })
	switch {
	case rising < 0 && f.slope[0] == 0: // every answer was even, so no temperature changes any
		return Temperature{1, f.loss[0] / n, false}
	case rising < 0:
		return Temperature{1 / sharpness(sharpnessSteps-1), f.loss[sharpnessSteps-1] / n, true}
	case rising == 0:
		return Temperature{1 / sharpness(0), f.loss[0] / n, true}
	}
	// Between two steps, the loss is taken for the cubic that has their losses and slopes.
	from, width := sharpness(rising-1), sharpness(rising)-sharpness(rising-1)
	rise, first, last := f.loss[rising]-f.loss[rising-1], width*f.slope[rising-1], width*f.slope[rising]
	square, cube := 3*rise-2*first-last, first+last-2*rise
	t := 0.0
	if first < 0 {
		t = min(1, -first/(square+math.Sqrt(max(0, square*square-3*cube*first))))
	}
	return Temperature{1 / (from + t*width), (f.loss[rising-1] + t*(first+t*(square+t*cube))) / n, false}
}
