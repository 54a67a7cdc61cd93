package messages

import (
	"encoding/json"
	"fmt"
	"strings"
)

// JobSchema returns a JSON Schema (2020-12) of a job, made of the fields and limits that DecodeJob
// checks. Every valid job fits it. Some that fit are refused, such as one with a misspelt field.
func JobSchema(limits Limits) json.RawMessage {
	const (
		text     = `{"type": ["string", "null"]}`
		name     = `{"type": ["string", "integer", "null"], "pattern": "^[A-Za-z0-9_-]{0,128}$", "description": %q}`
		label    = `{"type": ["string", "object", "array", "null"]}`
		pictures = `{"description": "Pictures, as data URLs or base64, alone or in a list; a job has at most %d"}`
	)
	element := objectSchema(elementFields, `"required": ["role", "action"], "additionalProperties": false`, map[string]string{
		"role": `{"type": "string"}`, "action": `{"type": "string"}`, "entity": text,
	})
	question := func(kind QuestionType, criteria, required string) string {
		return objectSchema(questionFields, fmt.Sprintf(`"title": %q, "required": [%s], "additionalProperties": false`, kind, required), map[string]string{
			"type": fmt.Sprintf(`{"const": %q}`, kind), "instructions": label, "criteria": criteria,
			"x_elements": `{"type": ["object", "null"], "additionalProperties": {"anyOf": [{"type": "null"}, ` + element + `]}}`,
		})
	}
	questions := []string{
		question(TypeChoice, fmt.Sprintf(`{"type": "object", "minProperties": 1, "maxProperties": %d, "additionalProperties": %s}`, maxOptions, label), `"type", "criteria"`),
		question(TypeNoul, fmt.Sprintf(`{"type": ["object", "null"], "properties": {"true": %s, "false": %[1]s}, "additionalProperties": false}`, label), `"type"`),
		question(TypeScore, fmt.Sprintf(`{"type": "array", "minItems": 1, "maxItems": %d, "items": %s}`, maxLevels, label), `"type", "criteria"`),
	}
	return json.RawMessage(objectSchema(jobFields, `"required": ["questions"]`, map[string]string{
		"state": `{"description": "What the questions are about: a string, an object or an array. A job with pictures needs none"}`,
		"questions": fmt.Sprintf(`{"type": "object", "description": "By the names of their answers", "minProperties": 1, "maxProperties": %d,
			"additionalProperties": {"oneOf": [%s]}}`, limits.Questions, strings.Join(questions, ",")),
		"model": `{"type": ["string", "null"], "description": "A model's name or alias; without one, the fleet's default answers"}`,
		"image": fmt.Sprintf(pictures, MaxImages), "images": fmt.Sprintf(pictures, MaxImages), "media": fmt.Sprintf(pictures, MaxImages),
		"assets": `{"type": ["object", "null"], "description": "Pictures, by the placeholders that stand for them in the job's texts"}`,
		"x_app":  text, "x_task_family": text,
		"x_label_mass": `{"type": ["boolean", "null"]}`,
		"x_episode":    fmt.Sprintf(name, "One run of an agent, whose jobs go to one worker"),
		"x_id":         fmt.Sprintf(name, "The name under which the result is stored"),
		"x_priority":   fmt.Sprintf(`{"type": ["string", "null"], "examples": [%q, %q]}`, Live, Bulk),
		"x_expected":   `{"description": "The right answers, which only s1q eval reads"}`,
	}))
}

// objectSchema takes the decoder's list of fields, so one that lacks a schema leaves the JSON invalid.
func objectSchema(fields []string, keywords string, schemas map[string]string) string {
	properties := make([]string, len(fields))
	for i, field := range fields {
		properties[i] = fmt.Sprintf("%q: %s", field, schemas[field])
	}
	return `{"type": "object", ` + keywords + `, "properties": {` + strings.Join(properties, ",") + `}}`
}

// ResultSchemas returns JSON Schemas of a result with answers, of one with an error, and of their field x_s1q.
func ResultSchemas() (answered, failed, meta json.RawMessage) {
	const (
		fraction = `{"type": "number", "minimum": 0, "maximum": 1}`
		spread   = `"probabilities": {"type": "object", "additionalProperties": ` + fraction + `}, "confidence": ` + fraction
		answer   = `{"title": %q, "type": "object", "required": ["type", %[1]q%s], "properties": {"type": {"const": %[1]q}, "x_label_mass": {"type": "number"}, %[3]s}}`
		ofSpread = `, "probabilities", "confidence"`
		metaText = `{"type": "object", "required": ["cached_tokens", "queue_ms", "compute_ms", "deliveries"], "properties": {
			"episode": {"type": "string"}, "id": {"type": "string"}, "worker": {"type": "string"}, "request_sha256": {"type": "string"},
			"cached_tokens": {"type": "integer"}, "queue_ms": {"type": "number"}, "compute_ms": {"type": "number"},
			"deliveries": {"type": "integer"}, "warnings": {"type": "array", "items": {"type": "string"}}}}`
	)
	answers := []string{
		fmt.Sprintf(answer, TypeChoice, ofSpread, `"choice": {"type": "string"}, "x_rounds": {"type": "integer"}, `+spread),
		fmt.Sprintf(answer, TypeNoul, "", `"noul": `+fraction),
		fmt.Sprintf(answer, TypeScore, ofSpread+`, "legend"`, `"score": {"type": "number"}, "legend": {"type": "object"}, `+spread),
	}
	answered = json.RawMessage(`{"type": "object", "required": ["model", "answers", "usage", "x_s1q"], "properties": {
		"model": {"type": "string"},
		"answers": {"type": "object", "additionalProperties": {"oneOf": [` + strings.Join(answers, ",") + `]}},
		"usage": {"type": "object", "required": ["input_tokens", "output_tokens"],
			"properties": {"input_tokens": {"type": "integer"}, "output_tokens": {"type": "integer"}}},
		"x_s1q": ` + metaText + `}}`)
	failed = json.RawMessage(`{"type": "object", "required": ["detail", "error"], "properties": {
		"detail": {"type": "string"},
		"error": {"type": "object", "required": ["code", "status", "retryable"],
			"properties": {"code": {"type": "string"}, "status": {"type": "integer"}, "retryable": {"type": "boolean"},
				"unserved_model": {"type": "string", "description": "The model that the job named, if that has no worker"}}},
		"x_s1q": ` + metaText + `}}`)
	return answered, failed, json.RawMessage(metaText)
}
