package messages

import (
	"fmt"
	"strconv"
	"strings"
)

// Code says why a job has no answers. It is an error so that
// errors.Is(err, CodeOverloaded) works.
type Code string

// The error codes.
const (
	CodeMalformed        Code = "malformed"         // not a well-formed JSON or MessagePack object
	CodeTooLarge         Code = "too_large"         // past one of the Limits
	CodeInvalid          Code = "invalid"           // well-formed, but it cannot be answered
	CodeOverloaded       Code = "overloaded"        // the queue takes no more jobs for now
	CodeDeadlineExceeded Code = "deadline_exceeded" // not answered before its deadline
	CodeFailed           Code = "failed"            // the workers could not compute it
	CodeCancelled        Code = "cancelled"         // withdrawn before it was answered
	CodeForbidden        Code = "forbidden"         // from a gateway: the caller's team may not send it
	CodeRateLimited      Code = "rate_limited"      // from a gateway: that team is over its bound for now
)

func (c Code) Error() string { return string(c) }

// Error is the rejection of a whole job.
type Error struct {
	Code   Code
	Detail string // names the field and the cause
	// UnservedModel is set with CodeOverloaded if the job named a model that has no worker.
	UnservedModel string
}

// Errorf returns an Error with a formatted detail.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Detail: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return string(e.Code) + ": " + e.Detail }

// Unwrap returns the code.
func (e *Error) Unwrap() error { return e.Code }

// Status returns the HTTP status that goes with the code.
func (e *Error) Status() int {
	switch e.Code {
	case CodeMalformed:
		return 400
	case CodeForbidden:
		return 403
	case CodeRateLimited:
		return 429
	case CodeTooLarge:
		return 413
	case CodeInvalid:
		return 422
	case CodeCancelled:
		return 499
	case CodeOverloaded:
		return 503
	case CodeDeadlineExceeded:
		return 504
	default:
		return 500
	}
}

// Retryable reports whether the same body may succeed when sent again later.
func (e *Error) Retryable() bool {
	return e.Code == CodeOverloaded || e.Code == CodeRateLimited || e.Code == CodeDeadlineExceeded
}

// quoteLimit keeps a detail short whatever the length of the sender's keys.
const quoteLimit = 48

// quote makes the sender's text safe to show in a detail.
func quote(text string) string {
	if len(text) <= quoteLimit {
		return strconv.Quote(text)
	}
	return strconv.Quote(strings.ToValidUTF8(text[:quoteLimit], "") + "…")
}

// fieldName spells one step of a path such as questions.next.criteria.
func fieldName(key string) string {
	if len(key) <= quoteLimit && ValidName(key) {
		return key
	}
	return quote(key)
}
