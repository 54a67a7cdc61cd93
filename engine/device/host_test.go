package device

import (
	"testing"
	"testing/fstest"
)

func TestAContainersLimitBoundsTheHostsMemory(t *testing.T) {
	for limit, want := range map[string][2]int64{"max\n": {6144, 8192}, "5000\n": {4000, 5000}, "9000\n": {6144, 8192}} {
		free, total := memoryOf(fstest.MapFS{
			"proc/meminfo":              {Data: []byte("MemTotal:   8 kB\nMemFree:   1 kB\nMemAvailable:   6 kB\n")},
			"sys/fs/cgroup/memory.max":  {Data: []byte(limit)},
			"sys/fs/cgroup/memory.stat": {Data: []byte("anon 1000\nfile 3000\ninactive_anon 7\n")},
		})
		if [2]int64{free, total} != want {
			t.Errorf("with a limit of %q, %d of %d bytes are free, want %v", limit, free, total, want)
		}
	}
}
