package queue

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"
)

// incompatibleError marks what waiting cannot mend.
type incompatibleError struct{ error }

func incompatible(format string, args ...any) error {
	return incompatibleError{fmt.Errorf(format, args...)}
}

func checkServer(version string) error {
	have := make([]int, 3)
	_, err := fmt.Sscanf(version, "%d.%d.%d", &have[0], &have[1], &have[2])
	if err != nil || slices.Compare(have, []int{2, 12, 7}) < 0 {
		return incompatible("the broker is nats-server %q, and s1q needs 2.12.7 or later; upgrade it, or use s1q broker", version)
	}
	return nil
}

func checkFormat(stream jetstream.StreamConfig) error {
	format, err := strconv.Atoi(stream.Metadata[formatKey])
	if err != nil {
		return incompatible("the stream %s was not made by s1q; delete it, or choose another namespace", stream.Name)
	}
	if format > formatVersion {
		return incompatible("the stream %s has format %d, and this s1q knows formats up to %d; upgrade s1q, or choose another namespace",
			stream.Name, format, formatVersion)
	}
	return nil
}

// checkPartitions refuses another count, with which some jobs would have no consumer.
func (a assets) checkPartitions(b blueprint, s Settings) error {
	for _, kind := range b.kinds() {
		stream, exists := a.streams[b.jobs.JobStream(kind)]
		if have := stream.Metadata[partitionsKey]; exists && have != strconv.Itoa(s.Partitions) {
			return incompatible("the stream %s has %s partitions, and this process is set to %d; set queue.partitions to %[2]s, or choose another namespace",
				stream.Name, have, s.Partitions)
		}
	}
	return nil
}

func (s Settings) check() error {
	if s.Partitions < 1 || s.Partitions > maxPartitions {
		return incompatible("queue.partitions is %d, and must be from 1 to %d", s.Partitions, maxPartitions)
	}
	if s.Replicas < 1 || s.Replicas > 5 {
		return incompatible("queue.replicas is %d, and must be from 1 to 5", s.Replicas)
	}
	return nil
}
