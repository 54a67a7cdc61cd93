package queue

import (
	"cmp"
	"time"

	"github.com/s1q/s1q/messages"
)

// Settings shape the streams. A zero field keeps what the broker has, and takes its default where
// that has nothing.
type Settings struct {
	Partitions  int           // of each live job stream; it cannot change afterwards
	Replicas    int           // of each stream; by default 3 on a cluster, and else 1
	MaxJobs     int64         // in each job stream
	MaxBytes    int64         // of each job stream, and of each body store
	AckWait     time.Duration // how long a silent worker keeps a job
	ResultTTL   time.Duration
	ResultBytes int64 // of the results, and of the dead letters

	// Guarded says that the broker runs GuardResults. Ensure finds that out.
	Guarded bool
}

// DefaultSettings returns the settings of a new queue on a broker that has room for them.
func DefaultSettings() Settings {
	return Settings{Partitions: 64, MaxJobs: 100_000, MaxBytes: 1 << 30, AckWait: 4 * time.Second, ResultTTL: Retention, ResultBytes: 2 << 30}
}

// or fills the zero fields of s from other.
func (s Settings) or(other Settings) Settings {
	return Settings{
		Partitions:  cmp.Or(s.Partitions, other.Partitions),
		Replicas:    cmp.Or(s.Replicas, other.Replicas),
		MaxJobs:     cmp.Or(s.MaxJobs, other.MaxJobs),
		MaxBytes:    cmp.Or(s.MaxBytes, other.MaxBytes),
		AckWait:     cmp.Or(s.AckWait, other.AckWait),
		ResultTTL:   cmp.Or(s.ResultTTL, other.ResultTTL),
		ResultBytes: cmp.Or(s.ResultBytes, other.ResultBytes),
	}
}

// PartitionsAt counts the partitions of a priority's job streams. Bulk has a quarter as many:
// each costs a cluster a Raft group and a pull every second, and bulk jobs can wait for a standby.
func (s Settings) PartitionsAt(priority messages.Priority) int {
	if priority == messages.Bulk {
		return (s.Partitions + 3) / 4
	}
	return s.Partitions
}

// smallStreamBytes bounds the tries, the marks and the models.
func (s Settings) smallStreamBytes() int64 { return min(32<<20, max(s.ResultBytes, smallestLimit)) }
