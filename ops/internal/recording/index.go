package recording

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/s1q/s1q/ops/internal/teams"
)

// Feedback finds the last mostIndexed answered requests, of which those of earlier runs must be in
// the last restoredFiles files.
const (
	mostIndexed      = 1_000_000
	restoredFiles    = 8
	longestRequestID = 128
)

// knownAs has the names of an answered request.
type knownAs struct {
	Key       string `json:"key"` // what a line of feedback calls it. It is unique, as the others need not be
	ID        string `json:"id"`
	Episode   string `json:"episode"`
	RequestID string `json:"request_id,omitempty"`
}

// entry holds hashes, so a match must be checked against its line.
type entry struct {
	id, episode, requestID uint32
	part                   int32
	offset                 int64
}

func hashOf(team, name string) uint32 {
	return uint32(xxhash.Sum64String(cmp.Or(team, teams.Default) + "/" + name))
}

func entryOf(line requestLine, at place) entry {
	names := line.KnownAs
	return entry{hashOf(line.Team, names.ID), hashOf(line.Team, names.Episode), hashOf(line.Team, names.RequestID), int32(at.part), at.offset}
}

type index struct {
	mutex   sync.Mutex
	entries []entry // oldest first

	// The requests of earlier runs, which lie before end, are read only once there is feedback.
	end       place
	restoring sync.Once
	restored  chan struct{}
}

func (x *index) add(e entry) {
	x.mutex.Lock()
	defer x.mutex.Unlock()
	x.entries = appendBounded(x.entries, e)
}

func appendBounded(entries []entry, e entry) []entry {
	if len(entries) >= mostIndexed+mostIndexed/8 {
		entries = slices.Delete(entries, 0, len(entries)-mostIndexed)
	}
	return append(entries, e)
}

// candidates returns the newest few requests that may have an id, and the episode if that is given.
func (x *index) candidates(team, episode, id string) (places []place) {
	const enough = 8
	idHash, episodeHash := hashOf(team, id), hashOf(team, episode)
	x.mutex.Lock()
	defer x.mutex.Unlock()
	for i := len(x.entries) - 1; i >= 0 && len(places) < enough; i-- {
		if e := &x.entries[i]; (e.id == idHash || e.requestID == idHash) && (episode == "" || e.episode == episodeHash) {
			places = append(places, place{int(e.part), e.offset})
		}
	}
	return places
}

func (x *index) restore(f *files) {
	defer close(x.restored)
	var earlier []entry
	for number := max(1, x.end.part+1-restoredFiles); number <= x.end.part; number++ {
		file, err := f.open(number)
		if err != nil {
			continue // it was moved away
		}
		var text io.Reader = file
		if number == x.end.part {
			text = io.LimitReader(file, x.end.offset)
		}
		earlier = indexLines(earlier, text, number)
		_ = file.Close() // it was only read
	}
	x.mutex.Lock()
	defer x.mutex.Unlock()
	x.entries = append(earlier, x.entries...)
}

// indexLines reads only the start of each line, where the names are.
func indexLines(entries []entry, text io.Reader, number int) []entry {
	lines := bufio.NewReaderSize(text, 64<<10)
	for offset, atStart := int64(0), true; ; {
		piece, err := lines.ReadSlice('\n')
		if len(piece) == 0 && err != nil {
			return entries
		}
		var line requestLine
		if head, _, found := bytes.Cut(piece, []byte(`,"request":`)); atStart && found &&
			json.Unmarshal(slices.Concat(head, []byte("}")), &line) == nil && line.KnownAs != nil {
			entries = appendBounded(entries, entryOf(line, place{number, offset}))
		}
		offset, atStart = offset+int64(len(piece)), err == nil
	}
}
