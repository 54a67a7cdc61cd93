package queue

import (
	"encoding/base64"
	"fmt"
	"hash/fnv"
	"regexp"
	"strconv"
	"strings"

	"github.com/s1q/s1q/messages"
)

// Each kind of job has a stream of its own at each priority.
var (
	Kinds      = []messages.Kind{messages.Text, messages.Image}
	Priorities = []messages.Priority{messages.Live, messages.Bulk}
)

// Namespace is the first token of every subject and, in capitals, the start of every asset's name.
type Namespace string

// DefaultNamespace is the namespace of a fleet that has not chosen another.
const DefaultNamespace Namespace = "s1q"

// Capitals are refused because two namespaces that differed only in case would share streams.
var validNamespace = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,31}$`)

// Check reports whether n can name subjects and streams.
func (n Namespace) Check() error {
	if !validNamespace.MatchString(string(n)) {
		return fmt.Errorf("the namespace %q must be 1 to 32 of a-z, 0-9, _ and -, and start with a letter or digit", string(n))
	}
	return nil
}

// JobSubject is where a job is published.
func (q *Queue) JobSubject(kind messages.Kind, episode, id string) string {
	return withTeam(q.jobSubject(kind, episode, id), q.Team)
}

func (q *Queue) jobSubject(kind messages.Kind, rest ...string) string {
	word := "job"
	if q.Priority == messages.Bulk {
		word = "bulk"
	}
	return q.subject(append([]string{word, string(kind)}, rest...)...)
}

// waitingSubject matches the jobs that a job stream has under the names of this one.
func (q *Queue) waitingSubject(kind messages.Kind, job Origin) string {
	return withTeam(q.jobSubject(kind, anyToken, job.Episode, job.ID), job.Team)
}

// JobStream names the stream that holds jobs of a kind.
func (q *Queue) JobStream(kind messages.Kind) string { return q.jobAsset(string(kind)) }

// BodyStore names the object store of bodies that are too large for a message.
func (q *Queue) BodyStore() string { return q.jobAsset("bodies") }

// BodyStream names the stream behind BodyStore.
func (q *Queue) BodyStream() string { return "OBJ_" + q.BodyStore() }

// jobAsset has the priority last, or the name could be one of a namespace such as s1q_bulk.
func (q *Queue) jobAsset(name string) string {
	if q.Priority == messages.Bulk {
		name += "_bulk"
	}
	return q.asset(name)
}

// ResultSubject is where a job's result appears once it is stored.
func (q *Queue) ResultSubject(episode, id string) string {
	if q.Team != "" {
		return q.subject("result", q.Team, episode, id)
	}
	return q.subject("result", episode, id)
}

// StoredSubject is where the result stream keeps a job's result.
func (q *Queue) StoredSubject(episode, id string) string {
	if q.Team != "" {
		return q.subject("team", q.Team, episode, id)
	}
	return q.subject("stored", episode, id)
}

// parseStoredSubject gives the names in any team's StoredSubject.
func (n Namespace) parseStoredSubject(subject string) (names Origin, valid bool) {
	rest, ours := strings.CutPrefix(subject, n.subject(""))
	switch tokens := strings.Split(rest, "."); {
	case len(tokens) == 3 && tokens[0] == "stored":
		return Origin{Episode: tokens[1], ID: tokens[2]}, ours
	case len(tokens) == 4 && tokens[0] == "team":
		return Origin{Team: tokens[1], Episode: tokens[2], ID: tokens[3]}, ours
	}
	return names, false
}

// ChunkSubject holds the chunks of a large body.
func (q *Queue) ChunkSubject(nuid string) string {
	return withTeam("$O."+q.BodyStore()+".C."+nuid, q.Team)
}

// DescriptionSubject holds a large body's name, size and digest. The default team's is that of any
// object store. Another's lies among the chunks, which no sender may read.
func (q *Queue) DescriptionSubject(name string) string {
	token := base64.URLEncoding.EncodeToString([]byte(name))
	if q.Team != "" {
		return q.ChunkSubject(token + ".info")
	}
	return "$O." + q.BodyStore() + ".M." + token
}

// TriesSubject is where the tries stream counts the runs of one job.
func (n Namespace) TriesSubject(job string) string { return n.subject("tries", job) }

// DrainSubject is where the worker with this ID is asked to drain.
func (n Namespace) DrainSubject(workerID string) string { return n.subject("drain", workerID) }

// ResultStream names the stream of stored results.
func (n Namespace) ResultStream() string { return n.asset("results") }

// TriesStream names the stream that counts the runs of jobs suspected of killing workers.
func (n Namespace) TriesStream() string { return n.asset("tries") }

// CancelStream names the stream that remembers which jobs were withdrawn.
func (n Namespace) CancelStream() string { return n.asset("cancels") }

// ModelStream names the stream that remembers the fleet's models, and its default.
func (n Namespace) ModelStream() string { return n.asset("models") }

// RoutedStream names the stream of mailboxes.
func (n Namespace) RoutedStream() string { return n.asset("routed") }

// Service names the workers in NATS's service API.
func (n Namespace) Service() string { return string(n) }

func (n Namespace) deadStream() string           { return n.asset("dead") }
func (n Namespace) guardSubject() string         { return n.subject("fleet", "guard") }
func (n Namespace) heartbeatSubject() string     { return n.subject("fleet", "heartbeat") }
func (n Namespace) mailboxNoticeSubject() string { return n.subject("fleet", "mailbox") }
func (n Namespace) rollCallSubject() string      { return n.subject("fleet", "call") }

func (n Namespace) subject(tokens ...string) string {
	return string(n) + "." + strings.Join(tokens, ".")
}

func (n Namespace) asset(name string) string { return strings.ToUpper(string(n) + "_" + name) }

// Consumer names the consumer of a partition, on any job stream.
func Consumer(partition int) string { return "p" + strconv.Itoa(partition) }

// Partition is the partition to which the broker assigns an episode's jobs.
func Partition(episode string, partitions int) int {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(episode)) // a hash never fails
	return int(hash.Sum32() % uint32(partitions))
}
