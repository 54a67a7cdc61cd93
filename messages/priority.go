package messages

import "strings"

// Priority says whether someone is waiting for a job. The zero value means Live.
type Priority string

// The priorities. An answer is the same at either.
const (
	Live Priority = "live" // an agent's step, which goes first everywhere
	Bulk Priority = "bulk" // a backfill, which takes what live jobs leave
)

// UnmarshalText reads a priority in any letter case. The error is an *Error.
func (p *Priority) UnmarshalText(text []byte) error {
	switch read := Priority(strings.ToLower(string(text))); read {
	case "", Live, Bulk:
		*p = read
		return nil
	default:
		return Errorf(CodeInvalid, `priority: must be "live" or "bulk", not %s`, quote(string(text)))
	}
}
