package gateway

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
	"strconv"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/ops/internal/openai"
)

const headerRequest = "X-Request-Id"

// identified echoes a request's id, or gives it one.
func identified(handle http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		id := r.Header.Get(headerRequest)
		if id == "" {
			id = rand.Text()
		}
		w.Header().Set(headerRequest, id)
		w.Header().Set("X-Typesafe-Request-Id", id) // where TypeSafe's SDKs look for it
		handle(w, r)
	}
}

func write(w http.ResponseWriter, status int, encoding messages.Encoding, body []byte) {
	header := w.Header()
	header.Set("Content-Type", encoding.ContentType())
	header.Set("Content-Length", strconv.Itoa(len(body)))
	header.Set("X-Content-Type-Options", "nosniff")
	if (status == http.StatusServiceUnavailable || status == http.StatusTooManyRequests) && header.Get("Retry-After") == "" {
		header.Set("Retry-After", "1")
	}
	w.WriteHeader(status)
	_, _ = w.Write(body) // fails only when the caller has left
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	body, _ := json.Marshal(value) // only strings, numbers and booleans are passed
	write(w, status, messages.JSON, body)
}

// decisionsPath is OpenAI's route, whose clients read errors in a shape of their own.
const decisionsPath = "/v1/decisions"

func speaksOpenAI(r *http.Request) bool { return r.URL.Path == decisionsPath }

func writeOpenAIError(w http.ResponseWriter, status int, code, detail string, retryable bool) {
	status, body := openai.Refusal(status, code, detail)
	w.Header().Set("X-Should-Retry", strconv.FormatBool(retryable)) // or the SDKs would repeat every 500
	write(w, status, messages.JSON, body)
}

// writeFailure writes a result that is an error, in the shape of the request's route.
func writeFailure(w http.ResponseWriter, r *http.Request, encoding messages.Encoding, result *messages.Result) {
	failure := result.Error
	if speaksOpenAI(r) {
		writeOpenAIError(w, failure.Status(), string(failure.Code), failure.Detail, failure.Retryable())
		return
	}
	write(w, failure.Status(), encoding, result.Encode(encoding))
}

// refuse writes an error that only HTTP has, in the shape of a job's.
func refuse(w http.ResponseWriter, r *http.Request, status int, code, detail string) {
	if speaksOpenAI(r) {
		writeOpenAIError(w, status, code, detail, false)
		return
	}
	writeJSON(w, status, map[string]any{
		"detail": detail,
		"error":  map[string]any{"code": code, "status": status, "retryable": false},
	})
}
