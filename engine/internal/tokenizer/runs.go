package tokenizer

import "slices"

// Vocabularies have tokens of over a hundred spaces or dashes, so megabytes of them can fit in a
// prompt, and merging those would take seconds. Inside a long run one token repeats, and whether
// two neighbours stay apart depends on those two alone. So it is enough to merge a short run.
const shortestRun = 1024

// encodeWord is the backend's encode, with a shortcut over the word's longest run of one byte.
func (t *Tokenizer) encodeWord(ids []int32, word string) ([]int32, error) {
	start, length := longestRun(word)
	if length < 2*shortestRun || length-shortestRun <= len(word)*2/3 {
		return t.encoder.encode(ids, word)
	}
	runStep := t.runStep(word[start:][:shortestRun/2])
	steps := (length - shortestRun) / runStep
	short, err := t.encoder.encode(nil, word[:start]+word[start+steps*runStep:])
	if err != nil {
		return nil, err
	}
	longer, err := t.encoder.encode(nil, word[:start]+word[start+(steps-1)*runStep:])
	if err != nil {
		return nil, err
	}
	at, step := insertion(short, longer)
	if len(step) < 2 || slices.Min(step) != slices.Max(step) {
		return t.encoder.encode(ids, word)
	}
	return append(append(append(ids, short[:at]...), slices.Repeat(step, steps)...), short[at:]...), nil
}

// runStep is a few times the length of the token that repeats in a run.
func (t *Tokenizer) runStep(run string) int {
	ids, _ := t.encoder.encode(nil, run) // the caller meets any error again
	if len(ids) == 0 {
		return len(run)
	}
	period := max(int(t.lengths[ids[0]]), 1)
	return len(run) / period * period
}

func longestRun(text string) (start, length int) {
	for from, to := 0, 0; from < len(text); from = to {
		for to < len(text) && text[to] == text[from] {
			to++
		}
		if to-from > length {
			start, length = from, to-from
		}
	}
	return start, length
}

// insertion finds the ids that turn short into longer when put in at one place, if there are any.
func insertion(short, longer []int32) (at int, inserted []int32) {
	if len(longer) <= len(short) {
		return 0, nil
	}
	for at < len(short) && short[at] == longer[at] {
		at++
	}
	end := at + len(longer) - len(short)
	if !slices.Equal(short[at:], longer[end:]) {
		return 0, nil
	}
	return at, longer[at:end]
}
