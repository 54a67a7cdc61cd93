package queue

import (
	"strings"
	"testing"
)

func TestAnOldServerIsRefused(t *testing.T) {
	for version, fits := range map[string]bool{
		"2.9.10": false, "2.11.17": false, "2.12.6": false, "1.99.99": false, "unknown": false,
		"2.12.7": true, "2.12.10": true, "2.15.3-RC.1": true, "3.0.0": true,
	} {
		if err := checkServer(version); (err == nil) != fits || err != nil && !strings.Contains(err.Error(), "2.12.7 or later; upgrade") {
			t.Errorf("%s: %v", version, err)
		}
	}
}
