package queue

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/s1q/s1q/messages"
)

// Settings shape the assets. A zero field keeps what the broker has, and takes its default when
// the asset is new.
type Settings struct {
	Partitions int           // of each job stream; it cannot change afterwards
	Replicas   int           // of each stream
	MaxJobs    int64         // in each job stream
	MaxBytes   int64         // of each job stream, and of the body store
	AckWait    time.Duration // how long a silent worker keeps a job
	ResultTTL  time.Duration
}

// DefaultSettings returns the settings of assets for which none were given.
func DefaultSettings() Settings {
	return Settings{
		Partitions: 64, Replicas: 1, MaxJobs: 100_000, MaxBytes: 1 << 30,
		AckWait: 4 * time.Second, ResultTTL: time.Hour,
	}
}

// or fills the zero fields of s from other.
func (s Settings) or(other Settings) Settings {
	return Settings{
		Partitions: cmp.Or(s.Partitions, other.Partitions),
		Replicas:   cmp.Or(s.Replicas, other.Replicas),
		MaxJobs:    cmp.Or(s.MaxJobs, other.MaxJobs),
		MaxBytes:   cmp.Or(s.MaxBytes, other.MaxBytes),
		AckWait:    cmp.Or(s.AckWait, other.AckWait),
		ResultTTL:  cmp.Or(s.ResultTTL, other.ResultTTL),
	}
}

const (
	// Retention is how long bodies and dead letters are kept. Workers expire a job well before.
	Retention = 7 * 24 * time.Hour

	formatVersion = 1
	maxPartitions = 1024
	headerRoom    = 16 << 10

	formatKey     = "s1q.format"
	partitionsKey = "s1q.partitions"
)

// streams describes every stream of the namespace. Job streams have no MaxAge, which would delete
// jobs without a result.
func (n Namespace) streams(s Settings) []jetstream.StreamConfig {
	var streams []jetstream.StreamConfig
	for _, kind := range Kinds {
		streams = append(streams, n.jobStream(kind, s))
	}
	streams = append(streams, jetstream.StreamConfig{
		Name:              n.ResultStream(),
		Subjects:          []string{n.subject("stored", ">")},
		MaxMsgsPerSubject: 1,
		MaxAge:            s.ResultTTL,
		AllowDirect:       true,
		RePublish:         &jetstream.RePublish{Source: n.subject("stored", ">"), Destination: n.subject("result", ">")},
	}, jetstream.StreamConfig{
		// This is the layout of an object store, as every NATS client library reads it.
		Name:        n.bodyStream(),
		Subjects:    []string{"$O." + n.BodyStore() + ".C.>", "$O." + n.BodyStore() + ".M.>"},
		MaxAge:      Retention,
		MaxBytes:    s.MaxBytes,
		Discard:     jetstream.DiscardNew,
		AllowRollup: true,
		AllowDirect: true,
	}, jetstream.StreamConfig{
		Name:              n.deadStream(),
		Subjects:          []string{n.subject("dead", "*")},
		MaxMsgsPerSubject: 1,
		MaxAge:            Retention,
	}, jetstream.StreamConfig{
		Name:              n.TriesStream(),
		Subjects:          []string{n.TriesSubject("*")},
		MaxMsgsPerSubject: 1,
		MaxAge:            Retention,
	})
	for i := range streams {
		streams[i].Replicas = s.Replicas
		streams[i].Metadata = map[string]string{
			formatKey:     strconv.Itoa(formatVersion),
			partitionsKey: strconv.Itoa(s.Partitions),
		}
	}
	return streams
}

func (n Namespace) jobStream(kind messages.Kind, s Settings) jetstream.StreamConfig {
	published := n.JobSubject(kind, "*", "*")
	partition := fmt.Sprintf("{{partition(%d,1)}}", s.Partitions)
	return jetstream.StreamConfig{
		Name:     n.JobStream(kind),
		Subjects: []string{published},
		SubjectTransform: &jetstream.SubjectTransformConfig{
			Source:      published,
			Destination: n.subject("job", string(kind), partition, "{{wildcard(1)}}", "{{wildcard(2)}}"),
		},
		Retention:  jetstream.WorkQueuePolicy,
		Discard:    jetstream.DiscardNew,
		MaxMsgs:    s.MaxJobs,
		MaxBytes:   s.MaxBytes,
		MaxMsgSize: messages.MaxInlineBytes + headerRoom,
	}
}

// consumer has no MaxDeliver, past which a job would stay in the stream unseen, and no BackOff,
// which would replace the ack wait.
func (n Namespace) consumer(kind messages.Kind, partition int, s Settings) jetstream.ConsumerConfig {
	filters := []string{n.subject("job", string(kind), strconv.Itoa(partition), "*", "*")}
	if partition == 0 {
		// A job with a wildcard for its episode or id is stored without a partition.
		filters = append(filters, n.JobSubject(kind, "*", "*"))
	}
	return jetstream.ConsumerConfig{
		Durable:        Consumer(partition),
		FilterSubjects: filters,
		AckPolicy:      jetstream.AckExplicitPolicy,
		AckWait:        s.AckWait,
		MaxDeliver:     -1,
		MaxAckPending:  -1,
		PriorityPolicy: jetstream.PriorityPolicyPrioritized,
		PriorityGroups: []string{PriorityGroup},
	}
}
