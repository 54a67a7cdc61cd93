package messages

import (
	"math"
	"slices"
	"strconv"
	"strings"
)

// Encode returns the result's body; in JSON, that is one line. Answers that hold
// NaN or an infinity are written as the error CodeFailed.
func (r *Result) Encode(encoding Encoding) []byte {
	failure := r.Error
	if failure == nil && slices.ContainsFunc(r.Answers, isNotFinite) {
		failure = Errorf(CodeFailed, "answers: the model's output is not finite")
	}
	w := newWriter(encoding)
	w.object(func() {
		if failure != nil {
			writeError(w, failure)
		} else {
			writeSuccess(w, r)
		}
		w.key("x_s1q").object(func() {
			writeMeta(w, r.Meta)
			writeWarnings(w, r.Warnings)
		})
	})
	return w.bytes()
}

func isNotFinite(answer Answer) bool {
	sum := answer.Noul + answer.Score + answer.Confidence
	for _, p := range answer.Probabilities {
		sum += p.Value
	}
	if answer.LabelMass != nil {
		sum += *answer.LabelMass
	}
	return !isFinite(sum)
}

func writeError(w writer, failure *Error) {
	w.key("detail").value(String(strings.ToValidUTF8(failure.Detail, "\uFFFD")))
	w.key("error").object(func() {
		w.key("code").value(String(string(failure.Code)))
		w.key("status").integer(failure.Status())
		w.key("retryable").boolean(failure.Retryable())
		writeOptional(w, "unserved_model", failure.UnservedModel)
	})
}

func writeSuccess(w writer, r *Result) {
	w.key("model").value(String(r.Model))
	w.key("answers").object(func() {
		for _, answer := range r.Answers {
			w.key(answer.Key).object(func() {
				writeAnswer(w, answer)
				if answer.LabelMass != nil {
					w.key("x_label_mass").float(*answer.LabelMass)
				}
			})
		}
	})
	w.key("usage").object(func() {
		w.key("input_tokens").integer(r.Usage.InputTokens)
		w.key("output_tokens").integer(r.Usage.OutputTokens)
	})
}

func writeAnswer(w writer, answer Answer) {
	w.key("type").value(String(string(answer.Type)))
	switch answer.Type {
	case TypeNoul:
		w.key("noul").float(answer.Noul)
		return
	case TypeScore:
		w.key("score").float(answer.Score)
		w.key("legend").object(func() {
			for i, level := range answer.Legend {
				w.key(strconv.Itoa(i)).value(level)
			}
		})
	case TypeChoice:
		w.key("choice").value(String(answer.Choice))
	}
	w.key("probabilities").object(func() {
		for _, p := range answer.Probabilities {
			w.key(p.Key).float(p.Value)
		}
	})
	w.key("confidence").float(answer.Confidence)
	if answer.Rounds > 1 {
		w.key("x_rounds").integer(answer.Rounds)
	}
}

func writeMeta(w writer, meta Meta) {
	// A worker takes these two from a subject, which can hold any bytes.
	writeOptional(w, "episode", strings.ToValidUTF8(meta.Episode, "\uFFFD"))
	writeOptional(w, "id", strings.ToValidUTF8(meta.ID, "\uFFFD"))
	writeOptional(w, "worker", meta.Worker)
	writeOptional(w, "request_sha256", meta.RequestSHA256)
	w.key("cached_tokens").integer(meta.CachedTokens)
	w.key("queue_ms").float(toMicrosecond(meta.QueueMS))
	w.key("compute_ms").float(toMicrosecond(meta.ComputeMS))
	w.key("deliveries").integer(meta.Deliveries)
}

func writeWarnings(w writer, warnings []string) {
	if len(warnings) == 0 {
		return
	}
	w.key("warnings").array(func() {
		for _, warning := range warnings {
			w.value(String(strings.ToValidUTF8(warning, "\uFFFD")))
		}
	})
}

// toMicrosecond keeps a sum of times from printing as 0.7250000000000001.
func toMicrosecond(milliseconds float64) float64 {
	if scaled := math.Round(milliseconds * 1000); isFinite(scaled) {
		return scaled / 1000
	}
	return 0
}
