package bench

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/s1q/s1q/messages"
)

const (
	tableLine = "%-*s %6s %6s %8s %9s %8s %8s %8s %9s %8s %7s %8s %5s %8s %10s\n"
	absent    = "-"
)

// Report writes each row as it comes, so that an interrupted bench keeps what it has measured.
type Report struct {
	Out  io.Writer
	JSON bool // one object a line, in place of a table
	// NameWidth is the length of the longest run's name.
	NameWidth int

	begun bool
}

// Add writes a row.
func (r *Report) Add(row Row) error {
	if r.JSON {
		return json.NewEncoder(r.Out).Encode(row)
	}
	width := r.NameWidth + len(" long")
	var table strings.Builder
	if !r.begun {
		r.begun = true
		fmt.Fprintf(&table, tableLine, width, "run", "jobs", "errors", "tok/job", "decided/s", "tok/s", "p50 ms", "p99 ms",
			"device ms", "other ms", "skipped", "of ideal", "busy", "host MiB", "device MiB")
	}
	deviceMS, otherMS, ideal, busy, host, device := absent, absent, absent, absent, absent, absent
	if local := row.Local; local != nil {
		busy, host, device = percent(local.Busy), fmt.Sprint(local.PeakBytes>>20), fmt.Sprint(local.DeviceBytes>>20)
		if local.DeviceMS > 0 {
			deviceMS, otherMS = decimal(local.DeviceMS, 2), decimal(local.OverheadMS, 2)
		}
	}
	if row.Ideal != nil {
		ideal = percent(row.Ideal.Share)
	}
	fmt.Fprintf(&table, tableLine, width, row.Run, fmt.Sprint(row.Jobs), fmt.Sprint(row.Errors), decimal(row.TokensPerJob, 0),
		decimal(row.DecisionsPerSecond, 1), decimal(row.TokensPerSecond, 0), decimal(row.P50MS, 2), decimal(row.P99MS, 2),
		deviceMS, otherMS, percent(row.Skipped), ideal, busy, host, device)
	_, err := io.WriteString(r.Out, table.String())
	return err
}

func decimal(value float64, places int) string {
	return fmt.Sprintf("%.*f", places, value)
}

func percent(share float64) string {
	return decimal(100*share, 0) + "%"
}

// dump writes the first episodes as JSON Lines, step after step.
func dump(path string, jobs workload, episodes int) (err error) {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	out := bufio.NewWriter(file)
	for step := range episodeSteps {
		for episode := range episodes {
			body, err := jobs(episode, step).Encode(messages.JSON)
			if err != nil {
				return err
			}
			_, _ = out.Write(append(body, '\n')) // Flush reports a failure
		}
	}
	return out.Flush()
}
