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
	Partitions int           // of each live job stream; it cannot change afterwards
	Replicas   int           // of each stream
	MaxJobs    int64         // in each job stream
	MaxBytes   int64         // of each job stream, and of each body store
	AckWait    time.Duration // how long a silent worker keeps a job
	ResultTTL  time.Duration
	// ResultBytes bounds the results, and the dead letters. With it every stream has a limit.
	ResultBytes int64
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
		Partitions:  cmp.Or(s.Partitions, other.Partitions),
		Replicas:    cmp.Or(s.Replicas, other.Replicas),
		MaxJobs:     cmp.Or(s.MaxJobs, other.MaxJobs),
		MaxBytes:    cmp.Or(s.MaxBytes, other.MaxBytes),
		AckWait:     cmp.Or(s.AckWait, other.AckWait),
		ResultTTL:   cmp.Or(s.ResultTTL, other.ResultTTL),
		ResultBytes: cmp.Or(s.ResultBytes, other.ResultBytes),
	}
}

const (
	// Retention is how long bodies and dead letters are kept. Workers expire a job well before.
	Retention = 7 * 24 * time.Hour

	formatVersion = 1
	maxPartitions = 1024
	headerRoom    = 16 << 10
	// smallStreamBytes is ample for tries, marks and models.
	smallStreamBytes = 32 << 20

	formatKey     = "s1q.format"
	partitionsKey = "s1q.partitions"
)

// Part is a group of assets that are made together. A fleet needs the core. It does without any
// other part that the broker refuses, as one with the first release's permissions does.
type Part string

// The parts.
const (
	Core     Part = "the queue"
	BulkJobs Part = "the bulk queue"
	Cancels  Part = "the record of cancelled jobs"
	Routing  Part = "routing by model"
)

// blueprint is what a part consists of.
type blueprint struct {
	part    Part
	streams []jetstream.StreamConfig
	jobs    *Queue // if set, the part has its job streams, with a consumer for each partition
}

// kinds lists those that have a job stream in the part.
func (b blueprint) kinds() []messages.Kind {
	if b.jobs == nil {
		return nil
	}
	return Kinds
}

// blueprints lists the parts, the core first.
func (q *Queue) blueprints(s Settings) []blueprint {
	live, bulk := q.At(messages.Live), q.At(messages.Bulk)
	blueprints := []blueprint{
		{Core, append(live.jobStreams(s), q.outcomeStreams(s)...), live},
		{Cancels, []jetstream.StreamConfig{q.cancelStream()}, nil},
		{BulkJobs, bulk.jobStreams(s), bulk},
		{Routing, []jetstream.StreamConfig{q.mirroredStream(q.ModelStream(), modelWord), q.routedStream(s)}, nil},
	}
	for _, b := range blueprints {
		for i := range b.streams {
			s.stamp(&b.streams[i])
		}
	}
	return blueprints
}

// stamp gives a stream what all of a namespace's have.
func (s Settings) stamp(stream *jetstream.StreamConfig) {
	stream.Replicas = s.Replicas
	if s.ResultBytes > 0 {
		stream.MaxBytes = cmp.Or(stream.MaxBytes, min(smallStreamBytes, s.ResultBytes))
	}
	stream.Metadata = map[string]string{formatKey: strconv.Itoa(formatVersion), partitionsKey: strconv.Itoa(s.Partitions)}
}

// PartitionsAt counts the partitions of a priority's job streams. Bulk has a quarter as many:
// each costs a cluster a Raft group and a pull every second, and bulk jobs can wait for a standby.
func (s Settings) PartitionsAt(priority messages.Priority) int {
	if priority == messages.Bulk {
		return (s.Partitions + 3) / 4
	}
	return s.Partitions
}

// jobStreams hold one priority's jobs and their large bodies. The jobs have no MaxAge, which would
// delete them without a result.
func (q *Queue) jobStreams(s Settings) (streams []jetstream.StreamConfig) {
	partition := fmt.Sprintf("{{partition(%d,1)}}", s.PartitionsAt(q.Priority))
	for _, kind := range Kinds {
		published := q.JobSubject(kind, "*", "*")
		streams = append(streams, jetstream.StreamConfig{
			Name:     q.JobStream(kind),
			Subjects: []string{published},
			SubjectTransform: &jetstream.SubjectTransformConfig{
				Source:      published,
				Destination: q.jobSubject(kind, partition, "{{wildcard(1)}}", "{{wildcard(2)}}"),
			},
			Retention:  jetstream.WorkQueuePolicy,
			Discard:    jetstream.DiscardNew,
			MaxMsgs:    s.MaxJobs,
			MaxBytes:   s.MaxBytes,
			MaxMsgSize: messages.MaxInlineBytes + headerRoom,
		})
	}
	// This is the layout of an object store, as every NATS client library reads it.
	return append(streams, jetstream.StreamConfig{
		Name:        q.BodyStream(),
		Subjects:    []string{"$O." + q.BodyStore() + ".C.>", "$O." + q.BodyStore() + ".M.>"},
		MaxAge:      Retention,
		MaxBytes:    s.MaxBytes,
		Discard:     jetstream.DiscardNew,
		AllowRollup: true,
		AllowDirect: true,
	})
}

// outcomeStreams hold what became of jobs, at either priority.
func (n Namespace) outcomeStreams(s Settings) []jetstream.StreamConfig {
	return []jetstream.StreamConfig{{
		Name:              n.ResultStream(),
		Subjects:          []string{n.subject("stored", ">")},
		MaxMsgsPerSubject: 1,
		MaxAge:            s.ResultTTL,
		MaxBytes:          s.ResultBytes, // the oldest make room, so a full store refuses nothing
		AllowDirect:       true,
		RePublish:         &jetstream.RePublish{Source: n.subject("stored", ">"), Destination: n.subject("result", ">")},
	}, {
		Name:              n.deadStream(),
		Subjects:          []string{n.subject("dead", "*")},
		MaxBytes:          s.ResultBytes,
		MaxMsgsPerSubject: 1,
		MaxAge:            Retention,
	}, {
		Name:              n.TriesStream(),
		Subjects:          []string{n.TriesSubject("*")},
		MaxMsgsPerSubject: 1,
		MaxAge:            Retention,
	}}
}

func (q *Queue) partitionConsumer(kind messages.Kind, partition int, s Settings) jetstream.ConsumerConfig {
	filters := []string{q.jobSubject(kind, strconv.Itoa(partition), "*", "*")}
	if partition == 0 {
		// A job with a wildcard for its episode or id is stored without a partition.
		filters = append(filters, q.JobSubject(kind, "*", "*"))
	}
	return s.consumer(Consumer(partition), filters...)
}

// consumer has no MaxDeliver, past which a job would stay in the stream unseen, and no BackOff,
// which would replace the ack wait.
func (s Settings) consumer(name string, filters ...string) jetstream.ConsumerConfig {
	return jetstream.ConsumerConfig{
		Durable:        name,
		FilterSubjects: filters,
		AckPolicy:      jetstream.AckExplicitPolicy,
		AckWait:        s.AckWait,
		MaxDeliver:     -1,
		MaxAckPending:  -1,
		PriorityPolicy: jetstream.PriorityPolicyPrioritized,
		PriorityGroups: []string{PriorityGroup},
	}
}
