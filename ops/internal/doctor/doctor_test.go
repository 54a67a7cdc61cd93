package doctor

import (
	"math"
	"testing"

	"github.com/s1q/s1q/messages"
)

func TestAFixtureNeedsThePublishedProbabilityAndTokens(t *testing.T) {
	fixture := Fixture{tokens: 218, option: "submit-form", probability: 0.973}
	for _, c := range []struct {
		option      string
		probability float64
		tokens      int
		want        Status
	}{
		{"submit-form", 0.95, 218, OK},
		{"submit-form", 0.426, 218, Failed}, // the base model, which makes the same choice
		{"submit-form", math.NaN(), 218, Failed},
		{"submit-form", 0.973, 219, Failed},
		{"another", 0.973, 218, Failed},
	} {
		result := &messages.Result{
			Answers: []messages.Answer{{Probabilities: []messages.Probability{{Key: "first"}, {Key: c.option, Value: c.probability}}}},
			Usage:   messages.Usage{InputTokens: c.tokens},
		}
		if got := fixture.Judge(result); got.Status != c.want {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}
