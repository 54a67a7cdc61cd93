package queue

import (
	"fmt"
	"iter"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/s1q/s1q/messages"
)

const (
	// Format is the version of the layout. A stream records the version at which its contents last
	// changed, so senders, who look only at the older ones, need not be upgraded with the workers.
	Format = 2
	// Retention is how long bodies, marks and dead letters are kept. Workers expire a job well before.
	Retention = 7 * 24 * time.Hour

	headerRoom = 16 << 10
	unlimited  = -1

	formatKey     = "s1q.format"
	partitionsKey = "s1q.partitions"
)

// jobQueues yields the queue at each priority, with each kind: one pair for each job stream.
func (q *Queue) jobQueues() iter.Seq2[*Queue, messages.Kind] {
	return func(yield func(*Queue, messages.Kind) bool) {
		for _, priority := range Priorities {
			for _, kind := range Kinds {
				if !yield(q.At(priority), kind) {
					return
				}
			}
		}
	}
}

// streams is the whole layout. The results come last, since their format is that of the store.
func (q *Queue) streams(s Settings) []jetstream.StreamConfig {
	var streams []jetstream.StreamConfig
	for at, kind := range q.jobQueues() {
		streams = append(streams, at.jobStream(kind, s))
	}
	for _, priority := range Priorities {
		streams = append(streams, q.At(priority).bodyStream(s))
	}
	streams = append(streams, []jetstream.StreamConfig{{
		Name:              q.CancelStream(),
		Subjects:          []string{q.subject(cancelWord, ">")},
		MaxMsgsPerSubject: 1,
		MaxMsgs:           unlimited,
		MaxBytes:          s.smallStreamBytes(),
		MaxMsgSize:        maxMarkBytes,
		MaxAge:            Retention,
		Discard:           jetstream.DiscardNew, // only TrimMarks knows which marks can go
	}, {
		Name:              q.ModelStream(),
		Subjects:          []string{q.subject(modelWord, ">")},
		MaxMsgsPerSubject: 1,
		MaxBytes:          s.smallStreamBytes(),
		Discard:           jetstream.DiscardNew,
		AllowMsgTTL:       true,
	}, {
		Name:              q.deadStream(),
		Subjects:          []string{q.subject("dead", "*")},
		MaxMsgsPerSubject: 1,
		MaxBytes:          s.ResultBytes,
		MaxAge:            Retention,
	}, {
		Name:              q.TriesStream(),
		Subjects:          []string{q.TriesSubject("*")},
		MaxMsgsPerSubject: 1,
		MaxBytes:          s.smallStreamBytes(),
		MaxAge:            Retention,
	}, {
		Name:      q.RoutedStream(),
		Subjects:  []string{q.subject("routed", ">")},
		Retention: jetstream.WorkQueuePolicy,
		MaxBytes:  int64(len(Priorities)) * s.MaxBytes,
		Discard:   jetstream.DiscardNew,
	}, {
		Name:              q.ResultStream(),
		Subjects:          []string{q.subject("stored", ">"), q.subject("team", ">")},
		MaxMsgsPerSubject: 1,
		MaxBytes:          s.ResultBytes, // the oldest make room, so a full store refuses nothing
		MaxAge:            max(s.ResultTTL, 0),
		AllowDirect:       true,
		RePublish:         &jetstream.RePublish{Source: q.subject("*", ">"), Destination: q.subject("result", ">")},
	}}...)
	for i := range streams {
		stream, format := &streams[i], 1
		if stream.Name == q.RoutedStream() || stream.Name == q.ResultStream() {
			format = Format
		}
		stream.Replicas = s.Replicas
		stream.Metadata = map[string]string{formatKey: strconv.Itoa(format), partitionsKey: strconv.Itoa(s.Partitions)}
	}
	return streams
}

// jobStream has no MaxAge, which would delete jobs without a result.
func (q *Queue) jobStream(kind messages.Kind, s Settings) jetstream.StreamConfig {
	partition := fmt.Sprintf("{{partition(%d,1)}}", s.PartitionsAt(q.Priority))
	return jetstream.StreamConfig{
		Name:     q.JobStream(kind),
		Subjects: []string{q.jobSubject(kind, "*", "*"), withTeam(q.jobSubject(kind, "*", "*"), "*")},
		SubjectTransform: &jetstream.SubjectTransformConfig{
			Source:      q.jobSubject(kind, "*", ">"),
			Destination: q.jobSubject(kind, partition, "{{wildcard(1)}}", ">"),
		},
		RePublish:  q.announcements(kind, s),
		Retention:  jetstream.WorkQueuePolicy,
		Discard:    jetstream.DiscardNew,
		MaxMsgs:    s.MaxJobs,
		MaxBytes:   s.MaxBytes,
		MaxMsgSize: messages.MaxInlineBytes + headerRoom,
	}
}

// bodyStream is an object store, as every NATS client library reads one.
func (q *Queue) bodyStream(s Settings) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name:        q.BodyStream(),
		Subjects:    []string{"$O." + q.BodyStore() + ".C.>", "$O." + q.BodyStore() + ".M.>"},
		MaxAge:      Retention,
		MaxBytes:    s.MaxBytes,
		Discard:     jetstream.DiscardNew,
		AllowRollup: true,
		AllowDirect: true,
	}
}

// partitionConsumer has one filter for all teams. With several, the broker searches the stream
// message by message at each pull.
func (q *Queue) partitionConsumer(kind messages.Kind, partition int, s Settings) jetstream.ConsumerConfig {
	filters := []string{q.jobSubject(kind, strconv.Itoa(partition), "*", ">")}
	if partition == 0 {
		// A job with a wildcard for its episode or id is stored without a partition. No filter can take a
		// named team's, which would overlap all the others, so the leader clears those.
		filters = append(filters, q.jobSubject(kind, "*", "*"))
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
		MaxDeliver:     unlimited,
		MaxAckPending:  unlimited,
		PriorityPolicy: jetstream.PriorityPolicyPrioritized,
		PriorityGroups: []string{PriorityGroup},
	}
}
