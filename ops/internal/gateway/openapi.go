package gateway

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/ops/internal/cuadriver"
	"github.com/s1q/s1q/ops/internal/openai"
	"github.com/s1q/s1q/ops/internal/page"
	"github.com/s1q/s1q/ops/internal/schema"
)

type object = schema.Schema

// operation is what the OpenAPI file says of a route. The schemas are names in showOpenAPI's list.
type operation struct {
	id, summary      string
	request          string
	reply, failure   string
	replyType        string // in place of reply, if it is not JSON
	mayBeUnavailable bool
	parameter        string // which the URL must have
	refusals         []int  // of a route that takes no jobs
}

func bodyRefusals() []int {
	return []int{
		http.StatusBadRequest, http.StatusForbidden, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity,
		http.StatusTooManyRequests, http.StatusServiceUnavailable,
	}
}

var meanings = map[int]string{
	http.StatusOK:                    "The answer",
	http.StatusBadRequest:            "The request is malformed or, on OpenAI's route, invalid",
	http.StatusUnauthorized:          "The key is missing or wrong",
	http.StatusForbidden:             "The team may not use that priority, or the request comes from another site's page",
	http.StatusNotFound:              "The model is not served, or the recording has no such request of the team",
	http.StatusConflict:              "The gateway does not record, or several requests had the id",
	http.StatusRequestEntityTooLarge: "The request is over a limit",
	http.StatusUnprocessableEntity:   "The request is well-formed, but cannot be answered",
	http.StatusTooManyRequests:       "The team is over its bound",
	499:                              "The job was cancelled",
	http.StatusInternalServerError:   "The workers could not compute the job",
	http.StatusServiceUnavailable:    "There is no worker, or no room",
	http.StatusGatewayTimeout:        "No result came in time",
}

// showOpenAPI describes the routes that are served. It names no model and no team, and so needs no key.
func (g *Gateway) showOpenAPI(w http.ResponseWriter, _ *http.Request, c *caller) {
	paths := object{}
	for _, route := range g.routes() {
		paths[route.path] = object{strings.ToLower(route.method): route.describe(c.roster.NeedsKey())}
	}
	schemas := object{
		"Job": messages.JobSchema(g.options.Limits), "Models": schema.Written[modelList](), "Health": schema.Written[health](),
		"Fleet": schema.Written[page.Overview](), "OpenAPI": object{"type": "object"},
		"Feedback": feedbackSchema(), "FeedbackKept": schema.Written[feedbackReply](),
		"Cancel": cancelSchema(), "Cancelled": schema.Written[cancelReply](), "CancelState": schema.Written[cancelState](),
	}
	schemas["Result"], schemas["Error"], _ = messages.ResultSchemas()
	schemas["DecisionRequest"], schemas["Decision"], schemas["DecisionError"] = openai.Schemas(g.options.Limits)
	schemas["CuaStep"], schemas["CuaChoice"] = cuadriver.Schemas()
	writeJSON(w, http.StatusOK, object{
		"openapi": "3.1.0", "info": object{"title": "s1q", "version": "1"}, "paths": paths,
		"components": object{"schemas": schemas, "securitySchemes": object{"key": object{"type": "http", "scheme": "bearer"}}},
	})
}

func named(schema string) object { return object{"$ref": "#/components/schemas/" + schema} }

func (r route) content(schema string) object {
	content := object{messages.JSON.ContentType(): object{"schema": named(schema)}}
	if r.request == "Job" {
		content[messages.MessagePack.ContentType()] = object{"schema": named(schema)}
	}
	return content
}

func (r route) describe(needsKey bool) object {
	responses := object{}
	for _, status := range r.statuses() {
		response := object{"description": meanings[status]}
		switch {
		case status != http.StatusOK:
			response["content"] = r.content(r.failure)
		case r.replyType != "":
			response["content"] = object{r.replyType: object{"schema": object{"type": "string"}}}
		default:
			response["content"] = r.content(r.reply)
		}
		if status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable {
			response["headers"] = object{"Retry-After": object{"description": "Seconds", "required": true, "schema": object{"type": "integer"}}}
		}
		responses[strconv.Itoa(status)] = response
	}
	described := object{"operationId": r.id, "summary": r.summary, "responses": responses}
	if needsKey && !r.public {
		described["security"] = []object{{"key": []string{}}}
	}
	if r.parameter != "" {
		described["parameters"] = []object{{"in": "query", "name": r.parameter, "required": true, "schema": object{"type": "string"}}}
	}
	if r.takesJobs() {
		described["parameters"] = jobParameters()
	}
	if r.request != "" {
		content := r.content(r.request)
		if r.request == "Job" {
			content["multipart/form-data"] = object{"schema": object{
				"type": "object", "required": []string{jobPart}, "properties": object{jobPart: named("Job")},
				"additionalProperties": object{"description": "A picture that one of the job's assets names", "contentMediaType": "application/octet-stream"},
			}}
		}
		described["requestBody"] = object{"required": true, "content": content}
	}
	return described
}

func (r route) statuses() []int {
	statuses := []int{http.StatusOK}
	if !r.public {
		statuses = append(statuses, http.StatusUnauthorized)
	}
	if r.mayBeUnavailable {
		statuses = append(statuses, http.StatusServiceUnavailable)
	}
	if !r.takesJobs() {
		return append(statuses, r.refusals...)
	}
	for _, code := range []messages.Code{
		messages.CodeMalformed, messages.CodeForbidden, messages.CodeTooLarge, messages.CodeRateLimited,
		messages.CodeCancelled, messages.CodeFailed, messages.CodeOverloaded, messages.CodeDeadlineExceeded,
	} {
		statuses = append(statuses, (&messages.Error{Code: code}).Status())
	}
	if r.path == decisionsPath {
		return append(statuses, http.StatusNotFound)
	}
	return append(statuses, http.StatusUnprocessableEntity)
}

func jobParameters() []object {
	parameter := func(in, name, description string) object {
		return object{"in": in, "name": name, "description": description, "schema": object{"type": "string"}}
	}
	return []object{
		parameter("query", "model", "The model, for a client that cannot put it in the body"),
		parameter("header", headerEpisode, "One run of an agent, whose jobs go to one worker"),
		parameter("header", headerPriority, "live or bulk; it wins over the body's x_priority"),
		parameter("header", headerTimeout, "How long the caller will wait, such as 2s or 500ms"),
		parameter("header", messages.HeaderDeadline, "The same, as an RFC 3339 time"),
		parameter("header", "Content-Encoding", "zstd or gzip, if the body is compressed"),
		parameter("header", headerRequest, "Returned as it came"),
		parameter("header", messages.HeaderTraceparent, "Passed on to the worker"),
		parameter("header", messages.HeaderTracestate, "Passed on with traceparent"),
	}
}
