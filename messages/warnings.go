package messages

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// maxWarnings keeps a result short whatever its job holds.
const maxWarnings = 16

// warnings collects what a job holds that the model will not see as it was meant.
type warnings struct {
	kept    []string
	dropped int
}

func (w *warnings) warn(format string, args ...any) {
	if len(w.kept) == maxWarnings {
		w.dropped++
	} else if warning := fmt.Sprintf(format, args...); !slices.Contains(w.kept, warning) {
		w.kept = append(w.kept, warning)
	}
}

func (w *warnings) allWarnings() []string {
	if w.dropped > 0 {
		return append(w.kept, fmt.Sprintf("and %d more", w.dropped))
	}
	return w.kept
}

// unknown skips the value of a field that is none of the known ones, and warns of it.
func (d *decoder) unknown(path, key string, t token, known []string) {
	d.skip(t)
	advice := ""
	if len(d.kept) < maxWarnings && len(key) <= quoteLimit {
		if near := nearest(strings.ToLower(key), known); near != "" {
			advice = fmt.Sprintf("; did you mean %q?", near)
		}
	}
	d.warn("%s%s: unknown field, ignored%s", path, fieldName(key), advice)
}

// nearest returns the known word that is fewest edits from word, unless over half of it differs.
func nearest(word string, known []string) string {
	distance := func(other string) int { return levenshtein.ComputeDistance(word, other) }
	near := slices.MinFunc(known, func(a, b string) int { return distance(a) - distance(b) })
	if 2*distance(near) > max(len(word), len(near)) {
		return ""
	}
	return near
}

// strayPlaceholder matches what TypeSafe's SDKs and the media list call a picture.
var strayPlaceholder = regexp.MustCompile(`<image:[0-9a-f]{1,32}>`)

// warnOfPicturesAsText looks at the texts as the model will read them.
func (d *jobDecoder) warnOfPicturesAsText(job *Job) {
	check := func(text string, field func() string) {
		if holdsBase64File(text) {
			d.warn(`%s: a data URL or a picture in base64 was read as text; to show the model a picture, put it in "images"`, field())
		}
		if stray := strayPlaceholder.FindString(text); stray != "" {
			d.warn("%s: %s was read as text, since the job has no such picture", field(), stray)
		}
	}
	check(job.State.text, func() string { return "state" })
	for _, question := range job.Questions {
		check(question.Instructions.text, func() string { return "questions." + fieldName(question.Key) + ".instructions" })
		for _, option := range question.Options {
			check(option.Text(), func() string { return "questions." + fieldName(question.Key) + ".criteria" })
		}
	}
}
