// Package recording writes a gateway's traffic, and feedback on it, to files in the format s1-trace/1.
package recording

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/ops/internal/gateway"
	"github.com/s1q/s1q/ops/internal/teams"
)

// What waits for the disk is bounded. Past that, requests are left out and counted.
const (
	backlogRequests = 4096
	backlogBytes    = 128 << 20
	mostEpisodes    = 1 << 16 // whose last step is remembered
	closeWait       = 5 * time.Second
)

// Recorder writes on a goroutine of its own, so that no request waits for it.
type Recorder struct {
	log     zerolog.Logger
	backlog chan exchange
	errands chan func() // each runs once the backlog before it has been written
	room    *semaphore.Weighted
	missed  atomic.Int64
	stopped atomic.Bool

	closing, closed chan struct{}
	closeOnce       sync.Once

	files *files
	// readingBack bounds the memory of the requests that are read for their feedback, as each may hold screenshots.
	readingBack *semaphore.Weighted
	index       index
	began       time.Time

	// These are the writing goroutine's.
	complaints rate.Sometimes
	episodes   map[string]lastStep // by group
}

type exchange struct {
	gateway.Exchange
	answered time.Time
	size     int64
}

type lastStep struct {
	number   int
	answered time.Time
}

// Open starts to record, after what an earlier run left in the file.
func Open(path string, bounds Bounds, log zerolog.Logger) (*Recorder, error) {
	files, err := openFiles(path, bounds)
	if err != nil {
		return nil, err
	}
	return start(files, log), nil
}

func start(files *files, log zerolog.Logger) *Recorder {
	r := &Recorder{
		log: log, backlog: make(chan exchange, backlogRequests), errands: make(chan func()), room: semaphore.NewWeighted(backlogBytes),
		closing: make(chan struct{}), closed: make(chan struct{}),
		files: files, readingBack: semaphore.NewWeighted(2), began: time.Now(), episodes: map[string]lastStep{}, complaints: rate.Sometimes{Interval: time.Minute},
	}
	r.index.end, r.index.restored = place{files.number, files.size}, make(chan struct{})
	files.header = fmt.Appendf(nil, `%s,"capture":"s1q gateway","began":%q,"clock":"ms since began"}`+"\n", headerStart, r.began.UTC().Format(time.RFC3339Nano))
	go r.run()
	return r
}

// Observe never waits.
func (r *Recorder) Observe(_ context.Context, e gateway.Exchange) {
	if r.stopped.Load() {
		return
	}
	size := int64(len(e.Body))
	if r.room.TryAcquire(size) {
		select {
		case r.backlog <- exchange{e, time.Now(), size}:
			return
		default:
			r.room.Release(size)
		}
	}
	if r.missed.Add(1) == 1 {
		r.log.Warn().Msg("the recording cannot keep up, and leaves requests out")
	}
}

// Close writes what is waiting, unless the disk hangs.
func (r *Recorder) Close() {
	r.closeOnce.Do(func() { close(r.closing) })
	select {
	case <-r.closed:
	case <-time.After(closeWait):
		r.log.Warn().Int("requests", len(r.backlog)).Msg("gave up on the end of the recording")
	}
}

func (r *Recorder) run() {
	defer close(r.closed)
	defer r.files.close()
	r.check(r.files.begin())
	var noted int64
	for open := true; open || len(r.backlog) > 0; {
		select {
		case e := <-r.backlog:
			r.record(e)
		case errand := <-r.errands:
			for range len(r.backlog) {
				r.record(<-r.backlog)
			}
			errand()
		case <-r.closing:
			open = false
		}
		if missed := r.missed.Load(); missed > noted {
			if _, err := r.write(gapLine{"gap", missed - noted}); err == nil {
				noted = missed
			}
		}
	}
}

type gapLine struct {
	Type     string `json:"type"`
	Requests int64  `json:"requests"`
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// sameTeam counts a gateway without keys as the default team's.
func sameTeam(a, b string) bool { return cmp.Or(a, teams.Default) == cmp.Or(b, teams.Default) }

type requestLine struct {
	Type     string          `json:"type"`
	ID       string          `json:"id"`
	Team     string          `json:"team,omitempty"`
	Group    string          `json:"group"`
	Step     int             `json:"step"`
	KnownAs  *knownAs        `json:"known_as,omitempty"`
	SentMS   float64         `json:"t_send_ms"`
	DoneMS   float64         `json:"t_recv_ms"`
	ThinkMS  *float64        `json:"think_ms"` // since the episode's last answer
	Status   int             `json:"status"`
	Request  json.RawMessage `json:"request"`
	Response json.RawMessage `json:"response"`
}

func (r *Recorder) record(e exchange) {
	defer r.room.Release(e.size)
	if r.stopped.Load() {
		return
	}
	job, err := messages.DecodeJob(e.Body, e.Encoding, e.Limits)
	if err != nil {
		return // its picture's base64 is broken, which the gateway leaves to a worker
	}
	group := e.Episode
	if !sameTeam(e.Team, teams.Default) {
		group = e.Team + "/" + e.Episode // so that a replay keeps two teams' episodes of one name apart
	}
	line := requestLine{
		Type: "request", Team: e.Team, Group: group, Status: e.Status,
		SentMS: milliseconds(e.Received.Sub(r.began)), DoneMS: milliseconds(e.answered.Sub(r.began)),
	}
	if last, known := r.episodes[group]; known {
		line.Step, line.ThinkMS = last.number+1, new(max(0, milliseconds(e.Received.Sub(last.answered))))
	} else if len(r.episodes) == mostEpisodes {
		clear(r.episodes)
	}
	r.episodes[group] = lastStep{line.Step, e.answered}
	line.ID = fmt.Sprintf("%s:s%d", line.Group, line.Step)
	if e.Result != nil {
		line.Response = e.Result.Encode(messages.JSON)
	}
	if e.Result != nil && e.Result.Error == nil {
		line.KnownAs = &knownAs{Key: rand.Text(), ID: e.Result.Meta.ID, Episode: e.Result.Meta.Episode}
		if len(e.RequestID) <= longestRequestID {
			line.KnownAs.RequestID = e.RequestID
		}
	}
	var at place
	if line.Request, err = job.Encode(messages.JSON); err == nil {
		at, err = r.write(line)
	}
	if err != nil {
		r.missed.Add(1)
	} else if line.KnownAs != nil {
		r.index.add(entryOf(line, at))
	}
}

var errEnded = errors.New("the recording has ended, as the gateway's log explains")

// write adds a line, and says where.
func (r *Recorder) write(line any) (place, error) {
	if r.stopped.Load() {
		return place{}, errEnded
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(line); err != nil {
		return place{}, err
	}
	at, err := r.files.write(text.Bytes())
	r.check(err)
	return at, err
}

// check ends the recording if its file failed, since that may have left half a line.
func (r *Recorder) check(err error) {
	if errors.Is(err, errDiskFull) {
		r.complaints.Do(func() { r.log.Error().Err(err).Msg("the recording leaves requests out until there is room") })
	} else if err != nil {
		r.stopped.Store(true)
		r.log.Error().Err(err).Msg("the recording ends here")
	}
}
