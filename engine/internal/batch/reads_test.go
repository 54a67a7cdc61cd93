package batch

import (
	"testing"

	"github.com/s1q/s1q/engine/internal/cache"
)

func TestQuestionsAfterOneStateTakeTwoPasses(t *testing.T) {
	r := newRig(t, uncached())
	var prompts []cache.Input
	for question := range 6 {
		prompts = append(prompts, text(0, 1, 2000, 2+question, 40))
		prompts[question].Reads = []int{2020, 2030, 2039}
	}
	equal(t, "skipped", r.decide(Spec{}, prompts...), 5*1984)
	equal(t, "passes", len(r.device.batches), 2)
	r.audit()
}

func TestNoPrefixReachesPastTheFirstRowRead(t *testing.T) {
	r := newRig(t, roomy())
	prompt := step("e", 0, 1, 600)
	prompt.Reads = []int{191, 599}
	equal(t, "within a job", r.decide(Spec{}, prompt, prompt), 128)
	r.decide(Spec{}, prompt)
	equal(t, "at a later step", r.decide(Spec{}, prompt), 128)
	r.audit()
}

func TestAPassEndsWhereItsReadRowsRunOut(t *testing.T) {
	r := newRig(t, roomy())
	prompt := text(0, 1, 1024)
	for token := 3; token < 1024; token += 4 {
		prompt.Reads = append(prompt.Reads, token)
	}
	r.decide(Spec{}, prompt)
	equal(t, "passes of 64 read rows", len(r.device.batches), 4)
	r.audit()
}
