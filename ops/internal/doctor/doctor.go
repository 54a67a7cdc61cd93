// Package doctor checks a machine, a model and a broker, and says how to mend what it finds.
// It changes nothing.
package doctor

import "fmt"

// Status is the verdict of one check.
type Status string

// The verdicts. Only Failed keeps s1q from working as it is set up.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Failed  Status = "failed"
)

// Finding is the outcome of one check.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"` // empty where the detail says it already
}

func ok(check, format string, args ...any) Finding {
	return Finding{Check: check, Status: OK, Detail: fmt.Sprintf(format, args...)}
}

// failedIf is for a fault that matters only when the settings depend on the thing at fault.
func failedIf(needed bool) Status {
	if needed {
		return Failed
	}
	return Warning
}
