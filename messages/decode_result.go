package messages

import (
	"fmt"
	"strconv"
)

// DecodeResult reads a result's body. The rejection of a job is a result like
// any other, with its Error set; the error returned is for a body that is no result.
func DecodeResult(body []byte, encoding Encoding) (*Result, error) {
	d := newDecoder(body, encoding, unlimited)
	result := &Result{}
	var failure Error
	d.object(d.next(), func(key string, t token) {
		switch key {
		case "model":
			result.Model = d.value(t).text
		case "answers":
			d.object(t, func(key string, t token) { result.Answers = append(result.Answers, d.answer(key, t)) })
		case "usage":
			result.Usage = d.usage(t)
		case "x_s1q":
			result.Meta, result.Warnings = d.meta(t)
		case "detail":
			failure.Detail = d.value(t).text
		case "error":
			d.errorFields(t, &failure)
		default:
			d.skip(t)
		}
	})
	if failure.Code != "" {
		result.Error = &failure
	} else if len(result.Answers) == 0 {
		d.fail(CodeMalformed, "neither answers nor an error")
	}
	if d.finish() != nil {
		// Not an *Error, which would pass for a verdict on the job.
		return nil, fmt.Errorf("not a result: %s", d.fault.Detail)
	}
	return result, nil
}

// object calls read with each key and the first token of its value.
func (d *decoder) object(t token, read func(key string, t token)) {
	if t.shape != shapeObject {
		d.fail(CodeMalformed, "must be an object, not %s", t.shape)
		return
	}
	d.fields(t, func(key string) { read(key, d.next()) })
}

func (d *decoder) float(t token) float64 {
	x, err := strconv.ParseFloat(string(t.data), 64)
	if err != nil || t.shape != shapeFloat && t.shape != shapeInteger {
		d.fail(CodeMalformed, "must be a finite number")
	}
	return x
}

func (d *decoder) integer(t token) int {
	n, err := strconv.Atoi(string(t.data))
	if err != nil || t.shape != shapeInteger {
		d.fail(CodeMalformed, "must be an integer")
	}
	return n
}

func (d *decoder) answer(key string, object token) Answer {
	answer := Answer{Key: key}
	d.object(object, func(key string, t token) {
		switch key {
		case "type":
			answer.Type = QuestionType(d.value(t).text)
		case "choice":
			answer.Choice = d.value(t).text
		case "noul":
			answer.Noul = d.float(t)
		case "score":
			answer.Score = d.float(t)
		case "legend":
			d.object(t, func(_ string, t token) { answer.Legend = append(answer.Legend, d.value(t)) })
		case "probabilities":
			d.object(t, func(key string, t token) {
				answer.Probabilities = append(answer.Probabilities, Probability{Key: key, Value: d.float(t)})
			})
		case "confidence":
			answer.Confidence = d.float(t)
		case "x_label_mass":
			answer.LabelMass = new(d.float(t))
		case "x_rounds":
			answer.Rounds = d.integer(t)
		default:
			d.skip(t)
		}
	})
	return answer
}

func (d *decoder) usage(object token) Usage {
	var usage Usage
	d.object(object, func(key string, t token) {
		switch key {
		case "input_tokens":
			usage.InputTokens = d.integer(t)
		case "output_tokens":
			usage.OutputTokens = d.integer(t)
		default:
			d.skip(t)
		}
	})
	return usage
}

func (d *decoder) errorFields(object token, failure *Error) {
	d.object(object, func(key string, t token) {
		switch key {
		case "code":
			failure.Code = Code(d.value(t).text)
		case "unserved_model":
			failure.UnservedModel = d.value(t).text
		default:
			d.skip(t)
		}
	})
}

func (d *decoder) meta(object token) (meta Meta, warnings []string) {
	d.object(object, func(key string, t token) {
		switch key {
		case "episode":
			meta.Episode = d.value(t).text
		case "id":
			meta.ID = d.value(t).text
		case "worker":
			meta.Worker = d.value(t).text
		case "request_sha256":
			meta.RequestSHA256 = d.value(t).text
		case "cached_tokens":
			meta.CachedTokens = d.integer(t)
		case "queue_ms":
			meta.QueueMS = d.float(t)
		case "compute_ms":
			meta.ComputeMS = d.float(t)
		case "deliveries":
			meta.Deliveries = d.integer(t)
		case "warnings":
			warnings = d.texts(t)
		default:
			d.skip(t)
		}
	})
	return meta, warnings
}

func (d *decoder) texts(t token) []string {
	if t.shape != shapeArray {
		d.fail(CodeMalformed, "must be an array, not %s", t.shape)
		return nil
	}
	var texts []string
	d.members(t, func(int) { texts = append(texts, d.value(d.next()).text) })
	return texts
}
