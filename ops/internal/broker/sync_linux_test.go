package broker_test

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/tests/harness"
)

// unsynced asks the kernel how many pages of these files a power cut would lose.
func unsynced(pattern string) (pages uint64, err error) {
	for _, path := range harness.Must(filepath.Glob(pattern)) {
		file := harness.Must(os.Open(path))
		var state unix.Cachestat_t
		err = unix.Cachestat(uint(file.Fd()), &unix.CachestatRange{}, &state, 0)
		if harness.Check(file.Close()); err != nil {
			return 0, err
		}
		pages += state.Dirty + state.Writeback
	}
	return pages, nil
}

func TestWhatIsAcknowledgedHasBeenSynced(t *testing.T) {
	t.Setenv("TMPDIR", "/var/tmp") // the usual one may be in memory
	trial := filepath.Join(t.TempDir(), "trial")
	harness.Check(os.WriteFile(trial, []byte("not synced"), 0o600))
	if pages, err := unsynced(trial); pages == 0 {
		t.Skipf("this needs Linux 6.5, and a temporary folder on a disk (%v)", err)
	}
	for name, c := range map[string]struct {
		flags  []string
		synced bool
	}{
		"by default": {nil, true},
		"turned off": {[]string{"--broker-sync-always=false"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			b := harness.StartBroker(t, append([]string{"S1Q_BROKER_SYNC_ALWAYS=", "--queue-partitions", "1"}, c.flags...)...)
			q := harness.Connect(t, b.URL)
			for what, subject := range map[string]func(episode, id string) string{
				"a live job": func(episode, id string) string { return q.JobSubject(messages.Text, episode, id) },
				"a bulk job": func(episode, id string) string { return q.At(messages.Bulk).JobSubject(messages.Image, episode, id) },
				"a result":   q.StoredSubject,
			} {
				var atRisk uint64
				for id := range 20 {
					ack := harness.Must(q.JetStream.Publish(t.Context(), subject("e", strconv.Itoa(id)), []byte("{}")))
					atRisk += harness.Must(unsynced(filepath.Join(b.Store, "jetstream/*/streams", ack.Stream, "msgs/*.blk")))
				}
				if (atRisk == 0) != c.synced {
					t.Errorf("%s: %d pages were not on the disk at the acknowledgements", what, atRisk)
				}
			}
		})
	}
}
